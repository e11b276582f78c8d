"""With no option set, a model is served what it was trained on, and is trained on no ruined value."""

import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from shardline import api
from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers import c_api
from tests.helpers.drawing import distance, drawn, encoded, save, upright
from tests.helpers.echo import export_echo
from tests.helpers.project import DAILY, Project

pytestmark = pytest.mark.heavy

COLUMNS = {
    "id": "int",
    "heat": {"type": "float", "transform": "zscore"},
    "a": {"type": "float", "role": "ignore"},
    "b": {"type": "float", "role": "ignore"},
    "gap": {"type": "float", "expr": "b - a"},
    "plain": "float",
    "pair": {"type": "list[double]", "shape": [2]},
    "masked": {"type": "float", "from": "plain", "fill": math.nan},
    "tags": {"type": "list[string]", "transform": "vocabulary"},
}


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("numbers"))
    project.declare(COLUMNS, source=project.raw["source"] | {"null_values": [-999]}).drop(
        "a.csv",
        "id,heat,a,b,plain,pair,tags",
        '1,10,1700000000,1700000030,1,"[1,null]","[""x"",""y""]"',
        '2,-999,5,6,,"[3,8]","[""y""]"',
        "3,-999.0,5,7,4,,[]",
        '4,20,5,8,7,"[4,4]","[""x""]"',
    )
    project.run()
    export_echo(open_release(project.dataset), project.folder / "model", ["heat", "gap", "plain", "tags"])
    return project


def test_a_marker_is_null_and_an_expression_gets_all_digits_at_serving_too(numbers):
    assert (numbers.column("heat"), numbers.column("gap")) == ([-1, 0, 0, 1], [30, 1, 2, 3])
    row = {"heat": -999.0, "a": 1700000000.0, "b": 1700000030.0, "plain": math.nan, "tags": ["x"]}
    requests = [
        {"signature_name": "serving_raw", "instances": [row]},
        c_api.examples_request([row | {"a": "1700000000", "b": "1700000030"}]),
    ]
    release, columns = open_release(numbers.dataset), ["heat", "gap", "plain"]
    served = [release.transform(given, columns=columns) for given in ([row], pd.DataFrame([row]))]
    for found in [*served, *c_api.predict(numbers.folder / "model", *requests)]:
        assert [float(found[name][0]) for name in columns] == [0, 30, 4]


def test_a_null_float_is_the_training_mean_unless_nan_is_asked_for(numbers):
    assert numbers.column("plain") == [1, 4, 4, 7]
    assert [row["pair"] for row in numbers.records(by="id")] == [[1, 4], [3, 8], [4, 4], [4, 4]]
    np.testing.assert_equal(numbers.column("masked"), [1, np.nan, 4, 7])


def test_batching_as_the_guide_sets_it_up_moves_no_prediction(numbers):
    """The server joins the requests' tensors along their first axis. It would pad a list with its first element."""
    rows = [{"heat": 1.0, "a": 1.0, "b": 2.0, "plain": 1.0, "tags": tags} for tags in (["x"], ["y", "x", "y"])]

    def raw(rows, length, filler=""):
        padded = [row | {"tags": (row["tags"] + [filler] * length)[:length]} for row in rows]
        return {"signature_name": "serving_raw", "instances": padded}

    requests = [raw(rows[:1], 1), raw(rows, 8), c_api.examples_request(rows), raw(rows, 3, filler="x")]
    answers = c_api.predict(numbers.folder / "model", *requests)
    alone, fixed, examples, padded_by_the_server = (np.trim_zeros(one["tags"][0]).tolist() for one in answers)
    assert alone == fixed == examples != padded_by_the_server


def test_drift_moves_no_value_and_all_say_so_when_a_refit_does(project):
    def night(day, values):
        project.drop(f"{day}.csv", "at,x", *(f"2024-01-0{day},{value}" for value in values))

    def served(version):
        return float(open_release(f"{project.dataset}@{version}").transform({"x": [55]})["x"][0])

    project.declare(
        {"at": {"type": "date", "role": "ignore"}, "x": {"type": "float", "transform": "zscore"}}, partition=DAILY
    )
    night(1, range(100))
    project.run()
    night(2, range(40, 140))
    report = project.run()
    assert (report["refit"], served(2)) == (False, served(1))
    assert any(note.startswith("Drift: x (its mean moved from 49.5 to 69.5") for note in report["notes"])
    assert open_release(project.dataset).steps("train", 1, since=1) == 100

    assert project.plan(refit=True)["model"]["meanings_change"]
    assert project.run(refit=True)["notes"] == ["Refitted because a refit was asked for."]
    assert served(3) < 0 < served(2)
    assert api.diff("data@2", "data@3", project.location).as_json()["model"]["can_read"].startswith("no")
    with pytest.raises(UsageError, match=r"x \(the scale or the buckets are fitted anew\)"):
        open_release(project.dataset).batches("train", 1, since=1)


