"""Token counts, as tables of `token` and `count` that can be added to and subtracted from."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, mask_of

NO_TOKENS = pa.schema({"token": pa.large_string(), "count": pa.int64()}).empty_table()


def summed(tables: Sequence[pa.Table]) -> pa.Table:
    """One row for each token."""
    totals = pa.concat_tables([NO_TOKENS, *tables]).group_by("token", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"token": totals["token"], "count": totals["count_sum"]})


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
