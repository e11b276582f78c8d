"""TFRecord and OFRecord files as sources."""

import bz2
import gzip
import lzma
import random
import struct
import zlib
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

from shardline.buckets import filesystem
from shardline.errors import DataError
from shardline.sources import open_source
from shardline.sources.records import record_kind
from shardline.spec import load_spec
from tests.helpers.drawing import drawn, encoded
from tests.helpers.project import HEAVY
from tests.helpers.record_files import KINDS, checksum, field, framed, message, record_file

PACKINGS = {"plain": bytes, "gzip": gzip.compress, "zlib": zlib.compress, "bzip2": bz2.compress, "xz": lzma.compress}
ROWS = [{"id": number, "name": f"n{number}"} for number in range(5)]
COLUMNS = {"id": "int", "name": "string"}
both = pytest.mark.parametrize("kind", KINDS)


def declared(project, kind, columns=COLUMNS, **options):
    return project.declare(columns, source={"kind": kind, "path": "drops/*"} | options, max_quarantined=0.9)


def source_of(project):
    return open_source(load_spec(project.spec))


def cells(source, file):
    """The rows as the source gives them, without their nulls."""
    rows = (row for table in source.read("drops/a", file) for row in table.to_pylist())
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


@pytest.mark.heavy
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_of_tensorflows_writer_are_read_exactly(project, compression):
    import tensorflow as tf

    rows = [
        {"ints": [-(2**63), 2**63 - 1, 0, -1], "floats": [0.5, -(2.0**127), 2.0**-149], "raw": [b"\xff\x00\xfe "]},
        {"ints": [], "floats": [float("inf")], "raw": [bytes(range(256)) * 1000], "words": ["é".encode(), b"", b" a"]},
    ]
    lists = {"ints": "int64_list", "floats": "float_list", "raw": "bytes_list", "words": "bytes_list"}
    unpacked = message("tfrecord", rows[0], packed=False)
    examples = [
        tf.train.Example(features={"feature": {n: {lists[n]: {"value": v}} for n, v in r.items()}}) for r in rows
    ]
    assert tf.train.Example.FromString(unpacked) == examples[0]
    with tf.io.TFRecordWriter(str(file := project.drop("a", b"")), compression) as writer:
        for record in [*(example.SerializeToString() for example in examples), unpacked]:
            writer.write(record)
    columns = {"ints": "list[int]", "floats": "list[float]", "raw": "bytes", "words": "list[string]"}
    first, second = (row | {"raw": row["raw"][0]} for row in rows)
    assert cells(source_of(declared(project, "tfrecord", columns)), file) == [
        first | {"__row": 1},
        second | {"words": ["é", "", " a"], "__row": 2},
        first | {"__row": 3},
    ]
    assert record_kind(file.read_bytes()[: 2**16]) == "tfrecord"


def test_records_of_oneflows_message_classes_are_read_exactly(project):
    """The file was serialised by `oneflow.core.record.record_pb2` of OneFlow 0.9.0."""
    columns = {"name": "string", "raw": "bytes", "floats": "list[float]", "double": "double"}
    declared(project, "ofrecord", columns | {"int32s": "list[int]", "int64s": "list[int]"})
    assert cells(source_of(project), Path(__file__).parent / "data" / "oneflow.ofrecord") == [
        {"name": f"café {n}", "raw": bytes([255, 0, n]), "floats": [0.5, -1.25][:n], "double": 0.1 + n}
        | {"int32s": [-(2**31), 2**31 - 1, n], "int64s": [-(2**63), 2**63 - 1, n], "__row": n + 1}
        for n in range(3)
    ]


