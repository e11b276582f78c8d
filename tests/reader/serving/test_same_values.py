"""Seeded specs of all types and keys. A row has its shard's values in `transform`, in two signatures and in `apply`."""

import csv
import io
import json
import math
import os
import random
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardline import api
from shardline.formats.values import NULL_INT
from shardline.reader import open_release
from shardline.spec.column import Column
from tests.helpers import c_api
from tests.helpers.drawing import distance, drawn, encoded, save
from tests.helpers.echo import export_echo

SEEDS = range(int(os.environ.get("SEEDS", 2)))
ROWS = 40
VALUES = {
    "int": [0, 1, 7, -3, 2**53 + 1, 2**63 - 1, -(2**63) + 1, 12],
    "float": [0.0, 0.1, -2.5, 1700000030.0, 3.3e38, 1e-30, 16777217.0, 12.0],
    "double": [0.0, 0.1, -2.5, 1700000000.25, -3.3e38, 1e-300, 12.0],
    "bool": [True, False],
    "string": ["a", "b", " b ", "Sa\u0303o", "São", "Two words", "我😀 co\xadop", 'q"\t,', "12"],
    "bytes": [b"a", b"\xc3\xa9", b"12"],
    "date": [date(2024, 3, 31), date(1969, 12, 31), date(1000, 1, 2), date(2000, 1, 12)],
    "timestamp": [datetime(*time, tzinfo=UTC) for time in [(2024, 3, 31, 1), (1969, 12, 31, 23, 59, 59), (2100, 1, 1)]],
}
# Those of the source, and those of a column that has its own.
MARKERS = {
    "int": (-999, -1),
    "float": (-999.0, 99.9),
    "double": (-999.0, -9.9),
    "string": ("NA", "-"),
    "date": (date(9999, 12, 31), date(1900, 1, 1)),
}
TRANSFORMS = {"string": ["hash", "vocabulary"], "bytes": ["hash"], "int": ["hash", "vocabulary"]}
TYPES = [kind for kind in Column.model_json_schema()["properties"]["type"]["enum"] if kind != "image"]
ARROW = {"int": pa.int64(), "bool": pa.bool_(), "string": pa.string(), "bytes": pa.binary(), "date": pa.date32()}
ARROW |= {"float": pa.float64(), "double": pa.float64(), "timestamp": pa.timestamp("us", "UTC")}


def element_of(keys):
    return keys["type"].removeprefix("list[").removesuffix("]")


def draw_column(draw, kind):
    keys = {"type": kind}
    element, is_list = element_of(keys), kind.startswith("list")

    def maybe(**options):
        keys.update({key: value for key, value in options.items() if draw.random() < 0.5})

    numeric = ["zscore", "minmax", "log", "bucketize"] * (element not in ("string", "bytes"))
    keys["transform"] = draw.choice(["keep", *numeric, *TRANSFORMS.get(element, [])])
    if keys["transform"] in ("hash", "bucketize"):
        keys["buckets"] = draw.randint(2, 9)
    if keys["transform"] == "vocabulary":
        maybe(min_count=2, top_k=4, oov_buckets=3, tokens=["12"])
    plain = text(VALUES[element][1])
    if draw.random() < 0.3 or (keys["transform"] == "keep" and element in ("int", "bool", "date", "timestamp")):
        keys["fill"] = plain
    elif element in ("float", "double") and draw.random() < 0.2:
        keys["fill"] = ".nan"
    if element in MARKERS:
        maybe(null_values=[text(MARKERS[element][1])])
    if element in ("int", "string"):
        maybe(map={"12": draw.choice([plain, None])})
    if element == "string":
        maybe(tokenize="words")
    if is_list:
        maybe(shape=[2])
    if (is_list or "tokenize" in keys) and "shape" not in keys:
        maybe(max_length=2, cut="start")
    return keys


def draw_value(draw, keys):
    element = element_of(keys)
    markers = [MARKERS[element]["null_values" in keys]] if element in MARKERS else []
    present = VALUES[element] + markers * 2
    if element == keys["type"] or draw.random() < 0.1:
        return draw.choice([None, *present]) if element == keys["type"] else None
    # In `serving_raw`, a null at the end is padding.
    items = [draw.choice([None, *present]) for _ in range(1 if "shape" in keys else draw.randrange(4))]
    return [*items, draw.choice(present)] if items else []


def draw_spec(draw):
    columns = {f"c{number}": draw_column(draw, kind) for number, kind in enumerate(TYPES * 2)}
    ignored = {"role": "ignore", "optional": True}
    columns |= {
        "a": {"type": "float", **ignored},
        "b": {"type": "float", **ignored},
        "s": {"type": "string", **ignored},
    }
    others = {
        "id": "int",
        "at": {"type": "timestamp", "format": "epoch", "role": "ignore"},
        "y": {"type": "int", "role": "label", "from": "id", "on_null": "drop"},
        "gap": {"type": "float", "expr": "b / 4 - a / 4"},
        "name": {"type": "string", "expr": "upper(coalesce(s, 'none'))", "transform": "vocabulary", "vocabulary": "v"},
        "size": {"type": "string", "lookup": "sizes", "transform": "vocabulary", "vocabulary": "v", "count": False},
        "seen": {"type": "int", "lookup": "past", "aggregate": "count", "over": "5s", "transform": "log"},
        "parts": {"type": "list[int]", "separator": "|", "transform": "hash", "buckets": 5},
        "photo": {"type": "image", "from": "id", "path": "{}.img", "max_pixels": 10_000}
        | {"mode": draw.choice(["RGB", "L", "RGBA", "keep"]), "max_side": draw.choice([30, 100])},
    }
    return columns, others


