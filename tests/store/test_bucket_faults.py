"""What the real clients' faults become: a retry, a refusal of one object, or the end of the run."""

import io
import threading

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.columns.spill import read_batches
from shardline.errors import DataError, RetryableError, ShardlineError, UsageError
from shardline.images import loading
from shardline.images.packs import IndexEntry
from shardline.publish.fit import archive
from shardline.sources.listing import Listing
from shardline.spec import Column
from shardline.store import open_store
from tests.helpers.drawing import drawn, encoded
from tests.helpers.faulty_bucket import FaultyBucket

pytestmark = pytest.mark.heavy

DENIED = 403, "AccessDenied", "no storage.objects.get access"
BROKEN = 409, "Broken", "the backend broke"  # the clients would spend many seconds on retrying a 503
EXPIRED = {"s3": (400, "ExpiredToken", "the token has expired"), "gs": (401, "", "the token has expired")}


@pytest.fixture(scope="module", params=["s3", "gs"])
def server(request):
    clients = fsspec.get_filesystem_class(request.param)
    with FaultyBucket() as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):
            patch.setenv(name, server.endpoint)
        clients.clear_instance_cache()
        server.protocol, server.url = request.param, f"{request.param}://bucket"
        yield server
        clients.clear_instance_cache()
        server.shutdown()


@pytest.fixture
def bucket(server):
    server.objects, server.faults = {}, {}
    return server


def load_images(bucket, folder, *keys):
    store, entries = open_store(str(folder)), [IndexEntry("image", key, f"{bucket.url}/{key}", "") for key in keys]
    chunk = loading.Chunk(base="", columns={"image": Column(type="image")}, entries=entries)
    store.write("chunk", chunk.model_dump_json(by_alias=True, exclude_defaults=True).encode())
    return loading.ChunkReceipt.model_validate_json(loading.load(store, "chunk")).entries


def test_a_denied_store_is_not_retried(bucket):
    bucket.faults[None] = DENIED
    with pytest.raises(UsageError, match=r"access was denied \(.*no storage\.objects\.get access"):
        open_store(f"{bucket.url}/data").names("releases")


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda table, file: file.write(b"plain"), lambda file: file.read() == b"plain"),
        (pq.write_table, lambda file: len(pq.ParquetFile(file).read())),
        (lambda table, file: write_arrow(table, file), lambda file: len(next(read_batches(file, [0])))),
    ],
    ids=["bytes", "parquet", "arrow"],
)
def test_a_fault_in_reading_an_opened_object_is_retried(bucket, write, read):
    write(pa.table({"a": [1]}), content := io.BytesIO())
    bucket.objects["data/file"], store = content.getvalue(), open_store(f"{bucket.url}/data")
    with store.open("file") as file:
        assert read(file) == 1
    with store.open("file") as file:
        bucket.faults["data/file"] = BROKEN
        with pytest.raises(RetryableError, match="the backend broke"):
            read(file)


def write_arrow(table, file):
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write(table)


def test_a_fault_in_reading_an_archive_is_not_damage(bucket, monkeypatch):
    bucket.objects["data/transforms/t.zip"] = b"PK\x05\x06" + bytes(18)
    store = open_store(f"{bucket.url}/data")
    with archive.opened(store, "t") as members:
        assert members.namelist() == []

    def open_and_break(path, opened=store.open):
        file = opened(path)
        bucket.faults[None] = BROKEN
        return file

    monkeypatch.setattr(store, "open", open_and_break)
    with pytest.raises(RetryableError, match="the backend broke"):
        archive.unpack(store, "t")


def test_an_object_that_is_deleted_while_open_is_missing(bucket):
    bucket.objects["data/file"] = b"plain"
    with open_store(f"{bucket.url}/data").open("file") as file:
        bucket.objects.clear()
        with pytest.raises(DataError, match="data/file is missing"):
            file.read()


def test_one_denied_drop_is_refused(bucket, project):
    bucket.objects = {"drops/a.csv": b"id\n1\n", "drops/b.csv": b"id\n2\n"}
    bucket.faults["drops/a.csv"] = DENIED
    report = project.declare({"id": "int"}, source={"kind": "csv", "path": f"{bucket.url}/drops/*.csv"}).ingest()
    assert report["refused"] == [f"{bucket.url}/drops/a.csv"]
    assert project.staged("id") == [2]


@pytest.mark.parametrize("server", ["s3"], indirect=True)  # gcsfs takes a denied object's status from a listing
def test_the_status_of_one_denied_object_is_a_permission_error(bucket, tmp_path):
    bucket.objects["a.csv"], bucket.faults["a.csv"] = b"id\n", DENIED
    with pytest.raises(PermissionError, match=r"a\.csv: access was denied"):
        Listing(tmp_path, ()).status(f"{bucket.url}/a.csv")


def test_one_denied_image_is_refused(bucket, tmp_path):
    bucket.objects = {"photos/a.jpg": encoded(drawn(1)), "photos/b.jpg": encoded(drawn(2))}
    bucket.faults["photos/a.jpg"] = DENIED
    denied, loaded = load_images(bucket, tmp_path, *bucket.objects)
    assert (denied.reason, loaded.bytes) == (loading.DENIED, len(encoded(drawn(2))))


@pytest.mark.parametrize("expired", [True, False])
def test_credentials_that_open_nothing_stop_the_run_with_their_cause(bucket, tmp_path, expired):
    bucket.objects["photos/a.jpg"], url = encoded(drawn(1)), f"{bucket.url}/photos/a.jpg"
    fault = bucket.faults[None] = EXPIRED[bucket.protocol] if expired else DENIED
    for read in (
        lambda: Listing(tmp_path, ()).copy(url, tmp_path / "copy"),
        lambda: load_images(bucket, tmp_path, "photos/a.jpg"),
    ):
        with pytest.raises(ShardlineError, match=fault[2]) as caught:
            read()
        assert not isinstance(caught.value, PermissionError)
