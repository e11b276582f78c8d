"""Profiles in the store: one for each part, beside its rows."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.columns.arrays import combined
from shardline.columns.words import words_of
from shardline.formats import paths
from shardline.profiles.profile import Profile
from shardline.spec import Column
from shardline.store import Store
from shardline.store.records import Part

Counted = Mapping[str, Column]
"""The columns of which a profile must have every token."""


def entry_of(name: str, column: Column) -> str:
    """The name under which a profile has a counted column's tokens. No column's name holds a tab."""
    side = "last " if column.cut == "start" else ""
    return f"{name}\t{side}{column.max_length or 'all'} words" if column.tokenize else name


def save_profile(store: Store, part: Part, rows: pa.Table, counted: Counted) -> Profile:
    profile = _profile(part, rows, counted)
    store.write(paths.profile(part.fingerprint), profile.dumps())
    return profile


def load_profile(store: Store, parts: Iterable[Part], counted: Counted | None = None, *, save: bool = False) -> Profile:
    """The parts' merged profile, with all tokens of the `counted` columns.

    A part's rows are read only if a column became a vocabulary after it was staged. With `save`, the part's completed
    profile is stored, so that they are read only once.
    """

    def load(part: Part, stored: bytes) -> Profile:
        profile = Profile.loads(stored)
        if not counted or profile.counts_tokens_of([entry_of(*item) for item in counted.items()]):
            return profile
        with store.open(paths.part(part.fingerprint)) as file:
            rows = pq.ParquetFile(file).read()
        return save_profile(store, part, rows, counted) if save else _profile(part, rows, counted)

    parts = list(parts)
    return Profile.merge(map(load, parts, store.read_all(paths.profile(part.fingerprint) for part in parts)))


def _profile(part: Part, rows: pa.Table, counted: Counted) -> Profile:
    for name, column in counted.items():
        if column.tokenize:
            rows = rows.append_column(entry_of(name, column), words_of(combined(rows[name]), column.kept))
    return Profile.of(rows, part.splits, [entry_of(*item) for item in counted.items()])
