"""Profiles in the store: one for each part, beside its rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.arrays import combined
from shardline.columns.schema import SPLIT
from shardline.columns.words import words_of
from shardline.formats import paths
from shardline.formats.manifest import SPLITS
from shardline.profiles.profile import Profile, in_batches
from shardline.profiles.sketches import TOP_TOKENS, ColumnSketch, sketch_columns
from shardline.spec import Column
from shardline.spec.windows import GAP
from shardline.store import Store
from shardline.store.records import Part, Staging

Counted = Mapping[str, Column]
"""The columns of which a profile must have every token."""


def entry_of(name: str, column: Column) -> str:
    """The name under which a profile has a counted column's tokens. No column's name holds a tab."""
    side = "last " if column.cut == "start" else ""
    return f"{name}\t{side}{column.max_length or 'all'} tokens" if column.tokenize else name


def save_profile(store: Store, part: Part, rows: pa.Table, counted: Counted) -> None:
    splits = part.splits | ({GAP: part.gap} if part.gap else {})
    store.write(paths.profile(part.fingerprint), _profile(rows, splits, counted).dumps())


def load_profile(store: Store, parts: Iterable[Part]) -> Profile:
    return Profile.merge(_profiles(store, [part.fingerprint for part in parts], {}, save=False))


def load_columns(store: Store, parts: Sequence[str], columns: Collection[str], counted: Counted) -> Profile:
    """The merged profile of some columns of the parts with these fingerprints. `counted` ones have all tokens."""
    entries = [*columns, *(entry_of(*item) for item in counted.items())]
    profiles = _profiles(store, parts, counted, save=False)
    return Profile.merge(Profile(batch).only(entries, SPLITS) for batch in in_batches(p.table for p in profiles))


def sketch_staging(store: Store, staging: Staging, columns: Mapping[str, Column]) -> dict[str, ColumnSketch]:
    """Parts are random samples of their partition, so its commonest tokens are among the commonest of each."""
    profiles = _profiles(store, [part.fingerprint for part in staging.parts], {}, save=False)
    merged = Profile.merge(profile.with_commonest(2 * TOP_TOKENS) for profile in profiles)
    return sketch_columns(merged, staging.passed, columns)


def load_sketches(store: Store, parts: Iterable[Part], columns: Collection[str]) -> Profile:
    """The merged profile of some columns' training rows."""
    training = [part.fingerprint for part in parts if part.splits.get("train")]
    return Profile.merge(profile.only(columns) for profile in _profiles(store, training, {}, save=False))


def profile_batches(store: Store, parts: Sequence[str], counted: Counted, *, save: bool) -> Iterator[pa.Table]:
    """The entries of the profiles with these fingerprints, a few megabytes at a time. `part` has their index.

    A part's rows are read only if a column became a vocabulary after it was staged. With `save`, the part's completed
    profile is stored, so that they are read only once.
    """
    return in_batches(
        profile.table.append_column("part", [np.full(len(profile.table), index)])
        for index, profile in enumerate(_profiles(store, parts, counted, save=save))
    )


def token_counts(batch: pa.Table, entry: str, splits: Collection[str]) -> pa.Table:
    """A counted column's `token` and `count` in one of `profile_batches`, with the `row` of the batch that has them."""
    chosen = pc.and_(pc.equal(batch["column"], entry), pc.is_in(batch["split"], pa.array(splits, pa.string())))
    rows = pc.indices_nonzero(chosen)
    tokens, counts = (combined(batch[name].take(rows)) for name in ("tokens", "counts"))
    at = rows.take(pc.list_parent_indices(tokens))
    return pa.table({"token": tokens.flatten(), "count": counts.flatten(), "row": at})


def _profiles(store: Store, parts: Sequence[str], counted: Counted, *, save: bool) -> Iterator[Profile]:
    entries = [entry_of(*item) for item in counted.items()]
    for fingerprint, stored in zip(parts, store.read_all(map(paths.profile, parts)), strict=True):
        profile = Profile.loads(stored)
        if entries and not profile.counts_tokens_of(entries):
            with store.open(paths.part(fingerprint)) as file:
                rows = pq.ParquetFile(file).read()
            lengths = np.bincount(rows[SPLIT].to_numpy()).tolist()
            profile = _profile(rows, {SPLITS[at]: length for at, length in enumerate(lengths) if length}, counted)
            if save:
                store.write(paths.profile(fingerprint), profile.dumps())
        yield profile


def _profile(rows: pa.Table, splits: Mapping[str, int], counted: Counted) -> Profile:
    for name, column in counted.items():
        if column.tokenize:
            rows = rows.append_column(entry_of(name, column), words_of(combined(rows[name]), column.kept))
    return Profile.of(rows, splits, [entry_of(*item) for item in counted.items()])
