"""The running totals equal a count of the rows, whatever came and went, and are read from what changed."""

import tempfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardline.formats import paths
from shardline.formats.transform import Tokens
from shardline.profiles.stored import save_profile
from shardline.profiles.totals import TotalsScope, load_totals, save_totals
from shardline.spec import Column
from shardline.store.local import LocalStore
from shardline.store.records import Part

COUNTED = {"w": Column(type="string", transform="vocabulary")}
ROWS = st.lists(st.tuples(st.none() | st.sampled_from("abcdef"), st.none() | st.floats(-9, 9)), min_size=1, max_size=5)


class CountingStore(LocalStore):
    def __init__(self, url):
        super().__init__(str(url))
        self.profiles = []

    def read(self, path):
        if path.endswith(".arrow"):
            self.profiles.append(path)
        return super().read(path)


def staged(store, name, rows):
    """The last row is one of the test split."""
    schema = pa.schema({"w": pa.string(), "x": pa.float64()})
    table = pa.Table.from_pylist([{"w": w, "x": x} for w, x in rows], schema)
    splits = {split: count for split, count in (("train", len(rows) - 1), ("test", 1)) if count}
    save_profile(store, Part(fingerprint=name, splits=splits, bytes=0), table, COUNTED)


def night(store, parts, numbered=""):
    store.profiles.clear()
    totals = load_totals(store, TotalsScope(["x"], COUNTED, {"w": Tokens.of(list(numbered))}), parts, save=True)
    save_totals(store, totals)
    return totals


def waiting(totals):
    return {row["token"]: row["count"] for row in totals.waiting["w"].counts.to_pylist()}


@settings(max_examples=40)
@given(
    st.lists(ROWS, min_size=6, max_size=6),
    st.lists(st.tuples(st.lists(st.sampled_from("012345"), min_size=3), st.sampled_from(["", "a", "ab", "ba", "abe"]))),
)
def test_totals_equal_a_count_of_the_rows_after_any_history(parts, nights):
    with tempfile.TemporaryDirectory() as folder:
        store = CountingStore(folder)
        for index, rows in enumerate(parts):
            staged(store, str(index), rows)
        for names, numbered in nights:
            totals = night(store, names, numbered)
            rows = [row for name in names for row in parts[int(name)][:-1]]
            tokens, numbers = ([row[at] for row in rows if row[at] is not None] for at in (0, 1))
            assert waiting(totals) == Counter(token for token in tokens if token not in numbered)
            assert totals.waiting["w"].values == len(tokens)
            found = totals.moments()["x"]
            assert (found.count, found.nulls) == (len(numbers), len(rows) - len(numbers))
            if numbers:
                assert (found.low, found.high) == (min(numbers), max(numbers))
                assert (found.mean, found.std) == pytest.approx((np.mean(numbers), np.std(numbers)), abs=1e-9)
            assert (
                totals.moments()
                == load_totals(CountingStore(folder), TotalsScope(["x"], {}, {}), names, save=False).moments()
            )


@pytest.fixture
def store(tmp_path):
    store = CountingStore(tmp_path)
    for name in "abcdef":
        staged(store, name, [(name, 1.0), ("z", 2.0)])
    night(store, "abcd")
    return store


def test_a_night_reads_the_profiles_that_came_and_went(store):
    assert waiting(night(store, "bcde", numbered="b")) == {"c": 1, "d": 1, "e": 1}
    assert sorted(store.profiles) == [paths.profile("a"), paths.profile("e")]
    night(store, "bcde", numbered="bc")
    assert store.profiles == []


def test_totals_are_counted_anew_if_a_part_that_went_has_lost_its_profile(store):
    store.delete([paths.profile("a")])
    assert waiting(night(store, "bcd")) == {"b": 1, "c": 1, "d": 1}


def test_a_damaged_file_gives_no_wrong_totals(store):
    sound = store.read(paths.TOTALS)
    for at in range(0, len(sound), 7):
        store.write(paths.TOTALS, sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        totals = load_totals(store, TotalsScope(["x"], COUNTED, {"w": Tokens.of([])}), "abcd", save=False)
        assert (waiting(totals), totals.moments()["x"].mean) == (dict.fromkeys("abcd", 1), 1)
