"""Staging reads whole columns, and serving reads Python's values, tensors and Examples. All must give the same."""

import base64
import functools
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardline.columns.arrays import graph_values
from shardline.columns.parse import PLAIN, parse_cells
from shardline.columns.schema import arrow_type
from shardline.formats.values import FALSE_WORDS, NULL_INT, NULLS, TRUE_WORDS
from shardline.spec import Column
from shardline.spec.source import CellOptions
from tests.helpers import c_api

pytestmark = pytest.mark.heavy

# Days on which the clock changed in one of the zones, or will after the end of Arrow's tables.
ZONES = ["America/New_York", "America/Sao_Paulo", "Pacific/Apia"]
CHANGES = [(2024, 3, 10), (2024, 11, 3), (2018, 11, 4), (2018, 2, 18), (2011, 12, 30), (2050, 3, 13), (2777, 11, 6)]
MOMENTS = st.datetimes(datetime(1700, 1, 1), datetime(9000, 1, 1)) | st.builds(
    lambda day, minutes: datetime(*day) + timedelta(minutes=minutes), st.sampled_from(CHANGES), st.integers(-90, 480)
)
OFFSETS = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=45)), timezone(timedelta(hours=-11))])
ISO = st.one_of(
    MOMENTS.map(datetime.isoformat),
    MOMENTS.map(" {:%Y-%m-%d}\n".format),
    MOMENTS.map("{:%Y-%m-%d %H:%M}".format),
    MOMENTS.map("{:%Y%m%dT%H%M%SZ}".format),
    MOMENTS.map("{:%Y-%m-%d %H:%M:%S.5 UTC}".format),
    st.builds(lambda moment, offset: moment.replace(tzinfo=offset).isoformat(), MOMENTS, OFFSETS),
)
INTS = st.integers(NULL_INT + 1, 2**63 - 1)
FLOATS = st.floats(-3e38, 3e38).filter(lambda number: not 0 < abs(number) < 1e-37)
TEXTS = st.text(
    "ae \t\x1f\x85\xa0\u200b\u3000é\u0301\u0323\u212b한\u1100\u1161\u11a8\u0b47\u0b3e\u0344日😀", min_size=1
)
WORDS = st.sampled_from([case(word) for word in TRUE_WORDS + FALSE_WORDS for case in (str, str.upper)])
PATTERN = "%d.%m.%Y %H:%M"


def listed(elements, size=None):
    return st.lists(st.none() | elements, min_size=size or 0, max_size=size or 4)


# Each column's keys, and its cells as a source holds them.
CASES = {
    "int": ({"type": "int"}, INTS),
    "int as text": ({"type": "int"}, INTS.map(str) | INTS.map("{}.0".format) | st.integers(0, 99).map("+{}".format)),
    "mapped int": ({"type": "int", "map": {"-1": None, "7": 8}}, st.integers(-2, 8)),
    "float": ({"type": "float"}, FLOATS),
    "float as text": ({"type": "float"}, FLOATS.map(repr)),
    "double": ({"type": "double"}, FLOATS),
    "bool": ({"type": "bool"}, st.booleans()),
    "bool as text": ({"type": "bool", "map": {"ja": True}}, WORDS | st.just("ja")),
    "string": ({"type": "string"}, TEXTS),
    "mapped string": ({"type": "string", "map": {"é": "e", "-": None}}, st.sampled_from(["é", "e\u0301", "-", "x"])),
    "bytes": ({"type": "bytes"}, st.binary(min_size=1)),
    "date": ({"type": "date"}, ISO),
    "mapped date": (
        {"type": "date", "map": {"never": None, "9999-12-31": None}},
        st.sampled_from(["never", "9999-12-31"]),
    ),
    "date by a pattern": ({"type": "date", "format": "%Y%m%d"}, MOMENTS.map(lambda m: int(f"{m:%Y%m%d}"))),
    "date in seconds": ({"type": "date", "format": "epoch"}, st.integers(-(10**9), 10**10)),
    "timestamp": ({"type": "timestamp"}, ISO),
    "timestamp as such": ({"type": "timestamp"}, MOMENTS),
    "timestamp by a pattern": ({"type": "timestamp", "format": PATTERN}, MOMENTS.map(lambda m: m.strftime(PATTERN))),
    "timestamp in seconds": ({"type": "timestamp", "format": "epoch"}, st.floats(-1e9, 2e9).map(repr)),
    "timestamp in milliseconds": ({"type": "timestamp", "format": "epoch_ms"}, st.integers(-(10**12), 2 * 10**12)),
    "list of ints": ({"type": "list[int]", "max_length": 2}, listed(INTS)),
    "list of doubles": ({"type": "list[double]"}, listed(FLOATS)),
    "list of texts": ({"type": "list[string]"}, listed(TEXTS)),
    "pair of floats": ({"type": "list[float]", "shape": [2]}, listed(FLOATS, 2)),
}
# The signatures take the graph's form, and ISO 8601.
SIGNED = [case for case in CASES if " as " not in case and "format" not in CASES[case][0]]


def request_column(case, zone):
    from shardline.reader.serving.columns import RequestColumn

    return RequestColumn("x", Column(**CASES[case][0]).settings() | {"role": "ignore"}, zone, trim=True)


def draw_cells(case, data):
    return data.draw(st.lists(st.none() | CASES[case][1], min_size=1, max_size=8))


