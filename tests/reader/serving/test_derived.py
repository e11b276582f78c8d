"""Requests of source columns, through `transform` and through each signature of an export under the C++ loader."""

import csv
import io
import json
import shutil
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from shardline.errors import UsageError
from shardline.formats.values import NULL_INT
from shardline.reader import open_release
from tests.helpers import c_api
from tests.helpers.project import Project

pytestmark = pytest.mark.heavy


def ignored(kind, **keys):
    return {"type": kind, "role": "ignore", **keys}


COLUMNS = {
    "id": "int",
    "at": ignored("timestamp", format="epoch_ms"),
    "day": {"type": "date", "fill": "2000-01-01"},
    "price": ignored("float", map={"-1": None}),
    "clock": {"type": "double", "transform": "zscore"},
    "city": ignored("string"),
    "tags": ignored("list[string]", max_length=3),
    "open": "bool",
    "hour": {"type": "int", "expr": 'hour("at")', "fill": -1},
    "dear": {"type": "bool", "expr": "price > 0.1", "fill": False},
    "name": ignored("string", expr="lower(city)"),
    "letters": {"type": "int", "expr": "length(name) + 100 // id", "fill": 0},
    "count": {"type": "int", "expr": "len(tags)", "fill": -1},
    "parts": {"type": "list[string]", "expr": "string_split(name, ' ')", "transform": "vocabulary"},
    "bucket": {"type": "int", "expr": "hash(id) % 3"},
    "sale": {"type": "int", "role": "label", "expr": "coalesce(price, 0) > 5"},
}
ROWS = [
    {"id": 1, "at": 1704150000123, "day": "2024-01-01T23:00:00Z", "price": 0.1, "clock": 1700000000.5,
     "city": "Sa\u0303o Paulo", "tags": ["a", "b", "c", "d"], "open": 1},
    {"id": 2, "at": None, "day": None, "price": -1.0, "clock": 1700000001.5, "city": None, "tags": None, "open": 0},
    {"id": 5, "at": 0, "day": "2024-03-01", "price": 7.5, "clock": 1700000002.5, "city": " İZMİR ", "tags": [],
     "open": 1},
]  # fmt: skip
EXPECTED = {
    "day": [(date(*day) - date(1970, 1, 1)).days * 86400 for day in ((2024, 1, 2), (2000, 1, 1), (2024, 3, 1))],
    "clock": pytest.approx([-(1.5**0.5), 0, 1.5**0.5]),
    "open": [1, 0, 1],
    "hour": [8, -1, 9],
    "dear": [0, 0, 1],
    "letters": [109, 0, 25],
    "count": [3, -1, 0],
}


def deliver(project, rows, name="a.csv"):
    text = io.StringIO()
    cells = ([json.dumps(v) if isinstance(v, list) else -1 if v == -1 else v for v in row.values()] for row in rows)
    csv.writer(text).writerows([rows[0], *cells])
    project.drop(name, text.getvalue().encode())


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    columns = COLUMNS | {"made": ignored("date", expr="date '2024-01-01'")}
    project.declare(columns, partition={"column": "made", "timezone": "Asia/Tokyo"})
    deliver(project, ROWS)
    project.report = project.run()
    assert project.report["rows"]["written"] == 3
    return project


@pytest.fixture
def copy(shop, tmp_path):
    return Project(shutil.copytree(shop.folder, tmp_path / "copy")).declare(**shop.raw)


@pytest.fixture(scope="module")
def release(shop):
    return open_release(shop.dataset)


def plain(features):
    return {name: t.to_list() if hasattr(t, "to_list") else t.numpy().tolist() for name, t in features.items()}


def test_the_shards_and_source_columns_give_the_same(shop, release):
    assert {name: shop.column(name) for name in EXPECTED} == EXPECTED
    for raw in (ROWS, pd.DataFrame(ROWS)):
        assert plain(release.transform(raw, columns=list(EXPECTED))) == EXPECTED
    parts = plain(release.transform(ROWS, columns="parts"))["parts"]
    assert [[release.vocabulary("parts")[i] for i in row] for row in parts] == [["são", "paulo"], [], ["izmir"]]