@both
def test_every_record_is_staged_or_quarantined_with_its_number(project, kind):
    rows = [
        {"id": 1, "image/class/text": " cat ", "tags": [1, 2], "Size": 0.5},
        {"id": 2, "image/class/text": ("bytes", []), "tags": ("int64", []), "Size": None},
        {"id": [3, 4]},
        b"\x0a\x05\x0a",
        {"id": 5, "image/class/text": b"\xff"},
        {"id": "6", "text": "NA", "size": 2},
        {"id": 7.5},
    ]
    project.drop("a", record_file(kind, rows))
    columns = {"id": "int", "label": {"type": "string", "from": ["image/class/text", "text"]}, "tags": "list[int]"}
    columns |= {"size": "float", "extra": {"type": "string", "optional": True}}
    report = declared(project, kind, columns, null_values=["NA"]).ingest()
    assert project.staged("id", "label", "tags", "size", "extra") == [
        (1, "cat", [1, 2], 0.5, None),
        (2, None, [], None, None),
        (6, None, None, 2.0, None),
    ]
    assert [(file, row, reason.split(" (")[0]) for file, row, reason, _ in project.quarantined()] == [
        ("drops/a", 3, "id: the record has several values"),
        ("drops/a", 4, f"the record is not a valid {'tf.train.Example' if kind == 'tfrecord' else 'OFRecord message'}"),
        ("drops/a", 5, "label: its bytes are not UTF-8 text"),
        ("drops/a", 7, "id: not a valid int"),
    ]
    assert report["ingest"]["rows"]["read"] == 7


def test_one_text_is_split_at_the_separator(project):
    project.drop("a", record_file("tfrecord", [{"tags": "a|b"}]))
    declared(project, "tfrecord", {"tags": {"type": "list[string]", "separator": "|"}}).ingest()
    assert project.staged("tags") == [["a", "b"]]


def test_a_record_that_fails_its_checksum_is_quarantined(project):
    project.drop("a", record_file("tfrecord", ROWS).replace(b"n1", b"m1"))
    declared(project, "tfrecord").ingest()
    assert project.staged("id") == [0, 2, 3, 4]
    assert project.quarantined() == [("drops/a", 2, "the record fails its checksum", None)]


@both
def test_unreadable_files_are_refused_by_name_and_the_others_are_read(project, kind):
    whole, huge = record_file(kind, ROWS), struct.pack("<Q", 2**26 + 1)
    [other] = set(KINDS) - {kind}
    faults = {
        "cut": (whole[:-3], "record 5 is cut short"),
        "tail": (whole + b"\n", "record 6 is cut short"),
        "huge": (whole + huge + checksum(huge), "record 6 claims 67,108,865 bytes, which is over the limit of 64 MiB"),
        "gzip": (gzip.compress(whole)[:-9], "it cannot be unpacked"),
        "zlib": (zlib.compress(whole)[:-2], "it cannot be unpacked"),
        "other": (gzip.compress(record_file(other, ROWS)), f"Set `kind: {other}`"),
        "text": (b"id,name\n1,one\n2,two\n", "check `kind`"),
        "no-messages": (
            framed(kind, b"\xff\xff"),
            "another message" if kind == "tfrecord" else "none of its records is a valid",
        ),
        "misnamed": (record_file(kind, [{"id": 1, "names": "a"}]), "it has no column 'name'. Did you mean 'names'?"),
    }
    if kind == "tfrecord":
        faults["length"] = (whole + b"\x01" + whole[1:], "record 6 has a length that fails its checksum")
    for name, (data, _) in (faults | {"good": (whole, ""), "empty": (b"", "")}).items():
        project.drop(name, data)
    problems = declared(project, kind).ingest()["problems"]
    assert len(problems) == len(faults)
    for name, (_, words) in faults.items():
        assert any(f"drops/{name}" in problem and words in problem for problem in problems), name
    assert project.staged("id") == [0, 1, 2, 3, 4]


def sequence_example(number, **lists):
    """Each keyword is a feature list, given as its steps."""
    from tensorflow import train

    def feature(values):
        kind = {int: "int64", float: "float"}.get(type(values[0]), "bytes") if values else None
        return train.Feature(**{f"{kind}_list": {"value": values}} if kind else {})

    steps = {name: train.FeatureList(feature=map(feature, own)) for name, own in lists.items()}
    context = {"feature": {"id": feature([number])}}
    return train.SequenceExample(context=context, feature_lists={"feature_list": steps}).SerializeToString()