def by_staging(case, cells, zone):
    """The rows as an expression sees them, with times in microseconds, and as the graph takes them."""
    column = Column(**CASES[case][0])
    parsed, bad = parse_cells(pa.array(cells), column, CellOptions(), zone)
    assert not bad.any()
    offsets, flat = graph_values(parsed.cast(arrow_type(column, staged=True), safe=False), column.raw_shape)
    exact = parsed.cast(pa.timestamp("us")) if column.type == "date" else parsed
    exact = exact.cast(pa.int64()).fill_null(NULL_INT).to_pylist() if column.type in ("date", "timestamp") else None
    return np.diff(offsets).tolist(), flat.to_pylist(), exact


def comparable(column, values):
    graph = column.for_graph(values)
    ragged = column.is_ragged
    flat = (graph.values if ragged else graph).numpy().reshape(-1).tolist()
    flat = [value + 0.0 if isinstance(value, float) else value for value in flat]  # -0.0 is as good as 0.0
    lengths = graph.row_lengths().numpy().tolist() if ragged else [len(flat) // len(graph)] * len(graph)
    return lengths, flat, values.data.numpy().tolist() if column.type in ("date", "timestamp") else None


@pytest.mark.parametrize("case", CASES)
@given(data=st.data(), zone=st.sampled_from(ZONES))
def test_pythons_values(case, data, zone):
    from shardline.reader.serving.request import read_column

    column, cells = request_column(case, zone), draw_cells(case, data)
    np.testing.assert_equal(comparable(column, read_column(column, cells)), by_staging(case, cells, zone))


@functools.cache
def traced(case, zone, name):
    import tensorflow as tf

    from shardline.reader.serving.export import examples_signature, raw_signature

    signature = {"raw": raw_signature, "examples": examples_signature}[name]([request_column(case, zone)])
    return tf.function(signature.read, input_signature=[signature.specs], autograph=False), signature.specs


def zones_of(case):
    return st.sampled_from(ZONES if "date" in case or "time" in case else ZONES[:1])


@pytest.mark.parametrize("case", SIGNED)
@given(data=st.data())
def test_the_raw_signature(case, data):
    import tensorflow as tf

    zone, cells = data.draw(zones_of(case)), draw_cells(case, data)
    column, (read, specs) = request_column(case, zone), traced(case, zone, "raw")
    null = NULLS[specs["x"].dtype.name]
    if column.is_ragged:  # a null at the end of a list is padding
        cells = [cell if cell and cell[-1] is not None else [] for cell in cells]
    rows = [[cell] for cell in cells] if not column.is_list else [cell or [] for cell in cells]
    width = 5 if column.is_ragged else 2 if column.shape else 1
    padded = [
        [null if v is None else int(v) if isinstance(v, bool) else v for v in [*row, *[None] * 5][:width]]
        for row in rows
    ]
    tensor = tf.constant(padded, specs["x"].dtype)
    values = read({"x": tensor if column.is_list else tensor[:, 0]})["x"]
    np.testing.assert_equal(comparable(column, values), by_staging(case, cells, zone))


@pytest.mark.parametrize("case", SIGNED)
@given(data=st.data())
def test_the_examples_signature(case, data):
    import tensorflow as tf

    zone, cells = data.draw(zones_of(case)), draw_cells(case, data)
    column = request_column(case, zone)

    def sent(value):
        if isinstance(value, list):
            return [NULLS["string" if "double" in case else column.dtype] if v is None else sent(v) for v in value]
        return repr(value) if "double" in case else int(value) if isinstance(value, bool) else value

    rows = [{"x": None if cell is None else sent(cell), "other": 1} for cell in cells]
    if column.is_ragged and column.dtype == "int64":  # an empty list, too, is of one kind
        rows = [row | {"x": row["x"] or None} for row in rows]
        cells = [cell or None for cell in cells]
    examples = [base64.b64decode(instance["b64"]) for instance in c_api.examples_request(rows)["instances"]]
    values = traced(case, zone, "examples")[0]({"examples": tf.constant(examples)})["x"]
    np.testing.assert_equal(comparable(column, values), by_staging(case, cells, zone))
    if column.is_ragged:
        assert values.null.numpy().tolist() == [cell is None for cell in cells]


@settings(max_examples=200)
@given(st.integers(-999_999, 999_999), st.integers(-30, 30))
def test_a_float_of_six_digits_reaches_an_expression_as_it_was_typed(digits, exponent):
    import tensorflow as tf

    from shardline.reader.serving.columns import as_typed

    typed = float(f"{digits}e{exponent}")
    assert as_typed(tf.constant([typed], tf.float32)).numpy().tolist() == [typed]


@pytest.mark.parametrize(
    "text", ["2024-02-30", "2024-13-01", "2024-01-01T24:00", "03/04/2024", "0000-01-01", "1704067200"]
)
def test_what_is_no_iso_time_is_named(text):
    import tensorflow as tf

    read, _ = traced("timestamp", ZONES[0], "raw")
    with pytest.raises(tf.errors.InvalidArgumentError, match="Column `x`, row 1: it is not a valid timestamp"):
        read({"x": tf.constant(["2024-01-01", text])})


def test_staging_knows_daylight_saving_after_2037():
    parsed, _ = parse_cells(pa.array(["2050-07-01T12:00", None]), Column(type="timestamp"), PLAIN, "America/New_York")
    assert parsed.to_pylist() == [datetime(2050, 7, 1, 12, tzinfo=ZoneInfo("America/New_York")), None]
    days, _ = parse_cells(pa.array(["2050-07-02T04:30Z"]), Column(type="date"), PLAIN, "America/New_York")
    assert days.to_pylist() == [datetime(2050, 7, 2).date()]
