"""A profile: for each split and column, counts, moments, extremes, a quantile sketch and token counts.

It is an Arrow table with one row for each split and column. Profiles of disjoint rows merge exactly, but
for the sketch.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import as_numbers, combined, is_bytes, list_parts, mask_of, offsets_of
from shardline.columns.schema import with_column

# Token counts, as tables of `token` and `count` that can be added to and subtracted from.

NO_TOKENS = pa.schema({"token": pa.large_string(), "count": pa.int64()}).empty_table()


def summed(tables: Sequence[pa.Table]) -> pa.Table:
    """One row for each token."""
    counts = pa.concat_tables([NO_TOKENS, *tables])
    codes = combined(counts["token"]).dictionary_encode()  # grouping large strings takes four times as long
    sums = np.zeros(len(codes.dictionary), np.int64)
    np.add.at(sums, codes.indices.to_numpy(), counts["count"].to_numpy())
    return pa.table({"token": codes.dictionary, "count": sums})


def ranked(counts: pa.Table) -> pa.Table:
    """The most frequent first, and among equals in TFT's order."""
    return counts.sort_by([("count", "descending"), ("token", "descending")])


def added(one: pa.Table, other: pa.Table) -> pa.Table:
    """The sum of two tables that each have one row for a token, without the tokens that come to 0.

    Only the smaller one is hashed, which takes several times as long as a scan.
    """
    small, large = sorted((one, other), key=len)
    if len(small):
        at = pc.index_in(large["token"], combined(small["token"]))
        counts = pc.add(large["count"], small["count"].take(at).fill_null(0))
        unmatched = np.ones(len(small), bool)
        unmatched[at.drop_null().to_numpy()] = False
        large = pa.concat_tables([large.set_column(1, "count", counts), small.filter(unmatched)])
    left = mask_of(pc.not_equal(large["count"], 0))
    return large if left.all() else large.filter(left)


def without(counts: pa.Table, tokens: Sequence[str | None]) -> pa.Table:
    """The rows of the other tokens. As in `added`, the smaller side is hashed."""
    if not len(counts) or not tokens:
        return counts
    unwanted, own = pa.array(tokens, pa.large_string()), combined(counts["token"])
    if len(unwanted) > len(own):
        unwanted = unwanted.filter(pc.is_in(unwanted, own))
    return counts.filter(~mask_of(pc.is_in(own, unwanted)))


Floats = NDArray[np.float64]

_SKETCH_POINTS = 2048
_MERGED_POINTS = 16384
_FEW_TOKENS = 1000  # up to this many are counted in any text column
_BATCH_BYTES = 8 * 2**20
_BATCH_PROFILES = 256  # a small one takes more memory than its values do
_FOLDS = 16
_COLUMNS_AT_ONCE = 32  # each summary searches all entries, so a wide table is cut first

_SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "column": pa.string(),
        "count": pa.int64(),
        "nulls": pa.int64(),
        "mean": pa.float64(),
        "squares": pa.float64(),  # the sum of squared distances from the mean
        "points": pa.large_list(pa.float64()),
        "weights": pa.large_list(pa.int64()),
        "tokens": pa.large_list(pa.large_string()),
        "counts": pa.large_list(pa.int64()),
    }
)


@dataclass(frozen=True)
class Moments:
    """One column's statistics, of its present values; for lists, of their elements."""

    count: int
    nulls: int
    mean: float
    squares: float
    low: float
    high: float

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count) if self.count else 0.0


@dataclass(frozen=True)
class Summary(Moments):
    """One column, merged."""

    points: Floats
    """The sketch's values, from the minimum to the maximum. Each stands for `weights` values up to itself."""
    weights: NDArray[np.int64]
    tokens: pa.Table | None
    """`token` and `count`, most frequent first, and among equals in TFT's order. None if not counted."""

    @property
    def null_share(self) -> float:
        return self.nulls / max(self.count + self.nulls, 1)

    def share_up_to(self, limits: Floats) -> Floats:
        ranks = np.concatenate([[0], np.cumsum(self.weights)])
        return ranks[np.searchsorted(self.points, limits, side="right")] / self.count

    def shares_of(self, tokens: pa.ChunkedArray) -> list[float]:
        assert self.tokens is not None
        counts = self.tokens["count"].take(pc.index_in(tokens, combined(self.tokens["token"]))).fill_null(0)
        return [count / self.count for count in counts.to_pylist()]

    def quantiles(self, shares: Iterable[float]) -> list[float]:
        if not len(self.points):
            return []
        ranks = np.minimum(np.floor(np.fromiter(shares, float) * self.count + 1e-9), self.count - 1)
        return self.points[np.searchsorted(np.cumsum(self.weights), ranks, side="right")].tolist()