@pytest.mark.heavy
@pytest.mark.parametrize("damage", [[], [b"\xff"]])
def test_a_sequence_examples_feature_lists_are_list_columns(project, damage):
    records = [
        sequence_example(0, clicks=[[7], [], [9]], frames=[[0.5, 1.0], [1.5, 2.0]], names=[[b"ann-1"], [b"b"]]),
        sequence_example(1, clicks=[], frames=[[3.0, 4.0]]),
        sequence_example(2, frames=[[1.0, 2.0], [3.0]]),
    ]
    project.drop("a", record_file("tfrecord", records + damage))
    lists = {"clicks": {"type": "list[int]", "fill": 0}, "frames": "list[float]", "names": "list[string]"}
    declared(project, "tfrecord", {"id": "int"} | lists).run()
    assert project.staged("id", "frames", "names") == [(0, [0.5, 1, 1.5, 2], ["ann-1", "b"]), (1, [3, 4], None)]
    assert [row["clicks"] for row in project.records(by="id")] == [[7, 0, 9], []]
    assert "frames: its steps differ in length" in str(project.quarantined())
    assert project.erase("ann-1", column="names", purge=True)["purged"]


def test_sound_records_of_another_message_are_not_called_damaged(project):
    examples = field(1, message("tfrecord", ROWS[0])) + field(1, message("tfrecord", ROWS[1]))
    project.drop("a", record_file("tfrecord", [examples + field(2, message("tfrecord", ROWS[2]))]))
    [problem] = declared(project, "tfrecord").ingest()["problems"]
    assert "ExampleListWithContext" in problem
    assert "Deliver it again" not in problem


@both
def test_a_drop_counts_once_however_it_is_compressed(project, kind):
    whole = record_file(kind, ROWS)
    for name, pack in PACKINGS.items():
        assert record_kind(project.drop(name, pack(whole)).read_bytes()) == kind
    for pack in (gzip.compress, zlib.compress):
        project.drop(f"joined-{pack.__module__}", pack(whole[:40]) + pack(whole[40:]))
    assert declared(project, kind).ingest()["problems"] == []
    assert project.staged("id") == [0, 1, 2, 3, 4]


@both
@pytest.mark.parametrize("start", [b"\x78\x9c", b"\x1f\x8b\x08"])
def test_a_length_that_looks_like_compression_is_a_length(project, kind, start):
    length = int.from_bytes(start, "little")
    overhead = len(message(kind, {"raw": bytes(length)})) - length
    file = project.drop("a", record_file(kind, [{"raw": bytes(length - overhead)}]))
    assert file.read_bytes().startswith(start)
    assert record_kind(file.read_bytes()[: 2**16]) == kind
    assert cells(source_of(declared(project, kind, {"raw": "bytes"})), file)[0]["raw"] == bytes(length - overhead)


def test_record_kind_needs_only_a_head_and_knows_other_files():
    noise = random.Random(0).randbytes(2**18)
    for kind in KINDS:
        for pack in (bytes, gzip.compress, zlib.compress):
            assert record_kind(pack(record_file(kind, [{"raw": noise}]))[: 2**16]) == kind
    for other in (b"", b"x^2,y\n1,2\n", bytes(100), b"PAR1", gzip.compress(b"a,b\n"), encoded(drawn()), noise):
        assert record_kind(other) is None


@both
def test_a_folders_side_files_are_not_wanted(project, kind):
    source = source_of(declared(project, kind))
    wanted = ["train-00000-of-00128", "x.tfrecord-00001-of-00004", "part-0", "part-00000", "a.tfrecord.gz", "a.record"]
    others = ["dataset_info.json", "label.labels.txt", "README", "LICENSE", "a.tfrecord.idx", "label_map.pbtxt"]
    assert [name for name in wanted + others if source._wants_file(f"drops/{name}")] == wanted


@both
def test_pieces_give_the_rows_of_the_whole_file(project, kind):
    file = project.drop("a", record_file(kind, [*ROWS * 10, b"\xff", *ROWS * 10]))
    source = source_of(declared(project, kind))
    pieces = source.pieces("drops/a", file, 300)
    with file.open("rb") as stream:
        tables = [table for piece in pieces for table in source.read_piece("drops/a", stream, piece)]
    assert len(pieces) > 5
    assert pa.concat_tables(tables) == pa.concat_tables(source.read("drops/a", file))
    assert source.pieces("drops/a", project.drop("b", gzip.compress(file.read_bytes())), 10) == []