def test_a_derived_value_that_is_given_is_used_as_given(release):
    assert plain(release.transform({"hour": [3, None]}, columns="hour")) == {"hour": [3, -1]}
    assert plain(release.transform({"name": ["abc"], "id": [50]}, columns="letters")) == {"letters": [5]}
    rows = [{"at": 0, "hour": 3}, {"at": 0}, {"at": 0, "hour": None}, {"at": 3_600_000}]
    assert plain(release.transform(rows, columns="hour")) == {"hour": [3, 9, -1, 10]}


def test_what_the_graph_cannot_compute_is_asked_for(shop, release):
    [note] = (note for note in shop.report["notes"] if "serving" in note)
    assert note.startswith("bucket: at serving the caller must give")
    assert note in shop.run()["notes"]
    with pytest.raises(UsageError, match=r"lack 'bucket'.*'bucket' takes the derived value, since.*hash\(\)"):
        release.transform(ROWS)
    with pytest.raises(UsageError, match=r"lack 'at'\. Give each column, with None for a null\.$"):
        release.transform({"id": [1]}, columns="hour")


def test_a_label_is_derived_only_when_it_is_asked_for(release):
    rows = [row | {"bucket": 0} for row in ROWS]
    assert "sale" not in release.transform(rows)
    assert "sale" not in release.transform([row | {"sale": None} for row in rows])
    assert plain(release.transform(rows, columns="sale")) == {"sale": [0, 0, 1]}


def test_a_failing_expression_and_a_null_without_a_rule_raise(release):
    with pytest.raises(UsageError, match="Column 'letters', row 1: its `expr` fails"):
        release.transform({"city": ["a", "b"], "id": [1, 0]}, columns="letters")
    for rows in ([{"open": None}], [{"open": True}, {}], {"open": np.array([1, np.nan])}):
        with pytest.raises(UsageError, match=r"Column 'open', row \d: it is null"):
            release.transform(rows, columns="open")


def test_tensors_hold_seconds_and_floats_as_they_were_typed(release):
    import tensorflow as tf

    def transform(raw):
        return release.transform(raw, columns=["hour", "dear"])

    for function in (transform, tf.function(transform)):
        raw = {"at": tf.constant([1704150000, NULL_INT], tf.int64), "price": tf.constant([0.1, 0.2])}
        assert plain(function(raw)) == {"hour": [8, -1], "dear": [0, 1]}
        with pytest.raises((UsageError, tf.errors.InvalidArgumentError), match=r"at., row 0: it is no time in epoch"):
            function(raw | {"at": tf.constant([1704150000123, 0], tf.int64)})


@pytest.fixture(scope="module")
def exported(release, tmp_path_factory):
    """A model whose outputs are its inputs, beside one that has weights and a table of its own."""
    import keras

    inputs = {name: keras.Input((), dtype=release.features[name].dtype, name=name) for name in EXPECTED}
    inputs["parts"] = keras.Input((None,), dtype="int64", name="parts")
    looked_up = keras.layers.IntegerLookup(vocabulary=[3, 4])(inputs["parts"])
    score = keras.layers.Dense(1)(keras.ops.sum(keras.layers.Embedding(3, 2)(looked_up), axis=1))
    model = keras.Model(inputs, {name: keras.layers.Identity()(inputs[name]) for name in EXPECTED} | {"score": score})
    release.export(model, folder := tmp_path_factory.mktemp("model"), lists="padded")
    return folder, model(release.transform(ROWS, columns=list(inputs), lists="padded"))["score"].numpy()


def requests():
    """The rows for each of the two signatures that take source columns."""
    times = [row["at"] is not None and datetime.fromtimestamp(row["at"] / 1000, UTC).isoformat() for row in ROWS]
    rows = [row | {"at": time or None} for row, time in zip(ROWS, times, strict=True)]
    raw = [
        {name: "" if value is None else value for name, value in row.items()}
        | {"tags": [*(row["tags"] or []), *[""] * 4][:4]}
        for row in rows
    ]
    return raw, [row | {"clock": repr(row["clock"])} for row in rows]


