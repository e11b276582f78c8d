"""Image columns that hold the files themselves."""

import gzip
import hashlib
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardline
from shardline import api
from shardline.buckets import filesystem
from shardline.dataset.dataset import Caller, Location, open_dataset
from shardline.errors import DataError
from shardline.reader import open_release
from shardline.spec import load_spec
from tests.helpers.drawing import FOLDER, LABELLED, drawn, encoded, save
from tests.helpers.project import Project
from tests.helpers.record_files import record_file

pytestmark = pytest.mark.heavy

FILES = [encoded(drawn(number)) for number in range(62)] + [encoded(drawn(), orientation=6), encoded(drawn(), "BMP")]
ROWS = [{"image": file, "label": ("cat", "dog")[number % 2]} for number, file in enumerate(FILES)]


def name_of(file):
    return f"sha256:{hashlib.sha256(file).hexdigest()}"


def of_records(project, rows=ROWS[:4], kind="ofrecord", **keys):
    project.drop("part-0", record_file(kind, rows))
    return project.declare(LABELLED, source={"kind": kind, "path": "drops"}, **keys)


def packed(project):
    return b"".join(file.read_bytes() for file in project.dataset.glob("packs/*"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = of_records(Project(tmp_path_factory.mktemp("inline")), ROWS)
    assert project.run()["rows"]["written"] == 64
    return project


def test_an_ofrecord_file_of_jpegs_gives_batches_for_a_model(original):
    from shardline.reader import image

    steps = [image.decode(random_crop=True), image.resize(224), image.mirror(), image.normalize()]
    release = open_release(original.dataset)
    [(features, labels)] = release.dataset("train", 64, label="label", images=[*steps, image.channels_first()])
    assert (features["image"].shape, sorted(labels.numpy())) == ((64, 3, 224, 224), [0] * 32 + [1] * 32)


def test_a_dataframe_gives_the_same_shards_and_a_folder_the_same_records(original, project):
    shardline.run({"name": "data", "columns": LABELLED}, source=pd.DataFrame(ROWS[::-1]), root=project.root)
    assert [shard["sha256"] for shard in project.shards()] == [shard["sha256"] for shard in original.shards()]
    folder = Project(project.folder / "folder").declare(LABELLED, source=FOLDER)
    for number, row in enumerate(ROWS):
        save(folder.folder / f"photos/train/{row['label']}/{number}.jpg", row["image"])
    folder.run()
    assert folder.records(by="image") == original.records(by="image")


def test_upkeep_needs_no_source_file(original, tmp_path):
    project = Project(shutil.copytree(original.folder, tmp_path / "copy")).declare(**original.raw)
    shutil.rmtree(project.folder / "drops")
    (project.root / "catalog.sqlite").unlink()
    api.recover("data", project.location)
    project.gc()
    assert project.plan()["work"] == []
    assert not project.run()["published"]
    assert api.file_lineage("data", name_of(FILES[3]), project.location).as_json()["releases"] == [1]
    (shard := project.dataset / project.shards()[0]["path"]).unlink()
    project.verify(repair=True, deep=True)
    assert shard.read_bytes() == (original.dataset / original.shards()[0]["path"]).read_bytes()
    assert project.report().count("data:image/jpeg") == 14


def test_broken_images_are_quarantined_with_file_and_row_and_paths_stay_paths(project):
    save(project.folder / "a.jpg", encoded(drawn(size=(9, 7))))
    cells = [FILES[0], FILES[1][:-200], b"\x00\x01", "a.jpg", b"", FILES[0], FILES[-2]]
    of_records(project, [{"image": cell, "label": "cat"} for cell in cells], "tfrecord", max_quarantined=0.5).ingest()
    assert project.staged("image_height", "image_width") == [(7, 9), (32, 48), (32, 48), (48, 32)]
    assert [(file, row, reason[:21], value) for file, row, reason, value in project.quarantined()] == [
        ("drops/part-0", 2, "image: the file is tr", name_of(cells[1])),
        ("drops/part-0", 3, "image: not a JPEG, PN", name_of(cells[2])),
        ("drops/part-0", 5, "image: null (set `fil", None),
    ]


def test_a_path_that_looks_like_an_inline_images_name_is_a_path(project):
    save(project.folder / f"{name_of(b'')}.jpg", 1)
    project.drop("a.csv", "image", name_of(b""))
    project.declare({"image": {"type": "image", "path": "{}.jpg"}}).ingest()
    assert project.staged("image_width") == [48]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.binary())])
def test_parquet_holds_images_in_any_type_of_bytes(project, kind):
    table = pa.table({"image": pa.array([FILES[0], None]).cast(kind), "other": pa.array(FILES[1:3]).cast(kind)})
    pq.write_table(table, project.drop("a.parquet", b""))
    columns = {"image": {"type": "image", "on_null": "drop"}, "other": {"type": "image", "mode": "L", "max_side": 12}}
    project.declare(columns, source={"kind": "parquet", "path": "drops"}).ingest()
    assert project.staged("image_sha256", "other_width") == [(hashlib.sha256(FILES[0]).hexdigest(), 12)]


def test_an_edit_or_a_lost_pack_loads_the_images_from_the_store(project):
    of_records(project).ingest()
    shutil.rmtree(project.folder / "drops")
    project.gc()
    project.declare(LABELLED | {"image": {"type": "image", "max_side": 24}}).ingest()
    assert project.staged("image_width") == [24] * 4
    project.gc()
    before = packed(project)
    shutil.rmtree(project.dataset / "packs")
    project.ingest()
    assert packed(project) == before
    shutil.rmtree(project.dataset / "packs")
    [images] = project.dataset.glob("fragments/*/*.images")
    images.write_bytes(b"")
    with pytest.raises(DataError, match=r"0\.images is missing or damaged"):
        project.ingest()


def test_a_forgotten_image_stays_out_and_a_forgotten_drop_leaves_no_image(project):
    of_records(project).ingest()
    project.forget(name_of(FILES[1]))
    project.gc()
    assert [file in packed(project) for file in FILES[:4]] == [True, False, True, True]
    file = project.folder / "drops/part-0"
    project.drop("part-1.gz", gzip.compress(file.read_bytes()))
    file.unlink()
    project.ingest()
    assert project.staged("image") == sorted(name_of(FILES[n]) for n in (0, 2, 3))
    project.drop("part-2", record_file("ofrecord", ROWS[4:5]))
    project.forget("part-1.gz")
    project.ingest()
    project.gc()
    assert project.staged("image") == [name_of(FILES[4])]
    assert not any(file in content for content in project.files().values() for file in FILES[:4])


def test_workers_read_pieces_into_a_store_in_a_bucket(original, project, s3_folder, monkeypatch):
    monkeypatch.setattr("shardline.ingest.extract.reading.PIECE_BYTES", 20_000)
    monkeypatch.setattr("shardline.workers.run.LOCAL_SECONDS", 0)
    of_records(project, ROWS, "tfrecord", runner={"threads": 2})
    location = Location(s3_folder, f"sqlite:///{project.folder}/catalog.sqlite")
    api.ingest(load_spec(project.spec), Caller(location), api.Dates())
    assert len(filesystem(s3_folder).glob(f"{s3_folder}/data/fragments/*/*.images")) > 2
    with open_dataset("data", location, "read") as dataset:
        assert dataset.catalog.partitions()["all"].good.fingerprint == original.states()["all"].good.fingerprint
