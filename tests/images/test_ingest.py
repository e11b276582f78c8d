"""From image files to staged rows."""

import json
import os
import shutil

import numpy as np
import pytest
import yaml

from shardline import api
from shardline.errors import UsageError
from shardline.spec import load_spec
from tests.helpers.drawing import FOLDER, LABELLED, drawn, encoded, save, write_coco
from tests.helpers.project import expectation

pytestmark = pytest.mark.heavy


@pytest.fixture
def photos(project):
    for number in range(6):
        save(
            project.folder / f"photos/{('TRAIN', 'val', 'Test')[number % 3]}/{('cat', 'dog')[number % 2]}/{number}.jpg",
            number,
        )
    return project.declare(LABELLED, source=FOLDER, max_quarantined=0.5)


def loaded(report):
    return sum(int(note.split()[1]) for note in report["notes"] if note.startswith("Loaded"))


def test_a_folder_gives_splits_and_labels_and_skips_other_files(photos):
    for name in (".DS_Store", "TRAIN/cat/notes.txt", "TRAIN/cat/._0.jpg"):
        save(photos.folder / "photos" / name, b"no image")
    save(photos.folder / "photos/TRAIN/cat/_DSC1.JPG", encoded(drawn(size=(20, 10)), "PNG"))
    save(photos.folder / "photos/TRAIN/cafe\u0301/e\u0301 [1].jpg", 7)
    (photos.folder / "photos/TRAIN/cat/up").symlink_to("..")
    report = photos.ingest()
    assert "Skipped 3 files" in report["notes"][0]
    assert photos.staged("image", "split", "label", "image_height", "image_width") == [
        ("TRAIN/cafe\u0301/e\u0301 [1].jpg", "train", "caf\u00e9", 32, 48),
        ("TRAIN/cat/0.jpg", "train", "cat", 32, 48),
        ("TRAIN/cat/_DSC1.JPG", "train", "cat", 10, 20),
        ("TRAIN/dog/3.jpg", "train", "dog", 32, 48),
        ("Test/cat/2.jpg", "test", "cat", 32, 48),
        ("Test/dog/5.jpg", "test", "dog", 32, 48),
        ("val/cat/4.jpg", "validation", "cat", 32, 48),
        ("val/dog/1.jpg", "validation", "dog", 32, 48),
    ]


def test_another_layout_is_refused_by_naming_the_expected_one(project):
    save(project.folder / "photos/cat/a.jpg", 1)
    report = project.declare(LABELLED, source=FOLDER).run()
    assert (report["published"], report["version"]) == (False, None)
    assert "must lie as {split}/{label}/*, but lie as cat/a.jpg" in report["problems"][0]
    assert project.declare(source=FOLDER | {"pattern": "{label}/*"}).ingest()["problems"] == []
    assert project.staged("label", "split") == [("cat", "train")]
    with pytest.raises(UsageError, match="there is no image in"):
        project.declare(source=FOLDER | {"path": "fotos"}).ingest()


def test_a_pattern_with_words_picks_images_and_reads_names(project):
    for name in ("cat.1.jpg", "dog.22.JPG", "thumbs/cat.1.jpg"):
        save(project.folder / "photos" / name, 1)
    report = project.declare(LABELLED | {"id": "int"}, source=FOLDER | {"pattern": "{label}.{id}.jpg"}).ingest()
    assert project.staged("label", "id") == [("cat", 1), ("dog", 22)]
    assert "Skipped 1 image outside `pattern`" in report["notes"][0]


