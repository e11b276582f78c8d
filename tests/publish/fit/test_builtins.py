"""Each built-in transform against NumPy or TFT's own analyzers. One release serves most tests."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from shardline.formats.values import NULL_INT
from tests.helpers.project import Project

pytestmark = pytest.mark.heavy

COUNT = 400
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(50, 20, COUNT).astype(np.float32)
WORDS = RANDOM.choice(list("aaaabbbccd"), COUNT).tolist()
ODD = ["two\nlines", "a\tb", "日本語", "é", "a b", "\r"]


def padded(*values, rest=None):
    return [*values, *[rest] * (COUNT - len(values))]


def vocabulary(kind="string", **keys):
    return {"type": kind, "transform": "vocabulary", **keys}


COLUMNS = {
    "id": ("int", range(COUNT)),
    **{name: ({"type": "float", "transform": name}, X.tolist()) for name in ("zscore", "minmax")},
    "log": ({"type": "float", "transform": "log"}, (X - 50).tolist()),
    "bucketize": ({"type": "float", "transform": "bucketize", "buckets": 4}, X.tolist()),
    "hash": ({"type": "string", "transform": "hash", "buckets": 7}, [None, *WORDS[1:]]),
    "gaps": ({"type": "int", "transform": "zscore"}, padded(None, 1, 2, 3)),
    "filled": ({"type": "int", "transform": "zscore", "fill": 3}, padded(None, 1, 2, 3)),
    "constant": ({"type": "float", "transform": "zscore"}, [0.1] * COUNT),
    **{f"void {name}": ({"type": "float", "transform": name}, padded()) for name in ("zscore", "minmax", "log")},
    "void_zscore": (vocabulary(), padded()),
    "odd/é": (vocabulary(), padded(*ODD)),
    "big": ("int", [2**53 + 1, -(2**63) + 1, *range(COUNT - 2)]),
    "kept": ("float", padded(1.5)),
    "text": ("string", padded("naïve")),
    "flag": ({"type": "bool", "fill": True}, padded("false")),
    "day": ({"type": "date", "fill": "1970-01-03"}, padded("1969-12-31")),
    "moment": ("timestamp", padded("1969-12-31T23:59:59.5Z", rest="2024-01-01T00:00:00+01:00")),
    "rare": (vocabulary(min_count=3, oov_buckets=2), padded("x", "y", "y", "z", "z", "z")),
    "capped": (vocabulary(top_k=3, tokens=["q"]), WORDS),
    "mapped": (vocabulary(map={"UAL": "UA"}, fill="?"), padded("UAL", "UA")),
    "from": (vocabulary(vocabulary="port"), padded("JFK", "LAX", "LAX")),
    "to": (vocabulary("list[string]", vocabulary="port", max_length=2), padded(["SFO", "JFK", "cut"], [], [None])),
    "codes": (vocabulary("list[int]"), padded([-5, 7, 7])),
    "grid": ({"type": "list[float]", "shape": [2, 2], "transform": "minmax"}, padded([[0, 1], [2, 5]])),
    "series": ("list[int]", padded([1, 300], [])),
    "label": (vocabulary(role="label"), padded("no", rest="yes")),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Built in one folder, and then moved."""
    project = Project(tmp_path_factory.mktemp("first") / "project")
    project.declare(
        {name: column for name, (column, _) in COLUMNS.items()}, source={"kind": "csv", "path": "drops", "trim": False}
    )
    rows = zip(*(values for _, values in COLUMNS.values()), strict=True)
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *([json.dumps(v) if isinstance(v, list) else v for v in row] for row in rows)])
    project.drop("a.csv", text.getvalue().encode())
    assert project.run()["rows"]["written"] == COUNT
    moved = Project(shutil.move(project.folder, tmp_path_factory.mktemp("second")))
    rows = moved.records(by="id")
    moved.values = {name: [row[name] for row in rows] for name in COLUMNS}
    return moved


def flat(built, name, count=None):
    return [value for row in built.values[name][:count] for value in row]


def test_scaling_agrees_with_tft(built, tmp_path):
    import tensorflow as tf
    import tensorflow_transform as tft

    from tests.helpers.oracle import analyze

    def preprocessing_fn(raw):
        return {
            "zscore": tft.scale_to_z_score(raw["x"]),
            "minmax": tft.scale_to_0_1(raw["x"]),
            "bucketize": tft.bucketize(raw["x"], 4, epsilon=1e-4) + 1,
            "hash": tft.hash_strings(raw["w"], 7) + 1,
        }

    oracle = analyze({"x": X, "w": np.array(WORDS, object)}, preprocessing_fn, tmp_path)
    for name, expected in oracle.transform_raw_features({"x": tf.constant(X), "w": tf.constant(WORDS)}).items():
        np.testing.assert_allclose(flat(built, name)[1:], expected[1:], atol=1e-5, err_msg=name)
    assert built.values["hash"][0] == [0]
    np.testing.assert_allclose(flat(built, "log"), np.sign(X - 50) * np.log1p(np.abs(X - 50)), atol=1e-6)


def test_statistics_come_from_present_values(built):
    unit = 1 / np.std([1, 2, 3])
    assert flat(built, "gaps", 4) == pytest.approx([0, -unit, 0, unit])
    assert flat(built, "filled", 4) == pytest.approx([unit, -unit, 0, unit])


@pytest.mark.parametrize("name", ["constant", "void zscore", "void minmax", "void log", "void_zscore"])
def test_constant_and_empty_columns_give_zeros(built, name):
    assert set(flat(built, name)) == {0}


