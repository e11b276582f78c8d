"""The running statistics of a release's rows, from which a plan tells whether to refit.

They are brought up to date from the profiles of the parts that came and went. Counts are whole numbers and moments are
kept by part, so the result never depends on the way there.
"""

import hashlib
import io
import json
import math
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, list_parts
from shardline.formats import paths
from shardline.formats.transform import Tokens
from shardline.profiles.profile import NO_TOKENS, Floats, Moments, Summary, added, merged_moments, summed, without
from shardline.profiles.stored import Counted, entry_of, profile_batches, token_counts
from shardline.results import optional
from shardline.store import Store
from shardline.store.base import DamagedFileError

_FIGURES = ("count", "nulls", "mean", "squares")  # and then the least and the greatest value


@dataclass(frozen=True)
class TotalsScope:
    """What totals are kept of."""

    numbers: list[str]
    counted: Counted
    numbered: Mapping[str, Tokens]
    """For each counted column, the tokens that have an id. They need no counts."""

    @property
    def entries(self) -> dict[str, list[str]]:
        """For each counted column, its name in a profile, and the splits that count."""
        return {name: [entry_of(name, column), *column.counted_splits] for name, column in self.counted.items()}


class PendingTokens(NamedTuple):
    """A column's tokens that have no id."""

    counts: pa.Table
    values: int
    """How many values the column has, with an id or without."""


@dataclass(frozen=True)
class Totals:
    scope: TotalsScope
    parts: list[str]
    """The fingerprints of the parts that they are of."""
    figures: Floats
    """Of the training rows, by part and by column of `scope.numbers`."""
    waiting: dict[str, PendingTokens]

    @classmethod
    def empty(cls, scope: TotalsScope) -> "Totals":
        waiting = dict.fromkeys(scope.counted, PendingTokens(NO_TOKENS, 0))
        return cls(scope, [], np.zeros((0, len(scope.numbers), len(_FIGURES) + 2)), waiting)

    def moments(self) -> dict[str, Moments]:
        found = {}
        for index, name in enumerate(self.scope.numbers):
            counts, nulls, means, squares, lows, highs = self.figures[:, index].T
            present = counts > 0
            low, high = (float(lows[present].min()), float(highs[present].max())) if present.any() else (0.0, 0.0)
            mean, between = merged_moments(np.unique([low, high]), means, counts.astype(np.int64))
            found[name] = Moments(int(counts.sum()), int(nulls.sum()), mean, between + math.fsum(squares), low, high)
        return found

    def after_numbering(self, numbered: Mapping[str, Tokens]) -> "Totals":
        """For vocabularies that have grown at their ends."""
        waiting = {
            name: PendingTokens(without(counts, numbered[name].after(self.scope.numbered[name].count)), values)
            for name, (counts, values) in self.waiting.items()
        }
        return replace(self, scope=replace(self.scope, numbered=numbered), waiting=waiting)


def updated(totals: Totals, store: Store, parts: Mapping[str, int], *, save: bool) -> Totals:
    """The totals of `parts`, which has how often each fingerprint occurs. `save` is that of `profile_batches`."""
    scope, wanted, kept, gone = totals.scope, Counter(parts), [], []
    for index, fingerprint in enumerate(totals.parts):
        if wanted[fingerprint] > 0:
            wanted[fingerprint] -= 1
            kept.append(index)
        else:
            gone.append(fingerprint)
    new = list(wanted.elements())
    if not new and not gone:
        return totals
    if len(gone) > len(kept):
        return updated(Totals.empty(scope), store, parts, save=save)

    changes = {name: _Sum() for name in scope.counted}
    figures = np.zeros((len(new), *totals.figures.shape[1:]))
    for sign, changed in ((1, new), (-1, gone if scope.counted else [])):
        for batch in profile_batches(store, changed, scope.counted, save=save):
            if sign > 0:
                _enter_figures(figures, batch, scope.numbers)
            for name, column in scope.counted.items():
                counts = token_counts(batch, entry_of(name, column), column.counted_splits)
                changes[name].add(pa.table({"token": counts["token"], "count": pc.multiply(counts["count"], sign)}))
    waiting = {}
    for name, (counts, values) in totals.waiting.items():
        change = changes.pop(name).total()
        values += pc.sum(change["count"]).as_py() or 0
        waiting[name] = PendingTokens(added(counts, without(change, scope.numbered[name].tokens)), values)
    figures = np.concatenate([totals.figures[kept], figures])
    return Totals(scope, [*(totals.parts[index] for index in kept), *new], figures, waiting)


class _Sum:
    """Adds up counts, and holds little more than twice their sum."""

    def __init__(self) -> None:
        self._sum = NO_TOKENS
        self._more: list[pa.Table] = []

    def add(self, counts: pa.Table) -> None:
        self._more.append(counts)
        if sum(table.nbytes for table in self._more) > self._sum.nbytes:
            self.total()

    def total(self) -> pa.Table:
        if self._more:
            self._sum, self._more = summed([self._sum, *self._more]), []
        return self._sum


def _enter_figures(figures: Floats, batch: pa.Table, columns: Sequence[str]) -> None:
    at = pc.index_in(batch["column"], pa.array(columns, pa.string()))
    rows = batch.append_column("at", at).filter(pc.and_(at.is_valid(), pc.equal(batch["split"], "train")))
    offsets, values = list_parts(combined(rows["points"]))
    points = np.append(values.to_numpy(), 0)  # a row without values points to any one
    found = [*(rows[name].to_numpy() for name in _FIGURES), points[offsets[:-1]], points[offsets[1:] - 1]]
    figures[rows["part"].to_numpy(), rows["at"].to_numpy()] = np.stack(found, axis=1)


