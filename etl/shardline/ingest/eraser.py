"""Writes the copy of a drop that lacks its erased rows. No other copy of it is kept."""

import os
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.schema import ROW, with_column
from shardline.erasures.cell_search import CellSearch, SearchScope
from shardline.erasures.person_columns import PersonColumn, borrowed, followed_columns, person_columns
from shardline.erasures.records import Erasures
from shardline.errors import DataError
from shardline.formats.digest import file_sha256
from shardline.ingest.row_search import NO_PARTITION, FoundRows, RowSearch
from shardline.sources import open_source
from shardline.sources.base import Source
from shardline.sources.listing import covers, normalize_path
from shardline.sources.verdicts import WholeFileError
from shardline.spec import ALL, Column, Spec
from shardline.spec.column import source_names
from shardline.spec.settings import TableSpec
from shardline.spec.source import FileSource, SourceSection
from shardline.store.records import Erased
from shardline.wording import listed


@dataclass(frozen=True)
class RowEraser:
    erasures: Erasures
    spec: Spec
    """The dataset's, also for a lookup's drops."""
    follows: bool = False
    """Whether it reads every followed key, as `erase` must. A run needs only those that a later row may claim."""

    def __reduce__(self) -> tuple[Any, ...]:
        return RowEraser, (self.erasures, self.spec.without_secrets(), self.follows)

    def columns_of(self, table: TableSpec, name: str) -> list[PersonColumn]:
        """A lookup that reads the rows of another table knows people by that one's columns too."""
        if not table.lookup:
            return self._own_columns(None)
        others = {None: self.spec.source} | {key: one.source for key, one in self.spec.lookups.items()}
        alike = [key for key, other in others.items() if key != table.lookup and _reads_too(other, table.source, name)]
        theirs = (borrowed(person) for key in alike for person in self._own_columns(key) if person.erases)
        return [*self._own_columns(table.lookup), *theirs]

    def search(self, source: Source, name: str) -> RowSearch:
        return RowSearch(self.erasures, source, name, self.columns_of(source.spec, name))

    def cell_search(self, source: Source, name: str, scope: SearchScope, *, spares: bool = False) -> CellSearch:
        """It `spares` another spelling of a value in an erased column: blanked, it would not tell whose row it is."""
        people = (person for person in self.columns_of(source.spec, name) if spares and not person.followed)
        spared = [own for person in people for key, one in person.columns.items() for own in source_names(key, one)]
        return CellSearch(scope, in_source=True, spared=spared)

    @cached_property
    def scope(self) -> SearchScope:
        return SearchScope.of(self.spec, self.erasures, self.erasures.requests)

    @cached_property
    def blanked(self) -> SearchScope | None:
        """That of the values which are to be blanked in other people's rows."""
        requests = [request for request in self.erasures.requests if request.blank]
        return SearchScope.of(self.spec, self.erasures, requests) if requests else None

    def without_rows(self, source: Source, name: str, copy: Path, rows: list[int], scratch: Path) -> tuple[Path, bool]:
        """A copy that holds only the other rows, which may be the same file, and whether they keep their numbers."""
        if not rows and not source.holds_more_than_rows(copy):
            return copy, True
        keeps_numbers = source.write_without(name, copy, np.array(sorted(rows), np.int64), scratch / "without")
        return scratch / "without", keeps_numbers

    def rewritten(
        self, source: Source, name: str, copy: Path, found: FoundRows, earlier: Erased | None, scratch: Path
    ) -> "NewCopy | None":
        """None if the copy can stay as it is. `earlier` is what it lacks already."""
        file, keeps_numbers = self.without_rows(source, name, copy, found.numbers, scratch)
        is_blanked = False
        if self.blanked:
            source.edit_cells(
                name, file, search := self.cell_search(source, name, self.blanked, spares=True), scratch / "blanked"
            )
            file, is_blanked = (scratch / "blanked", True) if search.cells else (file, False)
        if found.lacking and not self.follows:
            self._check_unnamed(source, name, file, found.lacking)
        if file == copy:
            return None
        gaps = earlier.gaps if earlier else []
        erased = Erased(
            copy_sha256=file_sha256(file),
            rows=Counter(found.partitions) + Counter(earlier.rows if earlier else {}),
            gaps=gaps
            if keeps_numbers
            else sorted([*gaps, *_original_numbers(np.array(found.numbers, np.int64), gaps).tolist()]),
            judged=sorted({*(earlier.judged if earlier else ()), *_first_names(source.spec.read_columns)}),
        )
        return NewCopy(file, erased, is_blanked)

    def _own_columns(self, lookup: str | None) -> list[PersonColumn]:
        followed = followed_columns(self.spec, self.erasures.followed, lookup)
        needed = (one for one in followed if self.follows or (one.hashes and (one.erases or one.is_claimable)))
        return [*person_columns(self.spec, self.erasures, lookup), *needed]

    def _check_unnamed(self, source: Source, name: str, file: Path, lacking: Collection[str]) -> None:
        """A file without an erased column may have it under another name."""
        source.edit_cells(name, file, search := self.cell_search(source, name, self.scope), Path(os.devnull))
        if columns := [repr(column) for column in search.cells if column]:
            raise DataError(
                f"it has no value of {listed(sorted(lacking))}, but an erased value stands in its column "
                f"{listed(columns)}. If that is the same column, add it to `from`. Or deliver the file without it."
            )


