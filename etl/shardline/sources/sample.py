"""The first rows of a source, with all its columns, for `init`. Each kind of source samples itself with these."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from shardline.buckets import is_url
from shardline.columns.arrays import combined
from shardline.columns.schema import REASON, ROW, with_constants
from shardline.errors import DataError
from shardline.formats.hive import path_values
from shardline.sources.header import loose_name
from shardline.sources.listing import Listing
from shardline.spec import Spec
from shardline.spec.source import FileSource

MOST_ROWS = 400_000
_MOST_FILES = 10
_MOST_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Sample:
    cells: dict[str, pa.Array]
    types: dict[str, pa.DataType]
    """The source's own types, if it has any. A warehouse's cells are text all the same."""
    header: list[str]
    """The names as the last file gives them, with those that cannot be used."""
    notes: list[str]
    partial: set[str] = field(default_factory=set)
    """The columns that some files lack."""
    files: int = 0
    delimiter: str | None = None

    @property
    def rows(self) -> int:
        return max(map(len, self.cells.values()), default=0)


@dataclass(frozen=True)
class OpenedFile:
    """What a file says of its columns, and its rows, which are read only as far as the sample needs."""

    header: list[str]
    tables: Iterator[pa.Table]
    types: dict[str, pa.DataType] = field(default_factory=dict)
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    """Sentences that follow the file's name."""


class Sampler(Protocol):
    """A source that `init` can draft a spec from."""

    def sample(self, scratch: Path) -> Sample:
        """The spec's columns play no part."""


def sample_files(
    spec: Spec, suffixes: tuple[str, ...], scratch: Path, open_file: Callable[[Path], OpenedFile]
) -> Sample:
    """Samples a few files, spread evenly over those of the source's `path`."""
    assert isinstance(spec.source, FileSource)
    listing = Listing(spec.file.parent, suffixes)
    names = sorted(listing.files(spec.source.path or ""))
    chosen = names[:: math.ceil(len(names) / _MOST_FILES) or 1]
    opened, tables, notes = [], [], []
    for name in chosen:
        file = scratch / "copy" if is_url(name) else spec.path_of(name)
        if is_url(name):
            listing.copy(name, file)
        try:
            opened.append(_with_path_values(open_file(file), name))
            tables += first_tables(opened[-1].tables, len(chosen))
            notes += [f"{Path(name).name}: {note}" for note in opened[-1].notes]
        except (DataError, pa.ArrowException) as error:
            raise DataError(f"{Path(name).name}: {error} Options for `source` go in --set KEY=VALUE.") from None
    try:
        table = pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    except pa.ArrowException as error:
        raise DataError(f"The files differ in their types ({error}). Draft from one of them.") from None
    return Sample(
        cells={name: combined(table[name]) for name in table.column_names},
        types={name: kind for found in opened for name, kind in found.types.items()},
        header=opened[-1].header if opened else [],
        notes=header_notes(found.header for found in opened) + notes,
        partial={name for name in table.column_names if any(name not in part.column_names for part in tables)},
        files=len(names),
        delimiter=opened[-1].delimiter if opened else None,
    )


def _with_path_values(opened: OpenedFile, name: str) -> OpenedFile:
    """Adds the columns that the file's folders give. They are text, whose type is yet to be guessed."""
    own = set(map(loose_name, opened.header))
    values = {key: value for key, value in path_values(name) if loose_name(key) not in own}
    types = opened.types and opened.types | dict.fromkeys(values, pa.null())
    return replace(opened, tables=(with_constants(table, values) for table in opened.tables), types=types)


def first_tables(tables: Iterable[pa.Table], shares: int) -> list[pa.Table]:
    """The leading tables that fill one of `shares` equal parts of a sample."""
    kept, rows, size = [], 0, 0
    for table in tables:
        kept.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows * shares >= MOST_ROWS or size * shares >= _MOST_BYTES:
            break
    return kept


def usable_columns(header: list[str]) -> dict[str, int]:
    """The position of each column that a spec could name."""
    return {name: at for name, at in _distinct_names(header).items() if name not in (ROW, REASON)}


def header_notes(headers: Iterable[list[str]]) -> list[str]:
    if all(len(_distinct_names(header)) == len(header) for header in headers):
        return []
    return ["Columns with no name, or with the name of another, are left out."]


def _distinct_names(header: list[str]) -> dict[str, int]:
    """The position of each name that is not blank, and comes once."""
    counts = Counter(header)
    return {name: at for at, name in enumerate(header) if name.strip() and counts[name] == 1}
