"""Every key of the spec names its steps, and after an edit of it a run gives what a fresh build gives."""

import copy
import shutil
from functools import cache
from typing import get_args

import pyarrow as pa
import pytest

from shardline.reader import open_release
from shardline.spec import Spec
from shardline.spec.base import RunStep, Section
from shardline.spec.kinds import SECTIONS
from tests.helpers.drawing import drawn, encoded, save, write_coco
from tests.helpers.project import Project, expectation
from tests.helpers.tables import json_lines, write_workbook
from tests.helpers.warehouses import execute

HEADER = "at,sent,id,x,w,v,tags,part,day,price,text"
ROWS = [
    f"2024-01-0{1 + n % 3}T{n + 8:02}:00,2024-01-0{1 + n // 5}T12:00,{n},{'' if n == 4 else n * n},{'aabc'[n % 4]},"
    f'{"xy"[n % 2]},"{"" if n == 5 else [n, 7, 8]}",{("train", "test")[n % 2]},01/02/2024,{n}.500,"One; two {n}"'
    for n in range(12)
]
TOKENS = {"type": "string", "transform": "vocabulary"}
EVENTS = {"kind": "csv", "path": "events/a.csv"}
TABLE = {
    "source": EVENTS,
    "partition": {"column": "at"},
    "columns": {"at": {"type": "timestamp", "role": "ignore"}, "id": {"type": "int"}, "x": {"type": "float"}},
    "refit": "always",  # or else the statistics would be those of the earlier rows, as they are meant to be
    "max_quarantined": 0.5,
}
IDS = {"id": {"type": "int"}, "x": {"type": "float"}}
SIZES = {"columns.size": {"type": "int", "lookup": "l", "fill": 0}}
PLAIN = SIZES | {"lookups.l": {"source": {"kind": "csv", "path": "sizes.csv"}, "match": {"id": "id"}}}
TIMED = SIZES | {"lookups.l": {"source": {"kind": "csv", "path": "prices.csv"}, "as_of": {"column": "since"}}}
LATER = TIMED | {
    "columns.size.role": "label",
    "lookups.l.as_of": None,
    "lookups.l.after": {"column": "since", "within": "1d"},
}
SUMMED = TIMED | {"columns.size.aggregate": "sum", "columns.size.over": "9d"}
HISTORY = TIMED | {
    "columns.size": {"type": "list[int]", "lookup": "l"},
    "lookups.l.as_of": {"column": "since", "within": "9d", "delay": "1s", "last": 2},
}
WORDS, LISTS, SCALED = {"columns.w": TOKENS}, {"columns.tags": {"type": "list[int]"}}, {"columns.x.transform": "zscore"}
DATES = {"columns.day": {"type": "date", "format": "%d/%m/%Y"}}
PHOTOS = {
    "source": {"kind": "images", "path": "photos", "pattern": "{a}/{b}/*"},
    "partition": None,
    "columns": {"image": {"type": "image"}, "a": {"type": "string"}},
}
NAMED = {"columns.image": {"type": "image", "from": "w", "path": "photos/p/q/{}.jpg"}}
COCO = {"source": {"kind": "coco", "path": "coco.json", "images": "photos/p/q"}, "partition": None}
COCO |= {"columns": {"image": {"type": "image"}}}
SHOP = {"source": {"kind": "sql", "url": "sqlite:///shop.db", "table": "t"}, "partition": None, "columns": IDS}
DAYS = {"source": SHOP["source"], "partition": {"column": "at", "start": "2024-01-02", "end": "2024-01-02"}}
BOOK = {"source": {"kind": "excel", "path": "book.xlsx", "sheet": "one"}, "partition": None, "columns": IDS}
SAME = "nothing changes"


def listing(kind, path, **keys):
    return {"source": {"kind": kind, "files": [{"path": path} | keys]}, "partition": None, "columns": IDS}


def reading(file, columns=IDS, **keys):
    return {"source": {"kind": "csv", "path": file} | keys, "partition": None, "columns": columns}


