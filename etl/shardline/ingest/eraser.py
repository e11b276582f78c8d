"""Writes the copy of a drop that lacks its erased rows. No other copy of it is stored."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.schema import ROW, with_column
from shardline.erasures.markers import Marker, borrowed, markers_of
from shardline.erasures.mentions import words_in_name
from shardline.erasures.records import Erasures
from shardline.errors import DataError
from shardline.formats.digest import file_sha256
from shardline.ingest.erased_rows import NO_PARTITION, FoundRows, RowSearch
from shardline.sources.base import Source
from shardline.sources.listing import covers
from shardline.spec import ALL, Spec
from shardline.spec.settings import TableSpec
from shardline.spec.source import FileSource, SourceSection
from shardline.store.records import Erased


@dataclass(frozen=True)
class RowEraser:
    erasures: Erasures
    spec: Spec
    """The dataset's, also for a lookup's drops."""

    def markers(self, table: TableSpec, name: str) -> list[Marker]:
        """A lookup that reads the rows of another table knows people by that one's columns too."""
        if not table.lookup:
            return markers_of(self.spec, self.erasures, None)
        others = {None: self.spec.source} | {key: one.source for key, one in self.spec.lookups.items()}
        alike = [key for key, other in others.items() if key != table.lookup and _reads_too(other, table.source, name)]
        theirs = (borrowed(marker) for key in alike for marker in markers_of(self.spec, self.erasures, key))
        return [*markers_of(self.spec, self.erasures, table.lookup), *theirs]

    def find(self, source: Source, name: str, file: Path) -> FoundRows:
        """Raises DataError if the copy cannot be read."""
        found = FoundRows()
        if not (markers := self.markers(source.spec, name)):
            return found
        search = RowSearch(self.erasures, source, name, markers)
        for cells in search.source.read_copy(name, file):
            search.look_at(cells, found)
        found.numbers.sort()
        found.lacking = search.lacking if found.total else set()
        return found

    def copy_without(
        self, source: Source, name: str, file: Path, earlier: Erased | None, target: Path
    ) -> tuple[Erased | None, list[str]]:
        """Writes `target`, unless the file can stay as it is. `earlier` is what the file lacks already.

        Returns what `target` lacks, if it was written, and the erased columns by which the file could not be searched.
        """
        found = self.find(source, name, file)
        if not found.numbers and not source.has_unread_tables(file):
            return None, sorted(found.lacking)
        numbers, gaps = np.array(found.numbers, np.int64), earlier.gaps if earlier else []
        if not source.write_without(name, file, numbers, target):
            gaps = sorted([*gaps, *_original_numbers(numbers, gaps).tolist()])
        if found.numbers:
            left = self.find(source, name, target)
            if left.numbers or left.total != found.total - len(numbers):
                raise DataError("its other rows would change if the erased ones were taken out. Deliver it without.")
        rows = found.partitions + Counter(earlier.rows if earlier else {})
        return Erased(copy_sha256=file_sha256(target), rows=rows, gaps=gaps), sorted(found.lacking)

    def is_named_after(self, name: str) -> bool:
        return bool(self.erasures.among(words_in_name(name), self.erasures.hashes))

    def holds_only_erased_rows(self, source: Source, name: str, copy: Path) -> bool:
        """Whether nothing is left of a drop that is named after an erased value. The ledger must not have that name."""
        return self.is_named_after(name) and not self.find(source, name, copy).total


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
    if other.kind != own.kind:
        return False
    if isinstance(other, FileSource):
        same_sheet = other.kind != "excel" or (
            bool(other.settings("sheet")) and own.settings("sheet") == other.settings("sheet")
        )
        return same_sheet and any(covers(place.path, name) for place in other.places())
    place = ("table", "query", "path", "name")
    return other.settings(*place) == own.settings(*place)