def text(value):
    if isinstance(value, list):
        return json.dumps(value)
    return value.decode() if isinstance(value, bytes) else value.isoformat() if isinstance(value, date) else str(value)


def deliver(project, columns, rows, typed):
    rows = [row | {"parts": "|".join(map(str, row["parts"]))} for row in rows]
    if typed:
        kinds = {name: ARROW[element_of(keys)] for name, keys in columns.items()}
        kinds |= {name: pa.list_(kinds[name]) for name, keys in columns.items() if keys["type"].startswith("list")}
        table = pa.table({name: pa.array([row[name] for row in rows], kinds.get(name)) for name in rows[0]})
        pq.write_table(table, sink := io.BytesIO())
        return project.drop("a.data", sink.getvalue())
    cells = ([None if value is None else text(value) for value in row.values()] for row in rows)
    csv.writer(lines := io.StringIO()).writerows([rows[0], *cells])
    return project.drop("a.data", lines.getvalue().encode())


def in_signature(value, keys, *, raw):
    """In an Example, a number of 64 bits is text."""
    element = element_of(keys)
    if element != keys["type"]:
        if not value and not raw:
            return None
        items = [in_signature(item, {"type": element}, raw=True) for item in value or []]
        items = (
            [("" if math.isnan(item) else repr(item)) for item in items] if element == "double" and not raw else items
        )
        length = (2 if "shape" in keys else 5) * raw
        return items + [in_signature(None, {"type": element}, raw=True)] * (length - len(items))
    if value is None:
        nulls = {"int": NULL_INT, "bool": NULL_INT, "float": math.nan, "double": math.nan}
        return nulls.get(element, "") if raw else None
    if element in ("date", "timestamp") or (not raw and (element == "double" or "optional" in keys)):
        return text(value)
    return int(value) if element == "bool" else value


def flat(value):
    items = np.asarray(value, object).reshape(-1).tolist()
    return [item.encode() if isinstance(item, str) else item for item in items]


def assert_same(name, place, trained, served, *, padded):
    served = flat(served)
    if name == "photo":
        assert distance(*(np.asarray(Image.open(io.BytesIO(files[0]))) for files in (trained, served))) < 2
        return
    assert not any(served[len(trained) :]) if padded else len(served) == len(trained), place
    np.testing.assert_equal(served[: len(trained)], trained, place)


def test_the_specs_have_every_key():
    specs = [columns | others for columns, others in (draw_spec(random.Random(seed)) for seed in SEEDS)]
    used = {key for spec in specs for keys in spec.values() if isinstance(keys, dict) for key in keys}
    assert used == {field.alias or name for name, field in Column.model_fields.items()}


@pytest.mark.heavy
@pytest.mark.parametrize("seed", SEEDS)
def test_a_raw_row_gives_the_values_of_its_shard(project, seed):
    draw, typed = random.Random(seed), bool(seed % 2)
    columns, others = draw_spec(draw)
    rows = [
        {"id": n, "at": 1700000000 + 2 * n, "parts": [n, -999, 3]}
        | {c: draw_value(draw, k) for c, k in columns.items()}
        for n in range(ROWS)
    ]
    photos = [encoded(drawn(n), draw.choice(["JPEG", "PNG"]), draw.randint(1, 8)) for n in range(ROWS)]
    for number, photo in enumerate(photos):
        save(project.folder / f"drops/{number}.img", photo)
    project.drop("sizes", "s,size", "a,A", "b,NA", "São,SÃO")
    markers = {"null_values": ["-999", "NA", "9999-12-31"]}
    lookups = {
        "sizes": {"source": {"kind": "csv", "path": "drops/sizes", **markers}, "match": "s", "embed": True},
        "past": {"source": "self", "as_of": {"column": "at", "within": "1d"}},
    }
    source = {"kind": "parquet" if typed else "csv", "path": "drops/a.data", **markers}
    partition = {"column": "at", "timezone": draw.choice(["UTC", "Europe/Zurich"])}
    project.declare(columns | others, source=source, lookups=lookups, partition=partition)
    file = deliver(project, columns, rows, typed)
    assert project.run()["rows"]["written"] == ROWS

    release, trained = open_release(project.dataset), project.records(by="id")
    names = [name for name, feature in release.features.items() if feature.role == "feature"]
    extras = [{"photo": photos[n], "seen": min(n, 2), "id": n, "parts": rows[n]["parts"]} for n in range(ROWS)]
    transformed = release.transform([row | extra for row, extra in zip(rows, extras, strict=True)], columns=names)
    ways = {"transform": {name: [row.numpy() for row in values] for name, values in transformed.items()}}

    export_echo(release, project.folder / "model", names)
    raw, examples = (
        [{c: in_signature(row[c], keys, raw=is_raw) for c, keys in columns.items()} | extras[row["id"]] for row in rows]
        for is_raw in (True, False)
    )
    requests = {"signature_name": "serving_raw", "instances": raw}, c_api.examples_request(examples)
    ways |= zip(["serving_raw", "serving_examples"], c_api.predict(project.folder / "model", *requests), strict=True)

    api.apply("data", [str(file)], api.Caller(project.location), output := str(project.folder / "out.parquet"))
    ways["apply"] = pq.read_table(output).sort_by("id").to_pydict()
    for way, served in ways.items():
        assert isinstance(served, dict), served
        for name in names:
            for row in range(ROWS):
                place = f"{way}: {name}, {columns.get(name)}, of {rows[row].get(name)!r}"
                assert_same(name, place, trained[row][name], served[name][row], padded=way.startswith("serving"))
