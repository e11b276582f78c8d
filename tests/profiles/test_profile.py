from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.profiles.profile import Profile


def merged(chunks, kind):
    tables = (pa.table({"x": pa.array(chunk, kind)}) for chunk in chunks)
    profiles = (Profile.of(table, {"train": len(table)}, ["x"] * (kind == pa.int64())) for table in tables)
    return Profile.merge(Profile.loads(profile.dumps()) for profile in profiles).summary("x")


@given(st.lists(st.lists(st.none() | st.integers(10**9, 10**9 + 20), min_size=1), min_size=1, max_size=6))
def test_merged_profiles_equal_numpy_on_the_whole(chunks):
    present = sorted(value for chunk in chunks for value in chunk if value is not None)
    summary = merged(chunks, pa.int64())
    assert (summary.count, summary.nulls) == (len(present), sum(chunk.count(None) for chunk in chunks))
    assert {int(row["token"]): row["count"] for row in summary.tokens.to_pylist()} == Counter(present)
    if present:
        assert summary.mean == pytest.approx(np.mean(present), abs=1e-5)
        assert summary.std == pytest.approx(np.std(present), abs=1e-5)
        assert summary.quantiles([0, 0.5, 1]) == [present[0], present[len(present) // 2], present[-1]]


def test_folded_sketches_keep_ranks_within_a_thousandth(monkeypatch):
    monkeypatch.setattr("shardline.profiles.profile._BATCH_BYTES", 1)
    monkeypatch.setattr("shardline.profiles.profile._FOLDS", 2)
    chunks = [np.random.default_rng(seed).lognormal(seed / 10, 1, 9000) for seed in range(40)]
    everything, summary = np.sort(np.concatenate(chunks)), merged(chunks, pa.float64())
    shares = np.linspace(0, 1, 11)
    np.testing.assert_allclose(
        np.searchsorted(everything, summary.quantiles(shares)) / len(everything), shares, atol=1e-3
    )
    assert summary.std == pytest.approx(everything.std())


def test_a_profile_is_cut_to_its_commonest_tokens():
    rows = pa.table({"many": [*"aaabbcdeff"], "few": ["x"] * 10, "number": range(10)})
    cut = Profile.of(rows, {"train": 10}, ["many"]).with_commonest(4)
    found = {name: cut.summary(name).tokens for name in rows.column_names}
    assert found["many"].to_pydict() == {"token": [*"afbc"], "count": [3, 2, 2, 1]}
    assert (found["few"].to_pydict(), found["number"]) == ({"token": ["x"], "count": [10]}, None)
