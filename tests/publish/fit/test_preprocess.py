import textwrap

import pytest

from shardline import api
from shardline.errors import UsageError
from shardline.reader import open_release

pytestmark = pytest.mark.heavy


def own(project, body):
    head = "import tensorflow as tf\nimport tensorflow_transform as tft\n\ndef fn(inputs):\n"
    (project.folder / "own.py").write_text(head + textwrap.indent(textwrap.dedent(body).strip(), "    "))
    ignored = {
        name: {"type": kind, "role": "ignore"}
        for name, kind in (("x", "float"), ("text", "string"), ("part", "string"))
    }
    columns = {"id": "int", "y": {"type": "int", "role": "label"}, "w": {"type": "string", "transform": "vocabulary"}}
    project.declare(columns | ignored, preprocess="own.py:fn", split={"column": "part"})
    project.drop(
        "a.csv",
        "id,y,w,x,text,part",
        "1,0,a,1,b a b,train",
        "2,1,a,3,b,train",
        "3,1,a,,,train",
        "4,1,a,99,c c c c,test",
    )
    return project


def test_analyzers_see_the_training_rows_and_outputs_join_the_builtin_ones(project):
    body = """
        words = tft.compute_and_apply_vocabulary(tf.strings.split(inputs["text"]))
        z = tft.scale_to_z_score(inputs["x"])
        return {"z": z, "words": words, "sparse": words.to_sparse(), "not_y": inputs["y"] < 1}
    """
    own(project, body).run()
    assert project.column("z") == pytest.approx([-(1.5**0.5), 1.5**0.5, 0])
    assert project.column("z", split="test") == pytest.approx([97 * 1.5**0.5])
    assert [(row["words"], row["sparse"], row["w"]) for row in project.records(by="id")] == [
        (ids, ids, [2]) for ids in ([0, 1, 0], [0], [])
    ]
    features = project.manifest()["features"]
    assert (features["words"]["shape"], features["z"]["role"], features["not_y"]["role"]) == (
        [None],
        "feature",
        "label",
    )

    assert not project.run()["published"]
    project.drop("b.csv", "id,y,w,x,text,part", "5,0,a,50,b,train")
    project.ingest()
    assert "moved" not in project.plan()["work"][0]["reason"]
    assert "x: its mean moved" in project.declare(drift={"shift": 0.25}).plan()["work"][0]["reason"]
    (project.folder / "own.py").write_text((project.folder / "own.py").read_text() + "\n")
    assert project.plan()["work"][0]["reason"] == "`preprocess` changed"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {'z': inputs['nope']}", r"own\.py:5: KeyError: 'nope'"),
        ("return {", r"own\.py:5: SyntaxError"),
        ("return [1]", "must return a dict"),
        ("return {'w': inputs['w']}", "'w' is also made by `transform: vocabulary`"),
        ("return {'z': tft.mean(inputs['x'])}", "the output 'z' must be a tensor with a row for each"),
    ],
)
def test_a_faulty_function_is_named(project, body, message):
    with pytest.raises(UsageError, match=message):
        own(project, body).run()


def test_a_double_reaches_the_function_and_its_analyzers_with_all_its_bits(project):
    (project.folder / "own.py").write_text(
        "import tensorflow_transform as tft\n"
        "def preprocessing_fn(inputs):\n"
        "    return {'since': inputs['clock'] - tft.min(inputs['clock']), 'twice': inputs['half'] * 2}\n"
    )
    columns = {
        "id": "int",
        "clock": "double",
        "both": {"type": "list[double]", "transform": "minmax", "expr": "[clock, clock + 1]"},
        "half": {"type": "float", "role": "ignore", "expr": "id / 2"},
    }
    project.declare(columns, preprocess="own.py").drop("a.csv", "id,clock", "1,1700000000.5", "2,1700000001.5")
    project.run()
    assert [(row["since"], row["both"], row["clock"]) for row in project.records(by="id")] == [
        ([0], [0, 0.5], [1.7e9]),
        ([1], [0.5, 1], [1.7e9]),
    ]
    served = open_release(project.dataset).transform({"id": [3], "clock": [1700000003.0]})
    assert (served["since"].numpy().tolist(), served["twice"].numpy().tolist()) == ([2.5], [3])


def test_refit_takes_up_what_the_function_reads_elsewhere(project):
    factor = project.folder / "factor.txt"
    (project.folder / "own.py").write_text(
        f"def preprocessing_fn(raw): return {{'own': raw['id'] * int(open({str(factor)!r}).read())}}\n"
    )
    project.declare({"id": "int"}, preprocess="own.py").drop("a.csv", "id", "3")
    for value in (1, 2):
        factor.write_text(str(value))
        project.run(refit=True)
        assert project.column("own") == [3 * value]
    assert not project.run()["published"]
    assert project.run(refit=True)["shards"] == {"written": 0, "reused": 1}
    for keys in ({"fill": 0}, {}):  # back to the first spec, but not to its graph
        project.declare({"id": {"type": "int", **keys}}).run()
    assert project.column("own") == [6]
    project.drop("b.csv", "id", "90")
    project.run(refit=True)
    changes = api.diff("data@5", "data@6", project.location).as_json()["model"]["changes"]
    assert changes == ["own: the outputs of `preprocess` are fitted anew"]