# Keeps the totals from one publish to the next. The file only saves time: without it, all profiles are read.

_HASH_BYTES = 32


def load_totals(store: Store, scope: TotalsScope, parts: Iterable[str], *, save: bool) -> Totals:
    """The totals of the parts with these fingerprints. `save` is that of `profile_batches`."""
    wanted = Counter(parts)
    if stored := _read(store, scope):
        with suppress(DamagedFileError, pa.ArrowInvalid):  # a part that went may have lost its profile
            return updated(stored, store, wanted, save=save)
    return updated(Totals.empty(scope), store, wanted, save=save)


def save_totals(store: Store, totals: Totals) -> None:
    scope = totals.scope
    header = {
        "parts": totals.parts,
        "numbers": scope.numbers,
        "entries": scope.entries,
        "numbered": {name: [known.count, known.sha256] for name, known in scope.numbered.items()},
        "values": {name: waiting.values for name, waiting in totals.waiting.items()},
    }
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as members:
        members.writestr("header.json", json.dumps(header))
        members.writestr("figures", totals.figures.astype("<f8").tobytes())
        for index, name in enumerate(sorted(totals.waiting)):
            counts, sink = totals.waiting[name].counts, pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, counts.schema, options=options) as writer:
                writer.write_table(counts.combine_chunks())
            members.writestr(f"{index}.arrow", sink.getvalue())
    store.write(paths.TOTALS, hashlib.sha256(content.getbuffer()).digest() + content.getvalue())


def totalled_parts(store: Store) -> list[str] | None:
    """The fingerprints of the parts that the stored totals are of, if there are any."""
    members = _members(store)
    return json.loads(members.read("header.json"))["parts"] if members else None


def _members(store: Store) -> zipfile.ZipFile | None:
    """The file is a zip archive after its own hash. One that is damaged counts as missing."""
    stored = store.read(paths.TOTALS) if store.exists(paths.TOTALS) else b""
    sha256, content = stored[:_HASH_BYTES], stored[_HASH_BYTES:]
    return zipfile.ZipFile(io.BytesIO(content)) if hashlib.sha256(content).digest() == sha256 else None


def _read(store: Store, scope: TotalsScope) -> Totals | None:
    """The stored totals, unless they are of other columns, or lack the counts of a token that has no id."""
    if (members := _members(store)) is None:
        return None
    with members:
        header = json.loads(members.read("header.json"))
        if (header["numbers"], header["entries"]) != (scope.numbers, scope.entries):
            return None
        numbered = {}
        for name, (count, sha256) in header["numbered"].items():
            known = scope.numbered[name]
            numbered[name] = known if count == known.count else Tokens.of(known.tokens[:count])
            if numbered[name].sha256 != sha256:
                return None
        shape = (len(header["parts"]), *Totals.empty(scope).figures.shape[1:])
        figures = np.frombuffer(members.read("figures"), "<f8").reshape(shape)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        waiting = {
            name: PendingTokens(pa.ipc.open_stream(members.read(f"{index}.arrow"), options=options).read_all(), values)
            for index, (name, values) in enumerate(sorted(header["values"].items()))
        }
    return Totals(replace(scope, numbered=numbered), header["parts"], figures, waiting).after_numbering(scope.numbered)


# Whether a column's values have left the statistics that a graph was fitted on.


@dataclass(frozen=True, kw_only=True)
class ColumnDrift:
    """How a column differs between two sets of rows. Each pair is the old figure and the new."""

    nulls: tuple[float, float]
    mean: tuple[float, float] | None = optional()
    std: tuple[float, float] | None = optional()
    tokens: tuple[int, int] | None = optional()
    distance: float
    """The largest share of values that has moved, from 0 to 1."""


def shift(mean: float, std: float, now: Moments, limit: float) -> str | None:
    """Describes a move of mean or spread by over `limit` standard deviations, if there is one."""
    for what, before, after in (("mean", mean, now.mean), ("spread", std, now.std)):
        if now.count and abs(after - before) > limit * std:
            size = f", by {abs(after - before) / std:.2f} standard deviations" if std else ""
            return f"its {what} moved from {before:.4g} to {after:.4g}{size}"
    return None


def compare(old: Summary, new: Summary) -> ColumnDrift:
    """Measures tokens by their total variation distance, and numbers by their Kolmogorov-Smirnov distance."""
    mean = std = tokens = None
    distance = 0.0
    if len(old.points) and len(new.points):
        mean, std = (old.mean, new.mean), (old.std, new.std)
        points = np.union1d(old.points, new.points)
        distance = float(np.abs(old.share_up_to(points) - new.share_up_to(points)).max())
    if old.tokens is not None and new.tokens is not None and old.count and new.count:
        tokens = (len(old.tokens), len(new.tokens))
        both = old.tokens.join(new.tokens, "token", join_type="full outer", right_suffix="_new")
        before, after = (both[name].fill_null(0).to_numpy() for name in ("count", "count_new"))
        distance = float(np.abs(before / old.count - after / new.count).sum() / 2)
    distance = max(distance, abs(old.null_share - new.null_share))
    return ColumnDrift(nulls=(old.null_share, new.null_share), mean=mean, std=std, tokens=tokens, distance=distance)