@both
def test_memory_does_not_grow_with_the_file(project, kind):
    """The small columns are kept, as an extract does. They must not keep the large one of their batch alive."""
    file = project.drop("a", gzip.compress(record_file(kind, [{"raw": bytes(2**20), "id": 1}]), 1) * 500)
    source, process = source_of(declared(project, kind, {"raw": "bytes", "id": "int"})), psutil.Process()
    kept, sizes = [], []
    for table in source.read("drops/a", file):
        kept.append(table["id"])
        sizes.append(process.memory_info().rss)
    assert sum(map(len, kept)) == 500
    assert len(sizes) > 20
    assert max(sizes) - sizes[0] < 200 * 2**20


def test_records_are_a_lookup_and_need_no_large_library(project):
    project.drop("a", record_file("ofrecord", [{"id": 1}, {"id": 3}]))
    (project.folder / "names").write_bytes(zlib.compress(record_file("tfrecord", ROWS)))
    declared(project, "ofrecord").declare(
        {"id": "int", "name": {"type": "string", "lookup": "names"}},
        lookups={"names": {"source": {"kind": "tfrecord", "path": "names"}, "match": ["id"]}},
    )
    result = project.cli("ingest", project.spec, watch=HEAVY)
    assert (result.returncode, result.imported) == (0, set())
    assert project.staged("id", "name") == [(1, "n1"), (3, "n3")]


@pytest.mark.heavy
def test_records_are_read_from_a_bucket(project, s3_folder):
    filesystem(s3_folder).pipe_file(f"{s3_folder}/part-0", gzip.compress(record_file("tfrecord", ROWS)))
    declared(project, "tfrecord", path=s3_folder).ingest()
    assert project.staged("id") == [0, 1, 2, 3, 4]


@both
def test_a_sample_has_scalars_lists_text_and_bytes(project, kind):
    for n in range(2):
        row = {"id": n, "pair": [0.5, 1.5], "tags": ["a"] * (n + 1), "image/encoded": b"\xff" if n else b"a"}
        project.drop(f"part-{n}", record_file(kind, [row, b"\xff", row | {"name": "é"} if n else row]))
    sample = source_of(declared(project, kind)).sample(project.folder)
    assert sample.types == {
        "id": pa.int64(),
        "pair": pa.list_(pa.float32()),
        "tags": pa.list_(pa.string()),
        "image/encoded": pa.binary(),
        "name": pa.string(),
    }
    assert (sample.cells["name"].to_pylist(), sample.partial) == ([None, None, None, "é"], {"name"})
    assert sample.cells["pair"].to_pylist() == [[0.5, 1.5]] * 4


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 1, 1, 5])] = chance.randbytes(chance.choice([0, 1, 1, 1, 1, 3]))
    return bytes(data)


@both
def test_damaged_files_give_rows_or_a_refusal(project, kind, capfd):
    """Half are damaged within a record whose checksum holds. A record's cells must not depend on its neighbours."""
    row = {"id": 300, "name": "été", "sizes": [0.5, 2.0], "ids": [-1, 2], "raw": b"\xff"}
    columns = {"id": "int", "name": "string", "sizes": "list[float]", "ids": "list[int]", "raw": "bytes"}
    source = source_of(declared(project, kind, {name: {"type": t, "optional": True} for name, t in columns.items()}))
    chance, outcomes = random.Random(7), set()
    for _ in range(400):
        records = [row, mutated(message(kind, row, packed=chance.random() < 0.5), chance), row]
        found = cells(source, project.drop("a", record_file(kind, records)))
        beside_bad = cells(source, project.drop("a", record_file(kind, [*records, b"\xff"])))
        assert repr(found) == repr(beside_bad[:3])
        outcomes.add("quarantined" if "__reason" in found[1] else "read")
        data = mutated(
            chance.choice([bytes, bytes, gzip.compress, zlib.compress])(record_file(kind, [row] * 3)), chance
        )
        assert record_kind(data) in (*KINDS, None)
        try:
            cells(source, project.drop("a", data))
        except DataError:
            outcomes.add("refused")
    assert outcomes == {"read", "quarantined", "refused"}
    assert capfd.readouterr().err == ""
