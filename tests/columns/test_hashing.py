import struct

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardline.columns.hashing import SPLIT_SEED, row_hashes

GOLDEN, MASK = 0x9E3779B97F4A7C15, 2**64 - 1


def mix(x):
    x = (x + GOLDEN) & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def plain_hash(value):
    if value is None:
        return 0x6E756C6C6E756C6C
    if isinstance(value, str | list):
        elements = value.encode() if isinstance(value, str) else [plain_hash(element) for element in value]
        return mix(sum(mix(element + at * GOLDEN) for at, element in enumerate(elements)) + len(elements))
    return mix(struct.unpack("<Q", struct.pack("<d", value))[0] if isinstance(value, float) else value)


INTS = st.none() | st.integers(-(2**63), 2**63 - 1)
SCHEMA = pa.schema({"a": pa.int64(), "b": pa.string(), "c": pa.float64(), "d": pa.list_(pa.int64())})


@given(
    st.lists(st.tuples(INTS, st.none() | st.text(), st.none() | st.floats(allow_nan=False), st.none() | st.lists(INTS)))
)
def test_a_rows_hash_is_that_of_the_plain_definition(rows):
    table = pa.Table.from_pylist([dict(zip("abcd", row, strict=True)) for row in rows], SCHEMA)[1:]
    expected = []
    for row in rows[1:]:
        state = SPLIT_SEED
        for value in row:
            state = mix(state * GOLDEN + plain_hash(value))
        expected.append(state)
    assert row_hashes(table, "dcba", SPLIT_SEED).tolist() == expected


def test_golden_splits(project):
    """Users' rows rest on these. If this fails, restore the hash."""
    project.declare(
        {"id": "int", "name": "string"},
        split={"hash": ["name", "id"], "weights": {"train": 2, "validation": 1, "test": 1}},
    )
    project.drop("a.csv", "id,name", *(f"{number},é{number % 3}" for number in range(24)))
    project.ingest()
    assert "".join(split[1] for _, split in project.staged("id", "split")) == "rerrraaereererararrrrrae"