def with_function(project, line):
    (project.folder / "own.py").write_text(
        "import tensorflow as tf, tensorflow_transform as tft\n"
        f"def preprocessing_fn(inputs): return {{'own': {line}}}\n"
    )
    project.declare({"id": "int", "year": {"type": "int", "role": "ignore"}}, preprocess="own.py")
    project.drop("a.csv", "id,year", "1,2000", "2,", "3,2010")
    return project


def test_a_null_int_ruins_no_scale_of_a_users_function(project):
    with_function(project, "tft.scale_to_0_1(inputs['year'])").run()
    assert project.column("own") == [0, 0.5, 1]


@pytest.mark.parametrize(
    "line",
    [
        "tf.ensure_shape(tf.numpy_function(abs, [inputs['year']], tf.int64), [None])",
        "tf.map_fn(lambda year: tf.reshape(tf.py_function(abs, [year], tf.int64), []), inputs['year'])",
    ],
)
def test_a_function_that_calls_python_is_refused_at_the_fit(project, line):
    with pytest.raises(UsageError, match=r"calls Python through .* could not be served"):
        with_function(project, line).run()
    assert not list(project.dataset.glob("releases/*"))


@pytest.mark.parametrize("kind", ["float", "double"])
def test_times_that_collapse_in_32_bits_are_blocked_with_the_cure(project, kind):
    project.declare({"id": "int", "t": kind}).drop("a.csv", "id,t", *(f"{n},{1700000000 + n}" for n in range(50)))
    report = project.run()
    assert report["version"] is None
    assert "t: its values differ by too little" in (reason := project.states()["all"].attempt.reason)
    assert "`type: double` with a `transform`" in reason
    project.declare({"id": "int", "t": {"type": "double", "transform": "zscore"}}).run()
    assert len(set(project.column("t"))) == 50
    assert not project.declare({"id": "int", "t": kind}).run()["published"]


def test_digits_that_do_not_matter_are_accepted_once(project):
    def night(day):
        project.drop(f"{day}.csv", "at,x", *(f"2024-01-0{day},1.00000000{n}" for n in range(9)))

    project.declare({"at": {"type": "date", "role": "ignore"}, "x": "float"}, partition=DAILY)
    night(1)
    assert list(project.run()["partitions"]["blocked"]) == ["2024-01-01"]
    assert project.run(accept=["all"])["published"]
    night(2)
    assert project.run()["rows"]["written"] == 18


def test_a_history_loses_its_oldest_items_unless_it_says_otherwise(project):
    def history(**keys):
        return {"type": "list[int]", "lookup": "seen", "from": "id", **keys}

    columns = {"id": "int", "at": {"type": "date", "role": "ignore"}, "all": history()}
    columns |= {"three": history(max_length=3), "first": history(max_length=3, cut="end")}
    columns["five"] = history(max_length=5)
    seen = {"source": "self", "as_of": {"column": "at", "within": "30d", "last": 5}}
    project.declare(columns, lookups={"seen": seen}, partition={"column": "at", "grain": "month"})
    project.drop("a.csv", "id,at", *(f"{n},2024-01-0{n}" for n in range(1, 8)))
    project.run()
    last, release = project.records(by="id")[-1], open_release(project.dataset)
    assert (last["all"], last["three"], last["first"]) == ([2, 3, 4, 5, 6], [4, 5, 6], [2, 3, 4])
    for batches in (release.batches, release.dataset, lambda *a, **k: release.dataset(*a, native=True, **k)):
        [batch] = batches("train", 9, lists=2)
        row = np.argmax(batch["id"])
        assert [np.asarray(batch[name])[row].tolist() for name in ("all", "first")] == [[5, 6], [2, 3]]
    assert release.transform([last | {"id": 7}], lists=3)["all"].numpy().tolist() == [[4, 5, 6]]
    assert release.transform({"five": [range(7)]}, columns="five")["five"].to_list() == [[2, 3, 4, 5, 6]]
    applied = api.apply_to_table("data", pd.DataFrame({"id": [8], "at": ["2024-01-08"]}), api.Caller(project.location))
    assert applied[0].select(["three", "first"]).to_pylist() == [{"three": [5, 6, 7], "first": [3, 4, 5]}]