# For each key: the spec before, as changes to TABLE, the edit, and SAME if the rows and features stay as they are.
EDITS = {
    "Spec.name": ({}, {"name": "other"}, SAME),
    "Spec.schedule": ({}, {"schedule": "0 2 * * *"}, SAME),
    "Spec.source": (reading("two.csv"), {"source": {"kind": "csv", "path": "two.csv", "null_values": ["2"]}}),
    "Spec.partition": ({}, {"partition": None}),
    "Spec.lookups": (PLAIN, {"lookups": None, "columns.size": None}),
    "Spec.columns": ({}, {"columns.v": "string"}),
    "Spec.where": ({}, {"where": "id > 3"}),
    "Spec.key": ({"columns.v": "string"}, {"key": "v"}),
    "Spec.order_by": (
        {"columns.v": "string", "key": "v", "columns.n": {"type": "int", "expr": "-id"}},
        {"order_by": "n"},
    ),
    "Spec.split": ({}, {"split": {"hash": "id", "weights": {"train": 1, "test": 1}}}),
    "Spec.expectations": ({}, {"expectations": "suite.json"}),
    "Spec.max_quarantined": ({"columns.x.on_null": "quarantine"}, {"max_quarantined": 0.1}),
    "Spec.anomalies": ({}, {"anomalies": "block"}, SAME),
    "Spec.preprocess": ({"preprocess": "own.py:double"}, {"preprocess": "own.py:triple"}),
    "Spec.refit": (SCALED, {"refit": "grow"}, SAME),
    "Spec.drift": (SCALED, {"drift": {"shift": 9}}, SAME),
    "Spec.window": ({}, {"window": 2}),
    "Spec.output": ({}, {"output": {"compression": "none", "layout": "packed"}}),
    "Spec.runner": ({}, {"runner": {"threads": 1, "watchdog": 600}}, SAME),
    "Spec.retention": ({}, {"retention": {"releases": 1}}, SAME),
    "Drift.unseen": (WORDS, {"drift.unseen": 0.5}, SAME),
    "Drift.shift": (SCALED, {"drift.shift": 0.01}, SAME),
    "Output.compression": ({}, {"output.compression": "zlib"}),
    "Output.shard_size": (
        {"columns.pad": {"type": "string", "expr": "repeat(md5(id::text), 30)"}, "output.compression": "none"},
        {"output.shard_size": 1000},
    ),
    "Output.layout": ({}, {"output.layout": "packed"}),
    "Retention.releases": ({}, {"retention.releases": 2}, SAME),
    "Retention.grace_days": ({}, {"retention.grace_days": 0}, SAME),
    "Runner.name": ({}, {"runner.name": "direct"}, SAME),
    "Runner.options": ({"runner.name": "direct"}, {"runner.options": {"direct_num_workers": 1}}, SAME),
    "Runner.threads": ({}, {"runner.threads": 1}, SAME),
    "Runner.watchdog": ({}, {"runner.watchdog": 600}, SAME),
    "Partitioning.column": ({"columns.sent": {"type": "timestamp", "role": "ignore"}}, {"partition.column": "sent"}),
    "Partitioning.grain": ({}, {"partition.grain": "month"}),
    "Partitioning.timezone": (
        {"columns.at": {"type": "timestamp", "role": "ignore", "expr": "to_timestamp(1704067200 + id * 20000)"}},
        {"partition.timezone": "Asia/Tokyo"},
    ),
    "Partitioning.start": (DAYS, {"partition.start": "2024-01-01"}),
    "Partitioning.end": (DAYS, {"partition.end": "2024-01-03"}),
    "Partitioning.lookback": (DAYS, {"partition.lookback": 1}, SAME),
    "Partitioning.wait": ({}, {"partition.wait": "1d"}),
    "Splitting.gap": ({"split.dates": {"test": "2024-01-03"}}, {"split.gap": "12h"}),
    "Splitting.hash": ({"split": {"hash": "id", "weights": {"train": 1, "test": 1}}}, {"split.hash": "x"}),
    "Splitting.weights": ({"split": {"hash": "id"}}, {"split.weights": {"train": 1, "validation": 2}}),
    "Splitting.column": ({"columns.part": {"type": "string", "role": "ignore"}}, {"split.column": "part"}),
    "Splitting.dates": ({"split.dates": {"test": "2024-01-03"}}, {"split.dates": {"test": "-36h"}}),
    "Column.type": ({}, {"columns.id.type": "string"}),
    "Column.role": (LISTS, {"columns.tags.role": "label"}),
    "Column.from": ({}, {"columns.x.from": "id"}),
    "Column.optional": ({}, {"columns.x.optional": True}, SAME),
    "Column.null_values": ({}, {"columns.x.null_values": ["9"]}),
    "Column.format": (DATES, {"columns.day.format": "%m/%d/%Y"}),
    "Column.map": (WORDS, {"columns.w.map": {"b": "c"}}),
    "Column.expr": (
        {"columns.when": {"type": "timestamp", "role": "ignore", "expr": '"at"'}, "partition.column": "when"},
        {"columns.when.expr": '"at" + interval 12 hours'},
    ),
    "Column.lookup": (
        PLAIN | {"columns.other": {"type": "int", "from": "x", "fill": 0}},
        {"columns.other.lookup": "l"},
    ),
    "Column.aggregate": (SUMMED, {"columns.size.aggregate": "max"}),
    "Column.over": (SUMMED, {"columns.size.over": "1d"}),
    "Column.shape": (LISTS, {"columns.tags.shape": [3]}),
    "Column.max_length": (LISTS, {"columns.tags.max_length": 2}),
    "Column.cut": (LISTS | {"columns.tags.max_length": 2}, {"columns.tags.cut": "start"}),
    "Column.tokenize": ({"columns.text": TOKENS}, {"columns.text.tokenize": "words"}),
    "Column.separator": ({"columns.text": {"type": "list[string]", "separator": ";"}}, {"columns.text.separator": " "}),
    "Column.path": (NAMED, {"columns.image.path": "photos/r/s/{}.jpg"}),
    "Column.mode": (PHOTOS, {"columns.image.mode": "L"}),
    "Column.max_side": (PHOTOS, {"columns.image.max_side": 16}),
    "Column.max_pixels": (PHOTOS, {"columns.image.max_pixels": 2000}),
    "Column.on_null": (LISTS, {"columns.tags.on_null": "quarantine"}),
    "Column.fill": ({}, {"columns.x.fill": -1}),
    "Column.transform": (SCALED, {"columns.x.transform": "minmax"}),
    "Column.buckets": ({"columns.x.transform": "bucketize", "columns.x.buckets": 2}, {"columns.x.buckets": 4}),
    "Column.min_count": (WORDS | {"columns.w.min_count": 4}, {"columns.w.min_count": 1}),
    "Column.top_k": (WORDS | {"columns.w.top_k": 1}, {"columns.w.top_k": 2}),
    "Column.oov_buckets": (WORDS | {"columns.w.min_count": 99}, {"columns.w.oov_buckets": 3}),
    "Column.tokens": (WORDS | {"columns.w.min_count": 4}, {"columns.w.tokens": ["a", "c"]}),
    "Column.vocabulary": (
        WORDS | {"columns.v": TOKENS | {"min_count": 99}, "columns.w.min_count": 99},
        {"columns.v": TOKENS | {"vocabulary": "w"}, "columns.w": TOKENS},
    ),
    "Column.count": (WORDS | {"columns.v": TOKENS | {"vocabulary": "w", "count": False}}, {"columns.v.count": True}),
    "Lookup.source": (PLAIN, {"lookups.l.source.null_values": ["20"]}),
    "Lookup.match": (PLAIN, {"lookups.l.match": {"id": "x"}}),
    "Lookup.as_of": (
        TIMED | {"lookups.l.match": ["id"], "lookups.l.source.path": "sizes.csv"},
        {"lookups.l.as_of": None},
    ),
    "Lookup.format": (
        TIMED | {"lookups.l.as_of.column": "day", "lookups.l.format": "%d/%m/%Y"},
        {"lookups.l.format": "%m/%d/%Y"},
    ),
    "Lookup.max_unmatched": (PLAIN, {"lookups.l.max_unmatched": 0.1}),
    "Lookup.embed": (PLAIN, {"lookups.l.embed": True}),
    "Lookup.after": (LATER, {"lookups.l.after": None, "lookups.l.as_of": {"column": "since"}}),
    "Lookup.on_change": (PLAIN, {"lookups.l.on_change": "rewrite"}, SAME),
    "Lookup.where": (PLAIN, {"lookups.l.where": "x > 5"}),
    "Lookup.key": (PLAIN, {"lookups.l.key": "since"}),
    "Lookup.order_by": (PLAIN | {"lookups.l.key": "since"}, {"lookups.l.order_by": "size"}),
    "Lookup.timezone": (TIMED, {"lookups.l.timezone": "Pacific/Honolulu"}),
    "Timing.column": (TIMED, {"lookups.l.as_of.column": "seen"}),
    "Timing.time": (
        TIMED | {"columns.sent": {"type": "timestamp", "role": "ignore"}},
        {"lookups.l.as_of.time": "sent"},
    ),
    "Timing.within": (TIMED, {"lookups.l.as_of.within": "12h"}),
    "After.within": (LATER, {"lookups.l.after.within": "2d"}),
    "AsOf.delay": (TIMED, {"lookups.l.as_of.delay": "0s"}),
    "AsOf.known": (TIMED, {"lookups.l.as_of.known": "seen"}),
    "AsOf.last": (HISTORY, {"lookups.l.as_of.last": 3}),
    "AsOf.ties": (HISTORY, {"lookups.l.as_of.ties": "keep"}, SAME),
    "CellOptions.null_values": ({}, {"source.null_values": ["9"]}),
    "CellOptions.decimal": (reading("marks.csv", {"id": "double"}, decimal="."), {"source.decimal": ","}),
    "CellOptions.thousands": (
        reading("marks.csv", {"x": "double"}, decimal=","),
        {"source.thousands": "."},
    ),
    "CellOptions.currency": (reading("marks.csv", {"cost": "double"}), {"source.currency": ["$"]}),
    "CellOptions.trim": (reading("marks.csv", {"name": "string"}), {"source.trim": False}),
    "SourceSection.kind": (reading("two.csv"), {"source": {"kind": "jsonl", "path": "lines.jsonl"}}),
    "FileSource.path": ({}, {"source.path": "events"}),
    "FileSource.files": (listing("parquet", "lake/a.parquet"), {"source.files": [{"path": "lake"}]}),
    "FileSource.settle": ({}, {"source.settle": 1e-6}, SAME),
    "FileSource.marker": ({}, {"source.marker": "_DONE"}, SAME),
    "FileSource.mirror": ({}, {"source.mirror": True}, SAME),
    "FileSource.append": ({}, {"source.append": True}, SAME),
    "FileEntry.path": (listing("csv", "events/a.csv"), {"source.files": [{"path": "events"}]}),
    "FileEntry.split": (
        listing("csv", "two.csv") | {"source.files": [{"path": "two.csv"}, {"path": "events"}]},
        {"source.files": [{"path": "two.csv", "split": "test"}, {"path": "events"}]},
    ),
    "TextOptions.encoding": (reading("marks.csv", {"name": "string"}), {"source.encoding": "latin-1"}),
    "CsvOptions.delimiter": (
        reading("both.csv", {"a": {"type": "string", "from": ["a;b", "a"]}}, delimiter=","),
        {"source.delimiter": ";"},
    ),
    "CsvOptions.quote": (reading("marks.csv", {"quoted": "string"}), {"source.quote": "none"}),
    "CsvOptions.skip_rows": (reading("two.csv", names=["id", "x"], skip_rows=1), {"source.skip_rows": 2}),
    "CsvOptions.names": (reading("two.csv", names=["id", "x"], skip_rows=1), {"source.names": ["x", "id"]}),
    "CsvSource.files": (listing("csv", "two.csv"), {"source.files": [{"path": "two.csv", "null_values": ["2"]}]}),
    "JsonLinesSource.files": (
        listing("jsonl", "lines.jsonl"),
        {"source.files": [{"path": "lines.jsonl", "null_values": ["6"]}]},
    ),
    "ExcelOptions.sheet": (BOOK, {"source.sheet": "two"}),
    "ExcelOptions.skip_rows": (BOOK | {"source.names": ["id", "x"], "source.skip_rows": 1}, {"source.skip_rows": 2}),
    "ExcelOptions.names": (BOOK | {"source.names": ["id", "x"], "source.skip_rows": 1}, {"source.names": ["x", "id"]}),
    "ExcelSource.files": (
        listing("excel", "book.xlsx", sheet="one"),
        {"source.files": [{"path": "book.xlsx", "sheet": "two"}]},
    ),
    "DeltaSource.path": (SHOP | {"source": {"kind": "delta", "path": "delta/1"}}, {"source.path": "delta/2"}),
    "SqlSource.url": (SHOP, {"source.url": "sqlite:///copy.db"}),
    "SqlSource.connection": None,  # Airflow puts its URL in the spec, so it acts as `url` does
    "SqlSource.table": (SHOP, {"source.table": "u"}),
    "SqlSource.query": (
        SHOP | {"source.table": None, "source.query": "SELECT * FROM t"},
        {"source.query": "SELECT * FROM u"},
    ),
    "SqlSource.connections": (DAYS, {"source.connections": 1}, SAME),
    "MemorySource.name": (SHOP | {"source": {"kind": "memory", "name": "a"}}, {"source.name": "b"}, SAME),
    "ImagesSource.path": (PHOTOS, {"source.path": "./photos/"}, SAME),
    "ImagesSource.pattern": (PHOTOS, {"source.pattern": "{b}/{a}/*"}),
    "CocoSource.images": (COCO, {"source.images": "photos/r/s"}),
    "CocoSource.files": (
        COCO | {"source.path": None, "source.files": [{"path": "coco.json"}]},
        {"source.files": [{"path": "coco.json", "images": "photos/r/s"}]},
    ),
    "CocoEntry.images": (
        COCO | {"source": {"kind": "coco", "files": [{"path": "coco.json", "images": "photos/r/s"}]}},
        {"source.files": [{"path": "coco.json", "images": "photos/p/q"}]},
    ),
}