@dataclass(frozen=True)
class Profile:
    table: pa.Table

    @classmethod
    def of(cls, rows: pa.Table, splits: Mapping[str, int], counted: Collection[str]) -> "Profile":
        """Profiles a part, whose rows are in the order of `splits`. The `counted` columns get all their tokens."""
        entries, start = [], 0
        for split, length in splits.items():
            for name in rows.column_names:
                if not name.startswith("__"):
                    summary = _summarise(combined(rows[name].slice(start, length)), name in counted)
                    entries.append(_entry(split, name, summary))
            start += length
        return cls(_table(entries))

    @classmethod
    def merge(cls, profiles: Iterable["Profile"]) -> "Profile":
        """Holds a bounded number of bytes beside the result, however many profiles there are.

        Each fold costs the sketches some precision. So after `_FOLDS` of them the result is set aside, and is folded
        again only with others of its kind.
        """
        levels: list[tuple[pa.Table, int]] = []  # each with the number of folds that it has had
        waiting, size = [_SCHEMA.empty_table()], 0
        for batch in in_batches(profile.table for profile in profiles):
            # A fold takes time by the size of the result, so it waits for as many new bytes.
            if size >= max(_BATCH_BYTES, levels[0][0].nbytes if levels else 0):
                _fold_into(levels, pa.concat_tables(waiting))
                waiting, size = [], 0
            waiting.append(batch)
            size += batch.nbytes
        return cls(pa.concat_tables([*(table for table, _ in levels), *waiting]))

    @classmethod
    def loads(cls, data: bytes, fields: Collection[str] = ()) -> "Profile":
        """With `fields`, the table's other columns are left out, and are not inflated."""
        included = [index for index, name in enumerate(_SCHEMA.names) if name in fields]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=included)
        return cls(pa.ipc.open_stream(data, options=options).read_all())

    def dumps(self) -> bytes:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, _SCHEMA, options=options) as writer:
            writer.write_table(self.table)
        return sink.getvalue().to_pybytes()

    @property
    def columns(self) -> list[str]:
        return self.table["column"].unique().to_pylist()

    def only(self, columns: Collection[str], splits: Collection[str] = ("train",)) -> "Profile":
        return Profile(self._entries(columns, splits))

    def with_commonest(self, most: int) -> "Profile":
        """Each entry keeps at most so many tokens."""
        tokens, (offsets, counts) = combined(self.table["tokens"]), list_parts(combined(self.table["counts"]))
        lengths, kept = np.diff(offsets), np.ones(len(counts), bool)
        if lengths.max(initial=0) <= most:
            return self
        for row in np.flatnonzero(lengths > most):
            own = counts.to_numpy()[(place := slice(offsets[row], offsets[row + 1]))]
            least = np.partition(own, -most)[-most]
            kept[place] = own > least
            kept[place][np.flatnonzero(own == least)[: most - np.count_nonzero(own > least)]] = True
        table, ends = self.table, pa.array(offsets_of(np.minimum(lengths, most)))
        for name, values in (("tokens", tokens.flatten()), ("counts", counts)):
            table = with_column(
                table, name, pa.LargeListArray.from_arrays(ends, values.filter(kept), mask=tokens.is_null())
            )
        return Profile(table)

    def counts_tokens_of(self, columns: Collection[str]) -> bool:
        uncounted = self.table["column"].filter(self.table["tokens"].is_null())
        return set(columns) <= set(self.columns) - set(uncounted.to_pylist())

    def summary(self, column: str, splits: Collection[str] = ("train",)) -> Summary:
        """Merges a column's statistics of some splits."""
        rows = self._entries([column], splits)
        counts, means = rows["count"].to_numpy(), rows["mean"].to_numpy()
        count = int(counts.sum())
        points, weights = (pc.list_flatten(rows[name]).to_numpy() for name in ("points", "weights"))
        order = np.argsort(points, kind="stable")
        points, weights = sketch(points[order], np.cumsum(weights[order]), _MERGED_POINTS)
        mean, squares = merged_moments(points, means, counts)
        tokens = None
        if not rows["tokens"].null_count:
            pairs = pa.table({"token": pc.list_flatten(rows["tokens"]), "count": pc.list_flatten(rows["counts"])})
            tokens = ranked(summed([pairs]))
        squares += math.fsum(rows["squares"].to_numpy())
        low, high = points[[0, -1]].tolist() if len(points) else (0.0, 0.0)
        return Summary(count, int(rows["nulls"].to_numpy().sum()), mean, squares, low, high, points, weights, tokens)

    def _entries(self, columns: Collection[str], splits: Collection[str]) -> pa.Table:
        chosen = pc.and_(
            pc.is_in(self.table["column"], pa.array(columns, pa.string())),
            pc.is_in(self.table["split"], pa.array(splits, pa.string())),
        )
        return self.table.filter(chosen)

    def folded(self) -> pa.Table:
        """One entry for each split and column."""
        splits, columns, entries = self.table["split"].unique().to_pylist(), self.columns, []
        for start in range(0, len(columns), _COLUMNS_AT_ONCE):
            some = self.only(names := columns[start : start + _COLUMNS_AT_ONCE], splits)
            entries += [_entry(split, name, some.summary(name, [split])) for split in splits for name in names]
        return _table(entries)