def test_each_signature_under_the_cpp_loader(exported):
    folder, score = exported
    raw, examples = requests()
    default = EXPECTED | {"clock": [row["clock"] for row in ROWS], "parts": ["são", "paulo", "izmir"]}
    answers = c_api.predict(
        folder,
        {"signature_name": "serving_raw", "instances": raw},
        c_api.examples_request(examples),
        {"inputs": default | {"parts_lengths": [2, 0, 1]}},
    )
    # Padding cannot tell a null list from an empty one.
    for answer, expected in zip(answers, (EXPECTED | {"count": [3, 0, 0]}, EXPECTED, EXPECTED), strict=True):
        np.testing.assert_allclose(answer.pop("score"), score, rtol=1e-6)
        assert {name: values.tolist() for name, values in answer.items()} == expected


def test_bad_requests_are_named_under_the_cpp_loader(exported):
    raw, examples = requests()
    cases = {
        "Column `open`, row 1: it is null": c_api.examples_request([examples[0], examples[1] | {"open": None}]),
        "Column `open`, row 0: it is null": c_api.examples_request([{}]),
        "Column `open`, row 0: give 1 value": c_api.examples_request([examples[0] | {"open": [1, 0]}]),
        "Column `clock`, row 0: it is not a valid double": c_api.examples_request([examples[0] | {"clock": "soon"}]),
        **{
            words: {"signature_name": "serving_raw", "instances": [raw[0] | change]}
            for words, change in {
                "Column `open`, row 0: it is null,": {"open": NULL_INT},
                "Column `open`, row 0: give 0 or 1": {"open": 2},
                "Column `letters`, row 0: its `expr` fails": {"id": 0},
                "Column `at`, row 0: it is not a valid timestamp": {"at": "1704150000123"},
            }.items()
        },
    }
    answers = dict(zip(cases, c_api.predict(exported[0], *cases.values()), strict=True))
    assert {words: answer for words, answer in answers.items() if words not in answer} == {}


def test_batches_without_rows_or_words(release, tmp_path):
    import keras
    import tensorflow as tf

    parts = keras.Input((None,), dtype="int64", name="parts")
    state = keras.layers.LSTM(2)(keras.layers.Embedding(release.features["parts"].vocabulary_size, 2)(parts))
    model = keras.Model({"parts": parts}, {"text": {"state": state}})
    with pytest.raises(UsageError, match=r"does not take a dict of parts\. .* pass the `lists`"):
        release.export(model, tmp_path)
    release.export(model, tmp_path, lists="padded")
    [answer] = c_api.predict(tmp_path, {"signature_name": "serving_raw", "instances": [" "]})
    np.testing.assert_allclose(answer["text_state"], model({"parts": np.zeros((1, 1))})["text"]["state"], atol=1e-6)
    serve = tf.saved_model.load(str(tmp_path)).signatures["serving_examples"]
    assert serve(examples=tf.constant([], tf.string))["text_state"].shape == (0, 2)


def test_a_double_refuses_a_tensor_that_has_lost_its_digits(release):
    import tensorflow as tf

    with pytest.raises(UsageError, match="'clock' is a double, and a float32 tensor has lost digits"):
        release.transform({"clock": tf.constant([1700000000.5])}, columns="clock")


def test_text_is_trimmed_only_if_all_of_the_sources_was(copy):
    def letters():
        return plain(open_release(copy.dataset).transform({"city": [" ab "], "id": [100]}, columns="letters"))

    assert letters() == {"letters": [3]}
    copy.declare(source={"kind": "csv", "files": [{"path": "drops/*.csv", "trim": False}]}).run()
    assert letters() == {"letters": [5]}


def test_serve_still_takes_the_derived_values(exported):
    import tensorflow as tf

    raw = {name: tf.constant(values[:1], tf.int64) for name, values in EXPECTED.items() if name != "clock"}
    raw |= {"clock": tf.constant([1700000001.5], tf.float64), "parts": tf.ragged.constant([["izmir"]])}
    loaded = tf.saved_model.load(str(exported[0]))
    assert loaded.serve(raw)["hour"].numpy().tolist() == [8]