def test_kept_values(built):
    assert flat(built, "big", 2) == [2**53 + 1, -(2**63) + 1]
    assert flat(built, "kept", 2) == [1.5, 1.5]
    assert flat(built, "text", 2) == ["naïve".encode(), b""]
    assert (flat(built, "flag", 2), flat(built, "day", 2)) == ([0, 1], [-86400, 172800])
    assert flat(built, "moment", 2) == [-1, 1704063600]


def test_vocabularies(built):
    from shardline.reader import open_release

    release = open_release(built.dataset)
    tokens = {
        name: release.vocabulary(name) for name in ("odd/é", "rare", "capped", "mapped", "from", "codes", "label")
    }
    assert [tokens["odd/é"][number] for number in flat(built, "odd/é", 6)] == ODD
    assert tokens["rare"] == [None, None, None, "z"]
    assert set(flat(built, "rare", 3)) <= {1, 2}
    assert tokens["capped"] == [None, None, "q", "a", "b"]
    assert flat(built, "capped") == [{"a": 3, "b": 4}.get(word, 1) for word in WORDS]
    assert (tokens["mapped"], flat(built, "mapped", 3)) == ([None, None, "?", "UA"], [3, 3, 2])
    assert tokens["from"] == release.vocabulary("to") == [None, None, "LAX", "JFK", "SFO"]
    assert (tokens["codes"], tokens["label"]) == ([None, None, 7, -5], ["yes", "no"])
    features = built.manifest()["features"]
    assert features["to"] == {"dtype": "int64", "shape": [None], "role": "feature", "vocabulary_size": 5}
    assert features["label"] == {"dtype": "int64", "shape": [], "role": "label", "vocabulary_size": 2}


def test_lists(built):
    assert built.values["to"][:4] == [[4, 3], [], [0], []]
    assert built.values["codes"][:2] == [[3, 2, 2], []]
    assert built.values["series"][:3] == [[1, 300], [], []]
    np.testing.assert_allclose(built.values["grid"][:2], [[0, 0.2, 0.4, 1], [0.4] * 4], atol=1e-6)


def test_the_moved_graph_serves_raw_values_without_the_label(built):
    import tensorflow as tf
    import tensorflow_transform as tft

    output = tft.TFTransformOutput(str(built.dataset / built.manifest()["transform"]["path"]))
    served = output.transform_raw_features(
        {
            "gaps": tf.constant([NULL_INT, 1], tf.int64),
            "mapped": tf.constant(["UAL", "UA"]),
            "odd/é": tf.constant(["e\u0301", "never seen"]),
            "to": tf.ragged.constant([["SFO", "JFK", "cut"], []]),
        }
    )
    assert served["gaps"].numpy().tolist() == flat(built, "gaps", 2)
    assert served["mapped"].numpy().tolist() == flat(built, "mapped", 2)
    assert served["odd/é"].numpy().tolist() == [built.values["odd/é"][3][0], 1]
    assert served["to"].to_list() == built.values["to"][:2]
    assert "label" not in served


@pytest.mark.system
def test_two_hundred_vocabularies(project):
    project.declare({"id": "int"} | {f"c{n}": vocabulary() for n in range(200)})
    rows = (",".join([str(row), *(f"t{n}-{min(row, 1)}" for n in range(200))]) for row in range(100))
    project.drop("a.csv", ",".join(project.raw["columns"]), *rows)
    project.run()
    assert [{ids[0] for name, ids in row.items() if name != "id"} for row in project.records(by="id")[:2]] == [{3}, {2}]


@pytest.mark.system
def test_a_million_tokens_build_refit_and_load(project):
    from shardline.reader import open_release

    project.declare({"w": vocabulary()}).drop("a.csv", "w", *(f"t{number}" for number in range(1_000_000)))
    project.run()
    project.drop("b.csv", "w", *(f"u{number}" for number in range(20_000)))
    assert project.run()["refit"]
    first, second = (open_release(f"{project.dataset}@{version}") for version in (1, 2))
    assert second.vocabulary("w")[:1_000_002] == first.vocabulary("w")
    ids = np.concatenate([batch["w"] for batch in second.dataset("train", batch_size=65_536, shuffle=False)])
    np.testing.assert_array_equal(np.sort(ids), np.arange(2, 1_020_002))


def test_columns_of_one_kind_get_together_what_each_gets_alone(tmp_path, monkeypatch):
    kinds = {
        "z": {"type": "float", "transform": "zscore"},
        "m": {"type": "int", "transform": "minmax"},
        "l": {"type": "float", "transform": "log"},
        "k": {"type": "float"},
        "h": {"type": "string", "transform": "hash", "buckets": 5},
        "v": vocabulary(min_count=2),
    }
    columns = {f"{letter}{n}": keys for letter, keys in kinds.items() for n in range(3)}
    random = np.random.default_rng(1)
    cells = [
        [str(value) if value else "" for value in random.integers(0, 3 + 7 * at, 50)] for at in range(len(columns))
    ]
    lines = [",".join(["id", *columns]), *map(",".join, zip(map(str, range(50)), *cells, strict=True))]
    found = {}
    for fewest in (2, 100):
        monkeypatch.setattr("shardline.publish.fit.builtins._FEWEST_TOGETHER", fewest)
        project = Project(tmp_path / str(fewest)).declare({"id": "int"} | columns)
        project.drop("a.csv", *lines)
        project.run()
        [graph] = project.dataset.glob("transforms/*/transform_fn/saved_model.pb")
        found[fewest] = b"SplitV" in graph.read_bytes(), {name: project.column(name, by="id") for name in columns}
    assert (found[2][0], found[100][0]) == (True, False)
    assert found[2][1] == found[100][1]
