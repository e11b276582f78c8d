"""Profiles in the store: one for each part, beside its rows."""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.formats import paths
from shardline.profiles.profile import Profile
from shardline.store import Store
from shardline.store.records import Part


def save_profile(store: Store, part: Part, rows: pa.Table, counted: Collection[str]) -> Profile:
    profile = Profile.of(rows, part.splits, counted)
    store.write(paths.profile(part.fingerprint), profile.dumps())
    return profile


def load_profile(store: Store, parts: Iterable[Part], counted: Collection[str] = (), *, save: bool = False) -> Profile:
    """The parts' merged profile, with all tokens of the `counted` columns.

    A part's rows are read only if a column became a vocabulary after it was staged. With `save`, the part's completed
    profile is stored, so that they are read only once.
    """

    def load(part: Part, stored: bytes) -> Profile:
        profile = Profile.loads(stored)
        if profile.counts_tokens_of(counted):
            return profile
        with store.open(paths.part(part.fingerprint)) as file:
            rows = pq.ParquetFile(file).read()
        return save_profile(store, part, rows, counted) if save else Profile.of(rows, part.splits, counted)

    parts = list(parts)
    return Profile.merge(map(load, parts, store.read_all(paths.profile(part.fingerprint) for part in parts)))