def test_an_edit_of_a_column_that_only_an_expression_reads_reaches_serving(copy):
    columns = copy.raw["columns"]
    assert not copy.declare(columns | {"spare": ignored("int", optional=True)}).run()["refit"]
    copy.declare(columns | {"city": ignored("string", map={"Sampa": "São Paulo"})})
    assert [step["reason"] for step in copy.plan()["work"] if step["action"] == "fit"] == ["the spec of city changed"]
    assert copy.run()["refit"]
    assert plain(open_release(copy.dataset).transform({"city": ["Sampa"], "id": [1]}, columns="letters")) == {
        "letters": [109]
    }
    copy.gc()
    assert copy.verify(deep=True)["ok"]


def test_a_deep_check_computes_derived_columns_from_source_columns(copy):
    import pyarrow as pa
    import pyarrow.parquet as pq

    report = copy.verify(deep=True)
    assert (report["ok"], report["notes"]) == (True, [])
    assert set(report["derived"]) == {"hour", "dear", "name", "letters", "count", "parts", "sale"}
    [file] = copy.dataset.glob("staged/*.parquet")
    staged = pq.read_table(file)
    pq.write_table(staged.set_column(staged.column_names.index("city"), "city", pa.array(["x"] * 3)), file)
    assert copy.verify()["ok"]
    [problem] = copy.verify(deep=True)["problems"]
    assert "derive_fn gives other values of name, letters, parts than 2024-01-01 was staged with" in problem


def test_a_deep_check_names_a_float_that_an_older_release_serves_in_32_bits(copy):
    deliver(copy, [ROWS[0] | {"id": 7, "price": 0.10000000001}], "b.csv")
    copy.run()
    manifest = copy.manifest()
    assert (copy.verify(deep=True)["notes"], manifest.pop("precise")) == ([], ["price"])
    (copy.dataset / "releases/000002.json").write_text(json.dumps(manifest))
    report = copy.verify(deep=True)
    [note] = report["notes"]
    assert report["ok"]
    assert note.startswith(
        "dear: 1 of 4 sampled rows get another value from the 32 bits that an export takes of price."
    )
    assert plain(open_release(copy.dataset).transform({"price": [0.10000000001]}, columns="dear")) == {"dear": [1]}


def test_a_lost_derive_fn_is_named_and_repaired(copy):
    shutil.rmtree(copy.dataset / copy.manifest()["transform"]["path"] / "derive_fn")
    assert "derive_fn/saved_model.pb is missing" in "".join(copy.verify()["problems"])
    assert copy.verify(repair=True, deep=True)["ok"]


def test_a_transform_without_its_expressions_stays_until_a_refit(project, monkeypatch):
    """A recipe without a derivation is what the first release fitted."""
    import keras

    project.declare({"at": ignored("timestamp"), "hour": {"type": "int", "expr": 'hour("at")'}})
    project.drop("a.csv", "at", "2024-01-01T05:00")
    with monkeypatch.context() as patch:
        patch.setattr("shardline.publish.plan.refit.derivation_of", lambda spec: None)
        project.run()
    idle = project.declare(retention={"releases": 3}).run()
    assert not idle["published"]
    assert idle["notes"] == [
        "hour: at serving the caller must give the value, since the transform was fitted without the `expr`. "
        "Run once with --refit."
    ]
    old, hour = open_release(project.dataset), keras.Input((), dtype="int64", name="hour")
    with pytest.raises(UsageError, match="until a run with --refit"):
        old.transform({"at": ["2024-01-01T07:00"]})
    old.export(keras.Model({"hour": hour}, keras.layers.Identity(name="same")(hour)), project.folder / "model")
    [answer] = c_api.predict(project.folder / "model", {"signature_name": "serving_raw", "instances": [7]})
    assert answer["same"].tolist() == [7]

    assert project.run(refit=True)["version"] == 2
    assert plain(open_release(project.dataset).transform({"at": ["2024-01-01T07:00"]})) == {"hour": [7]}
    assert not project.run(refit=True)["published"]