def sections(annotation):
    """The sections within a type, with those that they inherit from and hold."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield from (base for base in annotation.__mro__ if issubclass(base, Section))
        for field in annotation.model_fields.values():
            yield from sections(field.annotation)
    for argument in get_args(annotation):
        yield from sections(argument)


def declared_keys(*roots):
    found = {section for root in roots for section in sections(root)}
    own = ((section, name) for section in found for name in vars(section).get("__annotations__", ()))
    return {
        f"{one.__name__}.{name.rstrip('_')}": one.model_fields[name] for one, name in own if name in one.model_fields
    }


def without_a_step(*roots):
    keys = declared_keys(*roots)
    return sorted(key for key, field in keys.items() if not any(isinstance(mark, RunStep) for mark in field.metadata))


def test_every_key_names_its_steps_and_has_an_edit_here():
    assert without_a_step(Spec, *SECTIONS.values()) == []
    assert declared_keys(Spec, *SECTIONS.values()).keys() == EDITS.keys()


def test_a_new_key_without_a_step_is_noticed():
    class Later(Spec):
        sample: float = 1

    assert without_a_step(Later) == ["Later.sample"]


def write_sources(folder):
    from deltalake import write_deltalake

    files = {
        "events/a.csv": [HEADER, *ROWS],
        "events/b.csv": [HEADER, ROWS[0].replace(",0,0,", ",99,1,")],
        "sizes.csv": [
            "id,x,size,since",
            *(f"{n},{11 - n},{n * 10},2024-01-02" for n in range(12) if n != 3),
            "12,20,1,2024-01-02",
        ],
        "prices.csv": ["since,seen,day,size", *(f"2024-01-0{n},2024-01-0{n + 1},0{n}/01/2024,{n}" for n in (1, 2, 3))],
        "two.csv": ["id,x", "1,2", "3,4", "5,6"],
        "events/_DONE": [],
        "both.csv": ["a;b,c", "1;2,3"],
        "marks.csv": ["id;x;cost;name;quoted", '1;1;1; é ;"a"', "2;2;2;b;b", "2,5;1.500;$3;c;c", "4;4;4;d;d"],
    }
    for name, lines in files.items():
        save(folder / name, "\n".join(lines).encode())
    save(folder / "lines.jsonl", json_lines([{"id": 7, "x": "6"}, {"id": 8, "x": "5"}]))
    Project(folder).expect(expectation("column_values_to_be_between", column="id", max_value=10))
    functions = (f"def {name}(raw): return {{'y': raw['x'] * {n}}}" for name, n in (("double", 2), ("triple", 3)))
    (folder / "own.py").write_text("\n".join(functions))
    write_workbook(folder / "book.xlsx", one=[["id", "x"], [1, 2], [3, 4]], two=[["id", "x"], [5, 6]])
    for n in (1, 2):
        write_deltalake(folder / f"delta/{n}", pa.table({"id": [n, 5], "x": [1.0, 2.0]}))
        save(folder / f"lake/{'ab'[n - 1]}.parquet", pa.table({"id": [n], "x": [1.0]}).to_pandas().to_parquet())
    for name, start in (("shop", 0), ("copy", 10)):
        rows = ", ".join(f"('2024-01-0{1 + n % 3} 12:00:00', {start + n}, {n})" for n in range(6))
        tables = ("CREATE TABLE t (at timestamp, id int, x real)", f"INSERT INTO t VALUES {rows}")
        execute(f"sqlite:///{folder}/{name}.db", *tables, "CREATE TABLE u AS SELECT at, id + 1 AS id, x FROM t")
    for seed, (place, name) in enumerate((place, name) for place in ("p/q", "r/s") for name in "abc"):
        save(folder / f"photos/{place}/{name}.jpg", encoded(drawn(seed, (48 + 32 * (seed == 0), 32))))
    write_coco(folder / "coco.json", {"b.jpg": {}, "c.jpg": {}}, [("b.jpg", 1, [1, 1, 4, 4], 0)])


def edited(spec, changes):
    spec = copy.deepcopy(spec)
    for path, value in changes.items():
        *sections, key = path.split(".")
        holder = spec
        for name in sections:
            holder = holder.setdefault(name, {})
        holder[key] = copy.deepcopy(value)
        if value is None:
            del holder[key]
    return spec


def outcome(project, spec):
    """Runs the spec, and gives all that a training job would see, with tokens in place of their ids."""
    project.raw = {"name": "data"}
    data = {"id": [1, 2], "x": [3.0, 4.0]} if spec["source"]["kind"] == "memory" else None
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        result = project.declare(**spec).run(source=data and pa.table(data), allow_shrink=True)
    project.dataset = project.root / project.raw["name"]
    release, manifest, rows = open_release(project.dataset), project.manifest(), {}
    for split in release.splits:
        [arrays] = release.batches(split, 99, shuffle=False, lists=3)
        batch = {name: values.tolist() for name, values in arrays.items()}
        for name in (name for name, column in spec["columns"].items() if "vocabulary" in str(column)):
            batch[name] = tokens_of(batch[name], release.vocabulary(name))
        rows[split] = sorted(map(repr, zip(*(batch[name] for name in sorted(batch)), strict=True)))
    counts = {name: partition["rows"] for name, partition in manifest["partitions"].items()}
    features = {name: feature | {"vocabulary_size": None} for name, feature in manifest["features"].items()}
    embedded = [bool(lookup.get("table")) for lookup in manifest.get("lookups", {}).values()]
    files = manifest["layout"], manifest["compression"], len(project.shards()), embedded
    return rows, counts, features, files, result["partitions"]["blocked"], result["refused"]


def tokens_of(ids, vocabulary):
    return [tokens_of(one, vocabulary) for one in ids] if isinstance(ids, list) else vocabulary[ids] or ids


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Gives a folder with the sources and a release of a spec, and that release's outcome."""
    write_sources(sources := tmp_path_factory.mktemp("sources"))
    specs = {}

    @cache
    def build(text):
        project = Project(shutil.copytree(sources, tmp_path_factory.mktemp("built") / "project"))
        return project.folder, outcome(project, specs[text])

    return lambda spec: build(specs.setdefault(repr(spec), spec) and repr(spec))


@pytest.mark.system
@pytest.mark.parametrize("key", [key for key, edit in EDITS.items() if edit])
def test_after_an_edit_a_run_gives_what_a_fresh_build_gives(built, tmp_path, key):
    changes, edit, *same = EDITS[key]
    folder, before = built(spec := edited(TABLE, changes))
    incremental = outcome(Project(shutil.copytree(folder, tmp_path / "project")), edited(spec, edit))
    assert incremental == built(edited(spec, edit))[1]
    assert (incremental == before) == bool(same)
