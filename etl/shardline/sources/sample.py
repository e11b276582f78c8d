"""The first rows of a source, with all its columns, for `init`. Each kind of source samples itself with these."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from shardline.buckets import is_url
from shardline.columns.arrays import combined
from shardline.columns.schema import REASON, ROW, VALUE, notes_of, with_constants
from shardline.errors import DataError
from shardline.formats.values import path_values
from shardline.sources.header import loose_name
from shardline.sources.listing import Listing, normalize_path
from shardline.spec import Spec
from shardline.spec.base import SpecKeys
from shardline.spec.source import FileSource
from shardline.wording import counted, listed

NULL_WORDS = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NaT", r"\N", "?", "-"]
"""What programs and people write for a missing value."""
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
    keys: SpecKeys = field(default_factory=dict)
    """Keys of `source` that the source found by itself, and that a run needs."""
    unread: Counter[str] = field(default_factory=Counter)
    """How many rows were passed over, by the reason for which a run would quarantine them."""

    @property
    def rows(self) -> int:
        return max(map(len, self.cells.values()), default=0)


@dataclass(frozen=True)
class OpenedFile:
    """What a file says of its columns, and its rows, which are read only as far as the sample needs."""

    header: list[str]
    tables: Iterator[pa.Table]
    """A row that cannot be read has a value in the column REASON."""
    types: dict[str, pa.DataType] = field(default_factory=dict)
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    """Sentences that follow the file's name."""
    keys: SpecKeys = field(default_factory=dict)
    """Keys of `source` that were guessed from the file. Those of the first file become the sample's."""


class Sampler(Protocol):
    """A source that `init` can draft a spec from."""

    def sample(self, scratch: Path) -> Sample:
        """The spec's columns play no part."""


def sample_files(spec: Spec, listing: Listing, scratch: Path, open_file: Callable[[Path], OpenedFile]) -> Sample:
    """Samples a few files, spread evenly over those of the source's `path`."""
    assert isinstance(spec.source, FileSource)
    names = sorted(listing.files(spec.source.path or ""))
    chosen = names[:: math.ceil(len(names) / _MOST_FILES) or 1]
    opened, tables, cut = [], [], []
    remarks: dict[str, list[str]] = {}
    for name in chosen:
        file = scratch / "copy" if is_url(name) else spec.path_of(name)
        if is_url(name):
            listing.copy(name, file)
        try:
            opened.append(_with_path_values(open_file(file), name))
            rest = iter(opened[-1].tables)
            taken = first_tables(rest, len(chosen))
            if next(rest, None) is not None:
                cut.append(Path(name).name)
        except (DataError, pa.ArrowException) as error:
            raise DataError(f"{Path(name).name}: {error} Options for `source` go in --set KEY=VALUE.") from None
        tables += taken
        _check_like_first(opened, chosen)
        for note in dict.fromkeys([*opened[-1].notes, *(note for table in taken for note in notes_of(table))]):
            remarks.setdefault(note, []).append(Path(name).name)
    reasons = [table[REASON].drop_null() for table in tables if REASON in table.column_names]
    cells, partial = joined_cells([_sound_rows(table) for table in tables])
    notes = _coverage_notes(listing, spec.source.path or "", names, len(chosen), cut)
    notes += header_notes(found.header for found in opened)
    return Sample(
        cells=cells,
        types={name: kind for found in opened for name, kind in found.types.items()},
        header=opened[-1].header if opened else [],
        notes=notes + [f"{listed(files, 2)}: {note}" for note, files in remarks.items()],
        partial=partial,
        files=len(names),
        delimiter=opened[-1].delimiter if opened else None,
        keys=opened[0].keys if opened else {},
        unread=Counter(reason for found in reasons for reason in found.to_pylist()),
    )


def joined_cells(tables: list[pa.Table]) -> tuple[dict[str, pa.Array], set[str]]:
    """The columns of all the tables, and the names of those that some lack."""
    try:
        table = pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    except pa.ArrowException as error:
        raise DataError(f"The files differ in their types ({error}). Draft from one of them.") from None
    common = set(table.column_names).intersection(*(part.column_names for part in tables))
    return {name: combined(table[name]) for name in table.column_names}, set(table.column_names) - common


def _check_like_first(opened: list[OpenedFile], names: list[str]) -> None:
    """`names` holds for all files, by position, so the last one opened must not need others than the first."""
    if (needed := opened[-1].keys.get("names")) and needed != opened[0].keys.get("names"):
        raise DataError(
            f"{Path(names[len(opened) - 1]).name} has another header than {Path(names[0]).name}, or none. Draft from "
            "the files of one sort, and add the others under `files`, with their own `names`."
        )


def _sound_rows(table: pa.Table) -> pa.Table:
    if REASON not in table.column_names:
        return table
    return table.filter(table[REASON].is_null()).select([n for n in table.column_names if n not in (REASON, VALUE)])


def _coverage_notes(listing: Listing, path: str, names: list[str], opened: int, cut: list[str]) -> list[str]:
    """Says which files and rows the sample has not seen."""
    notes = []
    folder, known = normalize_path(path), set(names)
    below = (name for name in listing.everything(folder) if not re.search(r"(^|/)[._]", name))
    if others := sorted(name for name in below if normalize_path(f"{folder}/{name}") not in known):
        notes.append(f"Passed over {counted(len(others), 'file')} of another kind, or temporary: {listed(others, 3)}.")
    return notes + sampling_notes(len(names), opened, cut)


def sampling_notes(files: int, opened: int, cut: list[str]) -> list[str]:
    """`cut` names the opened files that have more rows than were taken."""
    notes = []
    if opened < files:
        notes.append(f"Sampled {opened} of the {files:,} files, spread evenly.")
    if cut:
        notes.append(f"Sampled only the first rows of {listed(cut, 2)}.")
    return notes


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
    return {name: at for name, at in _distinct_names(header).items() if name not in (ROW, REASON, VALUE)}


def header_notes(headers: Iterable[list[str]]) -> list[str]:
    unusable: dict[str, None] = {}
    for header in headers:
        usable = usable_columns(header)
        unusable |= {n if n.strip() else f"column {at}": None for at, n in enumerate(header, 1) if n not in usable}
    return [f"Left out, for want of a name of their own: {listed(list(unusable))}."] if unusable else []


def _distinct_names(header: list[str]) -> dict[str, int]:
    """The position of each name that is not blank, and comes once."""
    counts = Counter(header)
    return {name: at for at, name in enumerate(header) if name.strip() and counts[name] == 1}