def palette_mask(seed=0):
    mask = Image.fromarray(np.random.default_rng(seed).integers(0, 4, (6, 8), np.uint8), "P")
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    return mask


@pytest.mark.parametrize("kind", ["P", "L"])
def test_a_mask_as_a_label_gives_no_colours_unless_they_are_asked_for(project, kind):
    mask = palette_mask() if kind == "P" else Image.fromarray(np.asarray(palette_mask()))
    save(project.folder / "drops/m.png", encoded(mask, "PNG"))
    project.drop("a.csv", "id,mask", "1,m.png")
    project.declare({"id": "int", "mask": "image"}).ingest()
    for keys, rows in (({}, 0), ({"mode": "RGB"}, 1)):
        report = project.declare({"id": "int", "mask": {"type": "image", "role": "label", **keys}}).ingest()
        assert rows or "set `mode: values`" in json.dumps(report)
        assert bool(project.states()["all"].attempt.reason) != bool(rows)


def photos():
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    files = [encoded(drawn(code, (64, 32)), orientation=code) for code in range(1, 9)]
    files += [encoded(drawn(), "PNG", 8), encoded(drawn().convert("L"), orientation=3), encoded(drawn(), xmp=xmp)]
    return [*files, encoded(drawn().convert("RGBA"), "PNG"), encoded(drawn(), "GIF"), encoded(drawn(), "BMP")]


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("album"))
    for number, file in enumerate(photos()):
        save(project.folder / f"drops/{number}.img", file)
        mask = palette_mask(number) if number % 3 else Image.fromarray(np.full((6, 8), 300 + number, np.uint16))
        save(project.folder / f"drops/{number}.png", encoded(mask, "PNG", 6 if number % 2 else None))
    forms = {"photo": {}, "gray": {"mode": "L", "max_side": 20}, "any": {"mode": "keep"}, "clear": {"mode": "RGBA"}}
    columns = {name: {"type": "image", "from": "id", "path": "{}.img", **keys} for name, keys in forms.items()}
    columns["mask"] = {"type": "image", "from": "id", "path": "{}.png", "mode": "values", "max_side": 4}
    project.declare({"id": "int", **columns}).drop("a.csv", "id", *range(len(photos())))
    project.run()
    return project


@pytest.mark.parametrize("name", ["photo", "gray", "any", "clear", "mask"])
def test_a_photo_is_served_upright_and_in_the_form_that_was_stored(album, name):
    suffix, columns = "png" if name == "mask" else "img", [name, f"{name}_height", f"{name}_width"]
    files = [(album.folder / f"drops/{number}.{suffix}").read_bytes() for number in range(len(photos()))]
    served = open_release(album.dataset).transform({name: files, columns[1]: [1] * len(files)}, columns=columns)
    for row, trained in enumerate(album.records(by="id")):
        assert [[int(served[side][row])] for side in columns[1:]] == [trained[side] for side in columns[1:]]
        pixels = [np.asarray(Image.open(io.BytesIO(file))) for file in (served[name][row].numpy(), trained[name][0])]
        assert distance(*pixels) <= {"mask": 0, "gray": 2}.get(name, 0.1)


def test_an_export_with_the_steps_of_training_gives_a_photo_one_answer(album):
    import tensorflow as tf

    from shardline.reader import image

    @tf.function
    def jitter(pixels, seed):
        return tf.image.stateless_random_flip_up_down(tf.image.stateless_random_brightness(pixels, 40, seed), seed)

    release, file = open_release(album.dataset), photos()[5]
    steps = {"photo": [image.decode(random_crop=True), image.resize((64, 32)), image.mirror(), image.apply(jitter)]}
    export_echo(release, album.folder / "model", ["photo", "photo_height"], images=steps)
    request = {"signature_name": "serving_raw", "instances": [file] * 6}
    [answers] = c_api.predict(album.folder / "model", request)
    transformed = release.transform({"photo": [file] * 6}, columns="photo", images=steps)["photo"].numpy()
    assert answers["photo_height"].tolist() == [64] * 6
    assert len({pixels.tobytes() for pixels in [*answers["photo"], *transformed]}) == 1
    assert distance(transformed[0], upright(file)) < 2

    jittered = {"photo": [image.decode(), image.resize((64, 32)), image.apply(jitter)]}
    passes = release.dataset("train[:1]", 1, columns="photo", images=jittered)
    assert distance(*(next(iter(passes))["photo"] for _ in range(2))) > 1