class NewCopy(NamedTuple):
    file: Path
    erased: Erased
    is_blanked: bool
    """Whether cells of the rows that stay have changed."""


def read_rest(source: Source, name: str, copy: Path, erased: Erased | None) -> Iterator[pa.Table]:
    """A copy's cells. An erased row may have been the only evidence for a column, so only new columns are judged."""
    try:
        yield from source.read_copy(name, copy)
    except WholeFileError:
        if not (erased and erased.judged and erased.total):
            raise
        columns = source.spec.read_columns
        known = {name: one for name, one in columns.items() if source_names(name, one)[0] in erased.judged}
        if len(known) < len(columns):
            lenient = {
                name: Column(type="string", optional=True).model_copy(update={"from_": one.from_})
                for name, one in known.items()
            }
            table = source.spec.model_copy(update={"columns": source.spec.columns | lenient})
            deque(open_source(table).read_copy(name, copy), 0)


def _first_names(columns: Mapping[str, Column]) -> list[str]:
    return [source_names(name, column)[0] for name, column in columns.items()]


def placed_anew(erased: Erased, table: TableSpec) -> Erased:
    """Under another grain, nothing tells where the erased rows would lie, so they count in no partition."""
    if table.lookup:
        return erased
    rows = Counter[str]()
    for name, count in erased.rows.items():
        is_kept = table.partition and table.partition.window_named(name)
        rows[name if is_kept else NO_PARTITION if table.partition else ALL] += count
    return erased.model_copy(update={"rows": rows})


def renumbered(tables: Iterator[pa.Table], erased: Erased | None) -> Iterator[pa.Table]:
    """A copy's rows with the numbers that they have in the user's file."""
    if not (erased and erased.gaps):
        return tables
    return (with_column(t, ROW, pa.array(_original_numbers(t[ROW].to_numpy(), erased.gaps))) for t in tables)


def _original_numbers(numbers: NDArray[np.int64], gaps: list[int]) -> NDArray[np.int64]:
    return numbers + np.searchsorted(np.array(gaps, np.int64) - np.arange(len(gaps)), numbers, side="right")


def _reads_too(other: SourceSection, own: SourceSection, name: str) -> bool:
    """Two tables with one path share the files that they read under an earlier one too."""
    if other.kind != own.kind:
        return False
    if isinstance(other, FileSource) and isinstance(own, FileSource):
        same_sheet = other.kind != "excel" or (
            bool(other.settings("sheet")) and own.settings("sheet") == other.settings("sheet")
        )
        paths = [{normalize_path(place.path) for place in source.places()} for source in (other, own)]
        return same_sheet and (paths[0] == paths[1] or any(covers(path, name) for path in paths[0]))
    place = ("table", "query", "path", "name")
    return other.settings(*place) == own.settings(*place)
