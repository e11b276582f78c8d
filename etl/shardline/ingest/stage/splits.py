"""Gives each row its split, from that row alone."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, mask_of
from shardline.columns.hashing import SPLIT_SEED, row_hashes
from shardline.columns.order import lookups_behind
from shardline.columns.schema import SPLIT, reject, staged_schema, with_column
from shardline.columns.times import epoch_seconds
from shardline.formats.manifest import SPLITS
from shardline.spec import Spec


def assign_splits(table: pa.Table, spec: Spec, starts: Mapping[str, int | None]) -> pa.Table:
    """Fills the split of the rows whose source gave none.

    `starts` has the epoch second at which each dated split begins, or None if before the partition.
    """
    split = spec.split
    codes = np.zeros(len(table), np.int8)
    if split and split.hash:
        names = set(split.hash)
        if split.hash == ["all"]:  # or a corrected lookup would move rows between the splits
            names = {name for name in spec.columns if not lookups_behind(spec, name)}
        # Hashed as staged, so that a float gives one split whichever precision its source has.
        staged = staged_schema({name: spec.columns[name] for name in names})
        hashes = row_hashes(table.select(staged.names).cast(staged, safe=False), names, SPLIT_SEED)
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
            codes[slice(None) if start is None else seconds >= start] = SPLITS.index(name)
    return with_column(table, SPLIT, pc.coalesce(table[SPLIT], pa.array(codes)))
