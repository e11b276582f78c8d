"""Each column's course over the partitions: a mean or a rate, and the share of nulls. It reads profiles alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined
from shardline.formats import paths
from shardline.formats.values import NUMBERS, TIMES
from shardline.profiles.profile import Floats, Profile, in_batches
from shardline.spec import Column
from shardline.store import Store
from shardline.store.records import Staging
from shardline.wording import figure

_FIELDS = ("column", "count", "nulls", "mean", "squares", "tokens", "counts")
_SAMPLED_PARTITIONS = 7
_SHOWN_CHARACTERS = 24


@dataclass(frozen=True)
class Series:
    """One figure of one column, in each of some partitions. It is NaN where a partition has no such values."""

    column: str
    kind: Literal["mean", "rate", "share", "nulls"]
    values: Floats
    variances: Floats
    """Of the values within each partition. Only a mean has them."""
    rows: Floats
    token: str | None = None
    """A common value of the column, whose share is followed."""

    @property
    def title(self) -> str:
        if self.token is None:
            return "share of nulls" if self.kind == "nulls" else self.kind
        return f"share of {self.token[:_SHOWN_CHARACTERS] + '...' * (len(self.token) > _SHOWN_CHARACTERS)!r}"

    @property
    def subject(self) -> str:
        return f"the {self.title} {'of' if self.kind in ('mean', 'rate') else 'in'} {self.column}"

    def text(self, value: float) -> str:
        if self.kind != "mean":
            return f"{value:.0%}" if value in (0, 1) else f"{min(max(value, 0.001), 0.999):.1%}"
        return figure(value)


def load_courses(
    store: Store, stagings: Sequence[Staging], columns: Mapping[str, Column], stores: Mapping[str, Store] | None = None
) -> dict[str, list[Series]]:
    """Over all splits. A column of times, or of text that is mostly distinct, has only its nulls.

    `stores` has, by id, the store of each staging that belongs to another dataset.
    """
    names, placed = list(columns), [((stores or {}).get(staging.id, store), staging) for staging in stagings]
    tokens = _commonest(placed, [name for name in names if _has_tokens(columns[name])])
    followed = pa.array([tokens.get(name) for name in names], pa.large_string())
    shape = (len(stagings), len(names))
    entries, counts, nulls, sums, squares, hits = (np.zeros(shape) for _ in range(6))
    origins = np.full(shape, np.nan)  # sums are taken from one of a partition's own means, so a constant stays exact
    for batch in _entries(placed, names):
        at = batch["partition"].to_numpy(), batch["column"].to_numpy()
        count, mean = batch["count"].to_numpy(), batch["mean"].to_numpy()
        first = np.isnan(origins[at]) & (count > 0)
        origins[at[0][first], at[1][first]] = mean[first]
        offset = np.where(count > 0, mean - origins[at], 0)
        np.add.at(entries, at, 1)
        np.add.at(counts, at, count)
        np.add.at(nulls, at, batch["nulls"].to_numpy())
        np.add.at(sums, at, count * offset)
        np.add.at(squares, at, batch["squares"].to_numpy() + count * offset**2)
        np.add.at(hits, at, _hits(batch, followed))
    rows = np.array([staging.passed for staging in stagings], float)
    with np.errstate(all="ignore"):
        means, shares, null_shares = origins + sums / counts, hits / counts, nulls / rows[:, None]
        variances = np.maximum(squares / counts - (sums / counts) ** 2, 0)
    null_shares[entries == 0] = np.nan
    courses = {}
    for index, (name, column) in enumerate(columns.items()):
        spread, present = variances[:, index], np.minimum(counts[:, index], rows)
        found = []
        if _has_tokens(column):
            if name in tokens and np.isfinite(shares[:, index]).any():
                found.append(Series(name, "share", shares[:, index], spread, present, tokens[name]))
        elif column.element in NUMBERS and column.element not in TIMES:
            if _is_rate(column, means[:, index]):
                found.append(Series(name, "rate", means[:, index], spread, present))
            else:
                found.append(Series(name, "mean", means[:, index], spread, present))
        courses[name] = [*found, Series(name, "nulls", null_shares[:, index], spread, rows)]
    return courses


def _has_tokens(column: Column) -> bool:
    """A label of numbers is followed by its mean, even if they get ids."""
    numbered = column.transform == "vocabulary" and column.role != "label"
    return column.element == "string" or numbered


def _is_rate(column: Column, means: Floats) -> bool:
    flag = column.element == "bool" or (column.element == "int" and column.role == "label")
    return flag and not (np.abs(means - 0.5) > 0.5).any()


def _entries(stagings: Sequence[tuple[Store, Staging]], names: list[str]) -> Iterator[pa.Table]:
    """The profiles' entries of some columns. `partition` and `column` are indexes."""
    parts = [(index, (store, part)) for index, (store, staging) in enumerate(stagings) for part in staging.parts]
    by_store = groupby((placed for _, placed in parts), itemgetter(0))
    stored = (data for store, own in by_store for data in store.read_all(paths.profile(p.fingerprint) for _, p in own))
    tables = (Profile.loads(data, _FIELDS).table for data in stored)
    marked = (t.append_column("partition", [np.full(len(t), at)]) for t, (at, _) in zip(tables, parts, strict=True))
    for batch in in_batches(marked):
        indexes = pc.index_in(batch["column"], pa.array(names, pa.string()))
        yield batch.drop_columns("column").append_column("column", indexes).filter(indexes.is_valid())


def _commonest(stagings: Sequence[tuple[Store, Staging]], names: list[str]) -> dict[str, str]:
    """Each column's most frequent token, by a vote of a few partitions from all over the course."""
    filled = [(store, staging) for store, staging in stagings if staging.parts]
    sample = filled[:: -(-len(filled) // _SAMPLED_PARTITIONS)] if filled and names else []
    votes: dict[str, Counter[str]] = {}
    for batch in _entries(sample, names):
        for column, tokens, counts in zip(batch["column"].to_pylist(), batch["tokens"], batch["counts"], strict=True):
            if tokens.is_valid and len(tokens):
                top = int(np.argmax(weights := counts.values.to_numpy()))
                votes.setdefault(names[column], Counter())[tokens[top].as_py()] += int(weights[top])
    return {name: found.most_common(1)[0][0] for name, found in votes.items()}


def _hits(batch: pa.Table, followed: pa.Array) -> Floats:
    """How often each entry has its column's followed token. It is NaN where tokens were not counted."""
    tokens, counts = combined(batch["tokens"]), combined(batch["counts"])
    entry = pc.list_parent_indices(tokens)
    found = pc.equal(tokens.flatten(), followed.take(batch["column"]).take(entry)).fill_null(False)
    hits = np.bincount(entry.filter(found).to_numpy(), counts.flatten().filter(found).to_numpy(), len(batch))
    return np.where(tokens.is_valid().to_numpy(zero_copy_only=False), hits, np.nan)
