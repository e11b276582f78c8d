"""The work items of an erasure. Each reads one stored copy, and writes nothing."""

import os
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, null_unless
from shardline.columns.cell_edits import edited_table
from shardline.columns.parse import parse_table
from shardline.columns.schema import ROW
from shardline.columns.words import words_of
from shardline.erasures.hints import hints_of, table_of
from shardline.errors import DataError
from shardline.formats.digest import digest
from shardline.ingest.eraser import RowEraser, read_rest
from shardline.ingest.extract.fragments import ParseContext
from shardline.ingest.extract.stats import cutting_seconds
from shardline.ingest.row_search import FoundRows
from shardline.sources.base import Source
from shardline.store import Store
from shardline.store.records import Drop
from shardline.workers.job import Outcome, Task

_SPELLED_NUMBER = r"^\+?0*(-?[0-9]+)(\.0*)?$"
_SCIENTIFIC = r"^[0-9](\.[0-9]+)?e\+?(0?[0-9]|1[0-5])$"


class CopyFindings(Outcome):
    fault: str | None = None  # why the copy cannot be read
    found: FoundRows = FoundRows()
    has_more: bool = False  # whether it holds more than its rows
    tokens: dict[str, set[str]] = {}  # by column, as hashes
    forms: set[str] = set()  # other spellings of the values, which are not erased
    mentions: dict[str, int] = {}  # by the source's column, the cells of other rows that have a value


@dataclass(frozen=True)
class CopyTask(Task[CopyFindings]):
    outcome = CopyFindings

    drop: Drop
    round: str
    """Tells the readings of one copy apart."""

    @property
    def id(self) -> str:
        return digest(type(self).__name__, self.drop.id, self.round)

    @property
    def seconds(self) -> float:
        return cutting_seconds(self.drop.bytes)

    def run(self, store: Store, context: ParseContext) -> CopyFindings:
        assert context.eraser
        try:
            with store.local(self.drop.copy_path) as copy, store.scratch() as scratch:
                return self._read(context.eraser, context.source, copy, scratch)
        except DataError as error:
            return CopyFindings(fault=str(error))

    @abstractmethod
    def _read(self, eraser: RowEraser, source: Source, copy: Path, scratch: Path) -> CopyFindings: ...

    def _tokens(self, source: Source, cells: pa.Table, columns: Collection[str]) -> Iterator[tuple[str, pa.Array]]:
        """Each column's distinct values, and their words."""
        read = {name: one for name, one in source.spec.read_columns.items() if name in columns}
        given = cells.select([ROW, *(name for name in read if name in cells.column_names)])
        rows = parse_table(given, read, source.options(self.drop.name), source.spec.zone.key)
        for name in read:
            values = _flat(combined(rows[name]))
            yield name, pa.concat_arrays([values, words_of(values, slice(None)).flatten().dictionary]).unique()


@dataclass(frozen=True)
class FindRows(CopyTask):
    """Finds the erased rows, the tokens that they have in the `numbered` columns, and other spellings of the values."""

    numbered: Collection[str] = ()
    loose: Mapping[str, int] = field(default_factory=dict)
    """The hints of the values' `loose_forms`, by hash."""

    def _read(self, eraser: RowEraser, source: Source, copy: Path, scratch: Path) -> CopyFindings:
        name, erasures, hints = self.drop.name, eraser.erasures, table_of(list(self.loose.values()))
        search, tokens, forms = eraser.search(source, name), dict[str, set[str]](), set[str]()
        for cells in (
            read_rest(search.source, name, copy, self.drop.erased) if eraser.columns_of(source.spec, name) else ()
        ):
            if (erased := search.erased_among(cells)).any():
                for column, texts in self._tokens(source, cells.filter(erased), self.numbered):
                    tokens.setdefault(column, set()).update(map(erasures.hash_of, texts.to_pylist()))
            for values in search.values_of(cells) if self.loose else ():
                loose = loose_forms(texts := _flat(values.filter(~erased)))
                pairs = zip(*(one.filter(hints[hints_of(loose)]).to_pylist() for one in (texts, loose)), strict=True)
                forms.update(text for text, form in pairs if erasures.hash_of(form) in self.loose)
        return CopyFindings(found=search.found, has_more=source.holds_more_than_rows(copy), tokens=tokens, forms=forms)


@dataclass(frozen=True)
class FindMentions(CopyTask):
    """Searches all that a copy holds besides the erased `rows`."""

    rows: list[int] = field(default_factory=list)
    is_final: bool = False
    """Whether the copy should hold nothing but rows, and none of those an erased value in any form."""

    def _read(self, eraser: RowEraser, source: Source, copy: Path, scratch: Path) -> CopyFindings:
        rest, _ = eraser.without_rows(source, self.drop.name, copy, self.rows, scratch)
        if self.is_final and rest != copy:
            return CopyFindings(mentions={"": 1})
        search = eraser.cell_search(source, self.drop.name, eraser.scope, spares=not self.is_final)
        source.edit_cells(self.drop.name, rest, search, Path(os.devnull))
        return CopyFindings(mentions=search.cells)


@dataclass(frozen=True)
class FindTokens(CopyTask):
    """Tells which of some tokens the rows that stay have in the `numbered` columns."""

    numbered: Collection[str] = ()
    wanted: Mapping[str, int] = field(default_factory=dict)
    """Their hints, by hash."""

    def _read(self, eraser: RowEraser, source: Source, copy: Path, scratch: Path) -> CopyFindings:
        name, hints, tokens = self.drop.name, table_of(list(self.wanted.values())), dict[str, set[str]]()
        search = eraser.search(source, name)
        for cells in search.others(read_rest(search.source, name, copy, self.drop.erased)):
            kept = edited_table(cells, eraser.cell_search(source, name, eraser.blanked)) if eraser.blanked else cells
            for column, texts in self._tokens(source, kept, self.numbered):
                hashes = map(eraser.erasures.hash_of, texts.filter(hints[hints_of(texts)]).to_pylist())
                tokens.setdefault(column, set()).update(self.wanted.keys() & hashes)
        return CopyFindings(tokens=tokens)


def loose_forms(texts: pa.Array) -> pa.Array:
    """What a value has in common with its other letter cases, and a whole number with its other spellings."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    if pc.any(is_scientific := pc.match_substring_regex(texts, _SCIENTIFIC)).as_py():
        whole = pc.round(null_unless(is_scientific, texts).cast(pa.float64())).cast(pa.int64(), safe=False)
        texts = pc.coalesce(whole.cast(pa.string()), texts)
    return pc.replace_substring_regex(texts, _SPELLED_NUMBER, r"\1")


def _flat(values: pa.Array) -> pa.Array:
    """The distinct values, or elements, as text."""
    return (values.flatten() if pa.types.is_list(values.type) else values).drop_null().unique().cast(pa.string())
