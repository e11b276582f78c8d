"""Gives each row its split."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.first_spellings import first_spelling
from shardline.columns.hashing import KEY_SEED, SPLIT_SEED, row_hashes
from shardline.columns.scalars import epoch_seconds
from shardline.columns.schema import REASON, SPLIT, VALUE, reject, staged_schema, with_column
from shardline.formats.manifest import SPLITS
from shardline.spec.images import Measures
from shardline.spec.settings import BuildSettings
from shardline.spec.windows import GAP

STAGED_SPLITS = (*SPLITS, GAP)
"""By their codes."""


def assign_splits(table: pa.Table, settings: BuildSettings, starts: Mapping[str, int | None]) -> pa.Table:
    """Fills the split of the rows whose source gave none, each from that row alone.

    `starts` has the epoch second at which each dated split or gap begins, or None if before the partition.
    """
    spec, split = settings.spec, settings.spec.split
    codes = np.zeros(len(table), np.int8)
    if split and split.hash:
        names = set(settings.hashed)
        # Hashed as staged, so that a float gives one split whichever precision its source has.
        staged = staged_schema({name: spec.columns[name] for name in names})
        rows = table.select(staged.names).cast(staged, safe=False)
        for name in names.intersection(settings.spellings):
            rows = with_column(rows, name, first_spelling(combined(rows[name]), settings.spellings[name]))
        hashes = row_hashes(rows, names, SPLIT_SEED)
        weights = np.array([split.weights.get(name, 0) for name in SPLITS], np.float64)
        edges = np.cumsum(weights)[:-1] / weights.sum()
        codes = np.searchsorted(edges, (hashes >> np.uint64(11)) / 2.0**53, side="right").astype(np.int8)
    elif split and split.column:
        values = combined(table[split.column])
        found = pc.index_in(pc.utf8_lower(values), pa.array(SPLITS))
        unknown = mask_of(pc.and_(found.is_null(), table[SPLIT].is_null()))
        table = reject(table, unknown, f"{split.column}: not train, validation or test", values)
        codes = found.fill_null(0).to_numpy().astype(np.int8)
    elif starts and spec.partition:
        seconds = epoch_seconds(combined(table[spec.partition.column]), spec.partition.timezone)
        for name, start in starts.items():
            codes[slice(None) if start is None else seconds >= start] = (
                SPLITS.index(name) if name in SPLITS else len(SPLITS)
            )
    return with_column(table, SPLIT, pc.coalesce(table[SPLIT], pa.array(codes)))


def held_out_copies(rows: pa.Table, settings: BuildSettings) -> Mask:
    """The rows whose image an earlier split has under another path. `rows` has the `copy_columns`."""
    images = settings.spec.images
    digests = [Measures.of(name).sha256 for name in images]
    splits = assign_splits(rows, settings, {})[SPLIT].to_numpy()
    contents, places = (row_hashes(rows, names, KEY_SEED) for names in (digests, images))
    order = np.lexsort((splits, contents))
    distinct, starts = np.unique(contents[order], return_index=True)
    first = order[starts][np.searchsorted(distinct, contents)]
    return (splits > splits[first]) & (places != places[first])


def copy_columns(settings: BuildSettings) -> list[str]:
    spec = settings.spec
    deciding = [*settings.hashed, *filter(None, [spec.split and spec.split.column])]
    digests = (Measures.of(name).sha256 for name in spec.images)
    return list(dict.fromkeys([*spec.images, *digests, *map(str, deciding), SPLIT, REASON, VALUE]))
