"""Which shards a refit leaves alone."""

import json
import random
import shutil
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline import api
from shardline.errors import DataError
from tests.helpers.project import Project
from tests.helpers.users import COLUMNS, Visits

pytestmark = pytest.mark.heavy

CITY = {"type": "string", "expr": "upper(user)", "transform": "vocabulary", "top_k": 2}
MORE = {"city": CITY, "y": {"type": "float", "expr": "nullif(id % 7, 0)", "transform": "log"}}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The users c and d have no id."""
    project = Visits(tmp_path_factory.mktemp("first"), MORE, drift={"shift": 0.5})
    project.night(1, "abab", "ac", "b").night(2, "baba", "a", "d").run()
    return project


@pytest.fixture
def project(first, tmp_path):
    return Visits(shutil.copytree(first.folder, tmp_path / "copy")).declare(**first.raw)


def recipe(project, version=None):
    return json.loads(
        (project.dataset / project.manifest(version)["transform"]["path"] / "transform.json").read_text()
    )["recipe"]


def test_new_tokens_convert_only_the_shards_that_hold_them(project):
    planned = project.night(3, "abc").plan()
    assert [(step["subject"], step["reason"]) for step in planned["work"] if step["action"] == "convert"] == [
        ("2024-01-01", "tokens of user have gained an id"),
        ("2024-01-03", "it is new"),
    ]
    screen = " ".join(project.cli("plan", project.spec).stdout.split())
    assert "reuse validation of 2024-01-02 its values stay" in screen
    result = project.run()
    assert project.written() == {(1, "validation"), (3, "train")}
    assert result["shards"] == planned["shards"] == {"written": 2, "reused": 5}
    assert {shard["path"] for shard in planned["reuse"]} == set(project.paths(1).values()) & set(
        project.paths().values()
    )
    assert recipe(project)["scales"] == recipe(project, 1)["scales"]
    assert project.run()["shards"] == {"written": 0, "reused": 7}


def test_each_release_serves_its_own_ids_in_one_process(project):
    import tensorflow_transform as tft

    project.night(3, "abc").run()
    request = {"user": ["c", "a"], "id": [1, 2], "x": [0, 0]}
    served = [project.release(version).transform(request)["user"].numpy().tolist() for version in (1, 2, 1)]
    assert served == [[1, 3], [4, 3], [1, 3]]
    assert project.release().features["user"]["vocabulary_size"] == 5
    graph = tft.TFTransformOutput(str(project.dataset / project.manifest()["transform"]["path"]))
    raw = {"user": ["c"], "city": ["C"], "id": [1], "x": [0.0], "y": [0.0]}
    import tensorflow as tf

    tensors = {name: tf.constant(values, tf.int64 if name == "id" else None) for name, values in raw.items()}
    assert graph.transform_features_layer()(tensors)["user"].numpy().tolist() == [4]


def test_drift_of_a_number_changes_that_column_alone(project):
    project.declare(drift={"unseen": 0.5, "shift": 0.5}).night(3, "abc", x=(50, 60)).run()
    before, after = recipe(project, 1), recipe(project)
    assert [name for name in after["scales"] if after["scales"][name] != before["scales"][name]] == ["x"]
    assert after["vocabularies"] == before["vocabularies"]
    project.run(refit=True)
    assert recipe(project)["scales"]["y"] != before["scales"]["y"]
    assert project.release().vocabulary("user")[-1] == "c"


def test_an_edit_that_changes_no_value_converts_nothing(project):
    result = project.edit("city", top_k=9).run()
    assert (result["refit"], result["partitions"]["converted"], project.written()) == (True, 0, set())


def test_a_new_mean_for_nulls_converts_the_shards_that_have_some(project):
    project.night(3, "abab").run()
    planned = project.plan(refit=True)
    project.run(refit=True)
    nulls = {(int(name[-2:]), split) for name, split, y in project.staged("partition", "split", "y") if y is None}
    assert (project.written(), planned["shards"]["written"]) == (nulls, len(nulls))
    assert 0 < len(nulls) < 7
    assert project.stored_hashes() == project.converted_hashes()


def test_a_shard_that_is_converted_to_the_same_bytes_keeps_its_path(project):
    files = set(project.dataset.glob("shards/*/*"))
    result = project.edit("user", fill="a").run()
    assert (result["partitions"]["converted"], result["shards"]) == (2, {"written": 0, "reused": 6})
    assert set(project.dataset.glob("shards/*/*")) == files
    project.gc()
    (project.dataset / project.paths()[1, "test"]).write_text("lost")
    assert project.verify(repair=True, deep=True)["repaired"] == [project.paths()[1, "test"]]


def test_grow_leaves_older_shards_until_the_policy_is_given_up(project):
    result = project.declare(refit="grow").night(3, "abc").run()
    assert (project.written(), result["notes"]) == ({(3, "train")}, ["Added ids because user has 1 new token."])
    assert [shard.get("vocabulary_sizes") for shard in project.shards()[:3]] == [{"user": 4}, {"user": 4}, None]
    assert not project.run()["published"]
    assert not project.night(4, "ab").run()["refit"]
    result = project.declare(refit="drift").run()
    assert (project.written(), result["refit"]) == ({(1, "validation")}, False)
    assert project.stored_hashes() == project.converted_hashes()


def test_grow_gives_ids_to_waiting_tokens_without_new_rows(project):
    assert not project.declare(drift={"unseen": 0.5, "shift": 0.5}).night(3, "abc").run()["refit"]
    result = project.declare(refit="grow").run()
    assert (result["published"], result["shards"]["written"]) == (True, 0)
    assert project.release().vocabulary("user")[-1] == "c"


def test_a_night_that_adds_tokens_builds_no_graph(project):
    project.declare(refit="grow").night(3, "abc")
    result = project.cli("run", project.spec, watch=["tensorflow_transform"])
    assert ("1 written, 6 reused" in result.stdout, result.imported) == (True, set())


def test_a_changed_vocabulary_file_renumbers_nothing(project):
    file = project.dataset / project.manifest()["transform"]["path"] / recipe(project)["vocabularies"]["user"]["file"]
    file.write_text('["a","b"]')
    with pytest.raises(DataError, match=r"is damaged\. Run `shardline verify --repair`"):
        project.night(3, "abc").run()
    project.verify(repair=True)
    project.run()
    assert project.release().vocabulary("user")[2:] == ["b", "a", "c"]


def test_new_tokens_leave_the_analyzers_of_preprocess_as_they_are(tmp_path):
    (tmp_path / "own.py").write_text(
        "import tensorflow_transform as tft\n"
        "def preprocessing_fn(raw): return {'own': tft.compute_and_apply_vocabulary(raw['user'])}\n"
    )
    project = Visits(tmp_path, preprocess="own.py", refit="grow")
    project.night(1, "aab").run()
    assert project.night(2, "bbbc").plan()["model"]["changes"] == ["user goes from 4 to 5 ids"]
    project.run()
    assert (project.written(), project.values("own")[2000], project.values("own")[2006]) == ({(2, "train")}, [1], [-1])
    assert project.verify(deep=True)["ok"]


def test_a_narrow_table_answers_as_the_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr("shardline.publish.plan.builder._MANY_TOKENS", 0)
    monkeypatch.setattr("shardline.publish.plan.builder._BYTES_A_TOKEN", 10**6)
    numbered = {"transform": "vocabulary"}
    columns = {
        "text": numbered
        | {
            "type": "string",
            "expr": "if(id % 3 = 0, null, user || ' Été, ' || part)",
            "tokenize": "words",
            "fill": "no text",
        },
        "n": numbered | {"type": "int", "expr": "nullif(id % 5 - 2, 0)", "fill": 77},
        "pair": numbered | {"type": "list[string]", "expr": "[user, part, null]", "vocabulary": "user", "count": False},
    }
    project = Visits(tmp_path, columns).night(1, "abé", "c")
    project.ingest()
    assert all(item.among for item, _ in project.planned().shards.conversions)
    project.run()
    assert project.stored_hashes() == project.converted_hashes()


def test_every_kind_of_token_is_found_in_the_shards_that_hold_it(tmp_path):
    texts = [None, "a", "", " ", "e\u0301", "é", "A", "a\tb", "0", "x y"]
    numbers, draw = [None, 0, -1, 1, 2**63 - 1, 7, 8, 9, 10, 11], random.Random(1)
    kinds = {
        "text": {"type": "string"},
        "uncounted": {"type": "string", "vocabulary": "text", "count": False},
        "texts": {"type": "list[string]", "max_length": 2},
        "words": {"type": "string", "tokenize": "words", "max_length": 2, "cut": "start"},
        "number": {"type": "int"},
        "label": {"type": "string", "role": "label", "oov_buckets": 1, "min_count": 3},
    }
    columns = {name: COLUMNS[name] for name in ("at", "part", "id")}
    columns |= {name: keys | {"transform": "vocabulary"} for name, keys in kinds.items()}
    project = Visits(tmp_path).declare(columns, source={"kind": "parquet", "path": "*.parquet"})
    reused = 0
    for day in range(1, 13):
        rows = [
            {
                "at": date(2024, 1, day),
                "part": part,
                "id": day * 10 + index,
                "text": draw.choice(texts[: day + 1]),
                "uncounted": draw.choice(texts),
                "texts": draw.choices(texts[: day + 1], k=3),
                "words": " ".join(draw.choices(texts[1 : day + 1], k=3)),
                "number": draw.choice(numbers[: day + 1]),
                "label": draw.choice("pqrs"),
            }
            for index, part in enumerate(["train", "train", "validation", "test"])
        ]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{day}.parquet")
        result = project.run()
        assert (result["version"], project.stored_hashes()) == (day, project.converted_hashes())
        reused += result["refit"] * result["shards"]["reused"]
    assert reused > 50


def test_grow_says_once_that_a_vocabulary_is_full(project):
    project.declare(refit="grow").edit("user", top_k=3).run()
    full = "user: the vocabulary has reached `top_k`, so later tokens count as unseen. Raise it for more ids."
    assert [full in project.night(day, "abcd").run()["notes"] for day in (3, 4)] == [True, False]


def test_diff_names_the_partitions_that_caught_up(project):
    project.declare(refit="grow").night(3, "abc").run()
    project.declare(refit="drift").run()
    assert api.diff("data@1", "data@2", project.location).as_json()["partitions"]["rewritten"] == []
    assert "rewritten  2024-01-01: the same rows" in project.cli("diff", "data@2", "data@3").stdout


def test_a_lost_archive_names_its_cure(project):
    next(project.dataset.glob("transforms/*.zip")).unlink()
    with pytest.raises(DataError, match=r"is missing from the store\. .* run once with --refit"):
        project.night(3, "abc").run()
    project.run(refit=True)
    assert project.verify(deep=True)["ok"]


def test_refit_converts_a_lost_shard_again(project):
    (project.dataset / project.paths()[1, "test"]).unlink()
    assert {"action": "convert", "subject": "2024-01-01", "reason": "a shard is lost"} in project.plan(refit=True)[
        "work"
    ]
    assert project.run(refit=True)["partitions"]["converted"] == 1
    assert project.verify(deep=True)["ok"]


def test_a_large_table_of_ids_is_loaded_in_parts(tmp_path, monkeypatch):
    project = Project(tmp_path)
    for name, value in {"_MANY_TOKENS": 0, "_MOST_TOKENS": 0, "_BYTES_A_TABLE": 400}.items():
        monkeypatch.setattr(f"shardline.publish.plan.builder.{name}", value)
    columns = {"id": "int", "day": "date", "word": {"type": "string", "transform": "vocabulary"}}
    words = [f"w{n % 7 + n // 10:02d}" for n in range(40)]
    project.declare(columns, partition={"column": "day"}, anomalies="ignore")
    project.drop("a.csv", "id,day,word", *(f"{n},2024-01-0{1 + n // 10},{word}" for n, word in enumerate(words)))
    project.ingest()
    assert len({tuple(item.among) for item, _ in project.planned().shards.conversions}) > 1
    project.publish()
    ranked = sorted(set(words), key=lambda word: (words.count(word), word), reverse=True)
    assert project.column("word", by="id") == [2 + ranked.index(word) for word in words]