def test_bad_and_stray_images_are_quarantined_with_path_and_reason(photos):
    whole = encoded(drawn(size=(300, 200)))
    half = save(photos.folder / "photos/TRAIN/cat/half.jpg", whole[: len(whole) // 2])
    save(photos.folder / "photos/cat/a.jpg", 1)
    save(photos.folder / "photos/extra/cat/a.jpg", 1)
    assert photos.ingest()["ingest"]["rows"] == {
        "read": 9,
        "written": 6,
        "quarantined": 3,
        "filtered": 0,
        "duplicate": 0,
    }
    assert [row[2:] for row in photos.quarantined()] == [
        ("image: the file is truncated or damaged", "photos/TRAIN/cat/half.jpg"),
        ("the path does not fit the pattern {split}/{label}/*", "photos/cat/a.jpg"),
        ("the {split} of the pattern {split}/{label}/* is not train, validation or test", "photos/extra/cat/a.jpg"),
    ]
    save(half, whole)
    assert photos.ingest()["ingest"]["rows"]["written"] == 7


def test_only_new_and_changed_images_are_loaded(photos, monkeypatch):
    monkeypatch.setattr("shardline.images.loading._CHUNK_IMAGES", 2)
    assert loaded(photos.ingest()) == 6
    packs = set(os.listdir(photos.dataset / "packs"))
    assert (len(packs), photos.ingest()["ingest"]["staged"]) == (3, [])
    save(photos.folder / "photos/TRAIN/cat/0.jpg", encoded(drawn(size=(9, 9))))
    assert photos.plan()["work"][0]["reason"] == "its images have been touched"
    assert loaded(photos.ingest()) == 1
    assert len(set(os.listdir(photos.dataset / "packs")) - packs) == 1
    (photos.folder / "photos/val/dog/1.jpg").rename(photos.folder / "photos/val/cat/1.jpg")
    (photos.folder / "photos/Test/dog/5.jpg").unlink()
    assert loaded(photos.ingest()) == 1
    assert photos.staged("label", "image_width") == [("cat", 9), *[("cat", 48)] * 3, ("dog", 48)]
    assert loaded(photos.declare(LABELLED | {"image": {"type": "image", "max_side": 24}}).ingest()) == 5
    assert photos.staged("image_width") == [9, 24, 24, 24, 24]
    shutil.rmtree(photos.folder / "photos")
    (photos.root / "catalog.sqlite").unlink()
    api.recover("data", photos.location)
    assert (photos.ingest()["ingest"]["staged"], len(photos.staged())) == ([], 5)


def test_a_table_names_images_and_can_use_their_measures(project):
    for name, size in {
        "photos/a": (40, 10),
        "photos/copy": (40, 10),
        "drops/photos/b": (10, 20),
        "photos/tiny": (2, 2),
    }.items():
        save(project.folder / f"{name}.png", encoded(drawn(size=size), "PNG"))
    project.drop(
        "1.csv",
        "id,day",
        *(f"{cell},2024-01-01" for cell in ("a", "copy", "tiny", "lost", "", "x" * 300)),
        "b,2024-01-02",
    )
    columns = {
        "photo": {"type": "image", "from": "id", "path": "photos/{}.png"},
        "day": "date",
        "wide": {"type": "bool", "expr": "photo_width > photo_height"},
        "at": {"type": "date", "expr": "day"},
    }
    project.declare(
        columns,
        partition={"column": "at"},
        key="photo_sha256",
        where="photo is null or photo_width > 2",
        max_quarantined=0.9,
    )
    project.expect(expectation("column_values_to_be_between", column="photo_height", max_value=20))
    assert project.ingest()["ingest"]["rows"] == {
        "read": 7,
        "written": 2,
        "quarantined": 3,
        "filtered": 1,
        "duplicate": 1,
    }
    assert project.staged("photo", "wide") == [("b", False), ("copy", True)]
    assert project.quarantined()[0] == ("drops/1.csv", 5, "photo: the file is missing", "photos/lost.png")
    (project.folder / "drops/photos/b.png").unlink()
    save(project.folder / "photos/lost.png", 3)
    assert "photo_height" in project.ingest()["problems"][0]
    assert project.staged("photo") == ["b", "copy"]


def test_a_forgotten_table_loses_its_images_to_gc_and_can_come_again(project):
    save(project.folder / "a.jpg", 1)
    project.drop("1.csv", "image", "a.jpg")
    project.declare({"image": "image"}).ingest()
    project.forget("1.csv")
    project.gc()
    assert not list(project.dataset.glob("packs/*"))
    project.drop("1.csv", "image", "a.jpg", "a.jpg")
    assert (loaded(project.ingest()), project.staged("image")) == (1, ["a.jpg", "a.jpg"])


def test_an_address_on_the_web_is_never_fetched(project):
    project.drop("1.csv", "image", "http://127.0.0.1:1/a.jpg")
    assert "only folders, gs:// and s3://" in project.declare({"image": "image"}).ingest()["problems"][0]


@pytest.mark.parametrize(
    ("columns", "source", "message"),
    [
        ({"x": {"type": "int", "max_side": 5}}, FOLDER, "is for images"),
        ({"x": {"type": "image", "on_null": "fill"}}, FOLDER, "nothing can stand in"),
        ({"x": {"type": "image", "path": "photos"}}, FOLDER, "where the cell goes"),
        ({"x": "image", "x_width": "float"}, FOLDER, "the width of 'x'"),
        ({"x": "image"}, FOLDER | {"pattern": "{a}/{a}"}, "come once"),
        ({"boxes": "list[float]"}, {"kind": "coco", "path": "a.json"}, "need their one image"),
        ({"image": "image", "boxes": "list[int]"}, {"kind": "coco", "path": "a.json"}, "have type list"),
    ],
)
def test_a_wrong_spec_is_explained(project, columns, source, message):
    with pytest.raises(UsageError, match=message):
        load_spec(project.declare(columns, source=source).spec)


COCO = {"image": "image", "boxes": "list[float]", "categories": "list[string]", "crowd": "list[int]"}


def test_coco_keeps_empty_images_and_quarantines_bad_objects(project):
    images = {name: {"width": 96, "height": 64} for name in ("two.jpg", "none.jpg", "bad.jpg", "odd.jpg")}
    for name in images:
        save(project.folder / "pictures" / name, 1)
    objects = [("two.jpg", 7, [24, 16, 48, 32], 0), ("bad.jpg", 1, [1, 2], 0), ("two.jpg", 1, [72, 0, 99, 16], 1)]
    write_coco(project.folder / "a.json", images, [*objects, ("odd.jpg", 3, [1, 1, 1, 1], 0)])
    source = {"kind": "coco", "files": [{"path": "a.json", "images": "pictures", "split": "test"}]}
    project.declare(COCO, source=source, max_quarantined=0.5).ingest()
    assert project.staged("image", "split", "boxes", "categories", "crowd") == [
        ("none.jpg", "test", [], [], []),
        ("two.jpg", "test", [0.25, 0.25, 0.75, 0.75, 0, 0.75, 0.25, 1], ["blue", "red"], [0, 1]),
    ]
    assert [(row[2].split(":")[0], row[3]) for row in project.quarantined()] == [
        ("boxes", "bad.jpg"),
        ("categories", "odd.jpg"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "not valid JSON"),
        ("[]", "not an object with `images`"),
        ('{"images": [{"id": 1}]}', "images[0].file_name: field required"),
        ('{"images": [], "annotations": [{"image_id": 4}]}', "annotations[0] is of image 4"),
        (json.dumps({"images": [{"id": 1, "file_name": name} for name in "ab"]}), "have the id 1"),
    ],
)
def test_a_file_that_is_not_coco_is_refused(project, text, message):
    project.drop("a.json", text)
    assert message in project.declare(COCO, source={"kind": "coco", "path": "drops"}).ingest()["problems"][0]


def test_boxes_go_by_the_real_size_where_the_stated_one_is_swapped(project):
    sizes = {"swapped.jpg": {"width": 32, "height": 48}, "scaled.jpg": {"width": 96, "height": 64}}
    for name in sizes:
        save(project.folder / name, 1)
    objects = [("swapped.jpg", 1, [36, 8, 12, 8], 0), ("scaled.jpg", 1, [72, 16, 24, 16], 0)]
    write_coco(project.folder / "a.json", sizes, objects)
    project.declare(COCO, source={"kind": "coco", "path": "a.json"}).ingest()
    assert project.staged("boxes") == [[0.25, 0.75, 0.5, 1]] * 2


def test_images_whose_boxes_cannot_be_on_them_are_quarantined(project):
    faults = {
        "outside.jpg": ([50, 8, 10, 8], "lies outside the image"),
        "flat.jpg": ([4, 8, 10, 0], "no width or no height"),
        "shares.jpg": ([0.2, 0.2, 0.5, 0.5], "from 0 to 1"),
        "turned.jpg": ([4, 20, 10, 25], "are swapped"),
    }
    images = {name: {} for name in [*faults, "tiny.jpg"]} | {"turned.jpg": {"width": 32, "height": 48}}
    for name in images:
        save(project.folder / name, 1)
    objects = [(name, 1, box, 0) for name, (box, _) in faults.items()]
    objects += [("tiny.jpg", 1, [0, 0, 1, 1], 0), ("tiny.jpg", 1, [2, 2, 9, 9], 0), ("outside.jpg", 1, [2, 2, 9, 9], 0)]
    write_coco(project.folder / "a.json", images, objects)
    report = project.declare(COCO, source={"kind": "coco", "path": "a.json"}, max_quarantined=0.9).ingest()
    assert project.staged("image") == ["tiny.jpg"]
    reasons = {value: reason for _, _, reason, value in project.quarantined()}
    for name, (_, words) in faults.items():
        assert words in reasons[name]
        assert f"1 row quarantined: {reasons[name]}" in report["notes"]


def test_boxes_drawn_on_the_upright_image_are_not_turned_again(project):
    save(project.folder / "a.jpg", encoded(drawn(), orientation=6))
    write_coco(project.folder / "a.json", {"a.jpg": {"width": 32, "height": 48}}, [("a.jpg", 1, [0, 12, 8, 12], 0)])
    project.declare(COCO, source={"kind": "coco", "path": "a.json"}).ingest()
    np.testing.assert_allclose(project.staged("boxes"), [[0.25, 0, 0.5, 0.25]])


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["train/cat/a.jpg", "val/dog/b.png", ".DS_Store"], "{split}/{label}/*"),
        (["cat/a.jpg", "dog/b.jpg", "dog/more/c.jpg", "labels.txt"], "{label}/**/*"),
        (["a.jpg"], "*"),
    ],
)
def test_init_drafts_a_spec_that_reads_every_image(project, names, pattern, monkeypatch):
    monkeypatch.chdir(project.folder)
    for number, name in enumerate(names):
        save(project.folder / "photos" / name, number)
    rows = api.init("photos", output=project.spec).as_json()["rows"]
    assert yaml.safe_load(project.spec.read_text())["source"]["pattern"] == pattern
    assert project.ingest()["ingest"]["rows"]["written"] == rows == sum(name.endswith("g") for name in names)


def test_gc_frees_the_images_of_a_column_that_left_the_spec(project):
    save(project.folder / "a.jpg", 1)
    project.declare({"id": "int", "photo": "image"}).drop("a.csv", "id,photo", "1,a.jpg")
    project.ingest()
    assert len(list(project.dataset.glob("packs/*"))) == 1
    project.declare({"id": "int"}).ingest()
    project.gc()
    assert (project.staged("id"), [*project.dataset.glob("packs/*"), *project.dataset.glob("images/*")]) == ([1], [])