def _fold_into(levels: list[tuple[pa.Table, int]], table: pa.Table) -> None:
    for index, (held, folds) in enumerate(levels):
        table = Profile(pa.concat_tables([held, table])).folded()
        if folds < _FOLDS:
            levels[index] = (table, folds + 1)
            return
        levels[index] = (_SCHEMA.empty_table(), 0)
    levels.append((Profile(table).folded(), 1))


def in_batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins tables that follow each other, up to a few megabytes."""
    batch, size = [], 0
    for table in tables:
        batch.append(table)
        size += table.get_total_buffer_size()
        if size >= _BATCH_BYTES or len(batch) == _BATCH_PROFILES:
            joined, batch, size = pa.concat_tables(batch).combine_chunks(), [], 0
            yield joined
    if batch:
        yield pa.concat_tables(batch).combine_chunks()


def _summarise(array: pa.Array, all_tokens: bool) -> Summary:
    nulls = array.null_count
    values = (array.flatten() if pa.types.is_list(array.type) else array).drop_null()
    tokens = None
    is_text = is_bytes(values.type) or pa.types.is_dictionary(values.type)
    if all_tokens or (pa.types.is_string(values.type) and len(values[: 2 * _FEW_TOKENS].unique()) <= _FEW_TOKENS):
        found = values.value_counts()
        if all_tokens or len(found) <= _FEW_TOKENS:
            tokens = pa.table({"token": found.field(0).cast(pa.large_string()), "count": found.field(1)})
    if is_text or not len(values):
        return Summary(len(values), nulls, 0.0, 0.0, 0.0, 0.0, np.zeros(0), np.zeros(0, np.int64), tokens)
    numbers = np.sort(as_numbers(values).to_numpy()).astype(np.float64, copy=False)
    points, weights = sketch(numbers, None, _SKETCH_POINTS)
    mean = numbers[0] if len(points) == 1 else numbers.mean()
    squares = np.square(np.subtract(numbers, mean, out=numbers), out=numbers).sum()
    return Summary(len(numbers), nulls, mean, squares, points[0], points[-1], points, weights, tokens)


def merged_moments(points: Floats, means: Floats, counts: NDArray[np.int64]) -> tuple[float, float]:
    """The mean of groups, and the squared distances that their own means add."""
    if len(points) < 2:  # exactly, or a constant column would get a tiny spread and huge z-scores
        return float(points[0]) if len(points) else 0.0, 0.0
    mean = math.fsum(means * counts) / int(counts.sum())
    return mean, math.fsum(np.square(means - mean) * counts)


def sketch(values: Floats, ranks: NDArray[np.int64] | None, most: int) -> tuple[Floats, NDArray[np.int64]]:
    """A quantile sketch of sorted values. Beyond `most` distinct ones, a rank is off by at most 1/`most`."""
    if not len(values):
        return values, np.zeros(0, np.int64)
    is_last = np.append(values[1:] != values[:-1], True)
    if np.count_nonzero(is_last) > most:
        wanted = np.ceil(np.linspace(0, len(values) if ranks is None else ranks[-1], most)).astype(np.int64)
        reaching = np.maximum(wanted - 1, 0) if ranks is None else np.searchsorted(ranks, wanted)
        last = np.searchsorted(values, values[reaching], side="right") - 1
        last = last[np.append(True, last[1:] != last[:-1])]
    else:
        last = np.flatnonzero(is_last)
    return values[last], np.diff(last + 1 if ranks is None else ranks[last], prepend=0)


def _entry(split: str, column: str, summary: Summary) -> dict[str, Any]:
    tokens = summary.tokens
    return vars(summary) | {
        "split": split,
        "column": column,
        "tokens": None if tokens is None else combined(tokens["token"]),
        "counts": None if tokens is None else combined(tokens["count"]),
    }


def _table(entries: list[dict[str, Any]]) -> pa.Table:
    columns = []
    for field in _SCHEMA:
        values = [entry[field.name] for entry in entries]
        if not pa.types.is_large_list(field.type):
            columns.append(pa.array(values, field.type))
            continue
        kind = field.type.value_type
        empty = pa.array([], kind)
        lists = [empty if value is None else pa.array(value, kind) for value in values]
        offsets = pa.array(np.cumsum([0, *map(len, lists)]))
        absent = pa.array([value is None for value in values])
        columns.append(pa.LargeListArray.from_arrays(offsets, pa.concat_arrays(lists), mask=absent))
    return pa.table(columns, schema=_SCHEMA)
