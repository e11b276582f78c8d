"""Profiles in the store: one for each part, beside its rows."""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.profiles.profile import Profile
from shardline.records import Part
from shardline.store import Store, paths


def save_profile(store: Store, part: Part, rows: pa.Table, counted: Collection[str]) -> Profile:
    profile = Profile.of(rows, part.splits, counted)
    store.write(paths.profile(part.fingerprint), profile.dumps())
    return profile


def load_profile(store: Store, parts: Iterable[Part], counted: Collection[str] = ()) -> Profile:
    """The merged profile. Rows are read only for a column that became a vocabulary after they were staged."""

    def load(part: Part, stored: bytes) -> Profile:
        profile = Profile.loads(stored)
        if profile.counts_tokens_of(counted):
            return profile
        with store.open(paths.part(part.fingerprint)) as file:
            return save_profile(store, part, pq.ParquetFile(file).read(), counted)

    parts = list(parts)
    return Profile.merge(map(load, parts, store.read_all(paths.profile(part.fingerprint) for part in parts)))
