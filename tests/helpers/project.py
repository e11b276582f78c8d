"""A user's project in a temporary folder, and ways to look at what Shardline made of it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import yaml

import shardline
from shardline import api
from shardline.dataset.dataset import Caller, Location, open_dataset
from shardline.dataset.runs import open_run
from shardline.formats.manifest import SPLITS
from shardline.gate.approvals import Approvals
from shardline.ingest import steps as ingest_steps
from shardline.publish.convert.item import items_of
from shardline.publish.plan.builder import build_plan
from shardline.publish.plan.load import load_inputs
from shardline.spec import load_spec

REPOSITORY = Path(__file__).parents[2]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
HEAVY = ("tensorflow", "apache_beam", "great_expectations")
AT_AND_ID = {"at": {"type": "timestamp", "role": "ignore"}, "id": "int"}
DAILY = {"column": "at", "grain": "day"}


class Project:
    """Its dataset is called `data`, and by default reads `drops/*.csv`."""

    def __init__(self, folder, catalog=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.spec = self.folder / "data.yaml"
        self.root = self.folder / "store"
        self.dataset = self.root / "data"
        self.catalog = catalog
        self.raw = {"name": "data", "source": {"kind": "csv", "path": "drops/*.csv"}}

    @property
    def location(self):
        return Location(self.root, self.catalog)

    def declare(self, columns=None, **keys):
        """Sets keys of the spec. None removes one."""
        merged = self.raw | ({"columns": columns} if columns else {}) | keys
        self.raw = {key: value for key, value in merged.items() if value is not None}
        self.spec.write_text(yaml.safe_dump(self.raw, sort_keys=False, allow_unicode=True))
        return self

    def drop(self, name, *lines):
        file = self.folder / "drops" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(lines[0] if isinstance(lines[0], bytes) else "".join(f"{line}\n" for line in lines).encode())
        return file

    def expect(self, *expectations):
        (self.folder / "suite.json").write_text(json.dumps({"name": "suite", "expectations": expectations}))
        return self.declare(expectations="suite.json")

    def run(self, **options):
        return shardline.run(self.spec, root=self.root, catalog=self.catalog, **options)

    def ingest(self, start=None, end=None, **flags):
        return api.ingest(load_spec(self.spec), Caller(self.location), api.Dates.parse(start, end), **flags).as_json()

    def ingest_at(self, now):
        """An ingest that begins at the time `now`."""
        with open_run(load_spec(self.spec), "ingest", Caller(self.location), "write") as context:
            return ingest_steps.ingest(replace(context, now=now), api.Dates(), Approvals()).as_json()

    def publish(self, allow_shrink=False, **flags):
        request = api.RefitRequest(**flags)
        return api.publish(load_spec(self.spec), Caller(self.location), request, allow_shrink=allow_shrink).as_json()

    def plan(self, start=None, end=None, refit=False, reset_vocabulary=False, **flags):
        dates, request = api.Dates.parse(start, end), api.RefitRequest(refit, reset_vocabulary)
        return api.plan(load_spec(self.spec), Caller(self.location), dates, request, **flags).as_json()

    def forget(self, file):
        return api.forget(load_spec(self.spec), Caller(self.location), file).as_json()

    def erase(self, *values, column="user", **flags):
        columns = [column] if isinstance(column, str) else column
        return api.erase(load_spec(self.spec), Caller(self.location), columns, values, **flags).as_json()

    def cli(self, *arguments, watch=()):
        """Runs the command in a new process. `result.imported` has those of `watch` that it imported."""
        timing = ["-X", "importtime"] if watch else []
        # Libraries are imported while standard error is diverted, unless the run is verbose.
        verbose = ["-v"] if watch else []
        where = ["--root", self.root, *(["--catalog", self.catalog] if self.catalog else [])]
        command = [sys.executable, *timing, "-m", "shardline", *arguments, *where, *verbose]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=self.folder)
        modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        result.imported = modules.intersection(watch)
        return result

    def verify(self, version="", **flags):
        return api.verify(f"data@{version}".rstrip("@"), Caller(self.location), **flags).as_json()

    def report(self, version=""):
        written = api.report(f"data@{version}".rstrip("@"), self.location, self.folder / "report.html", None)
        return Path(written.report).read_text()

    def gc(self, **options):
        return api.gc("data", self.location, **{"keep": 1, "grace_days": 0} | options).as_json()

    def plan_inputs(self, **flags):
        with open_run(load_spec(self.spec), "plan", Caller(self.location), "read") as context:
            return load_inputs(context, api.RefitRequest(**flags))

    def planned(self, **flags):
        return build_plan(self.plan_inputs(**flags))

    def items(self):
        """The work items of all the next release's shards."""
        inputs = self.plan_inputs()
        transform = build_plan(inputs).transform
        return [item for s in inputs.contents.stagings for item in items_of(s, transform, inputs.spec.output)]

    def states(self):
        with open_dataset(self.raw["name"], self.location, "read") as dataset:
            return dataset.catalog.partitions()

    def staged(self, *columns):
        """The last good rows of all partitions, with `partition` and `split`. With columns, as sorted tuples."""
        rows = [
            row | {"partition": name, "split": SPLITS[row["__split"]]}
            for name, state in sorted(self.states().items())
            for part in (state.good.parts if state.good else [])
            for row in pq.read_table(self.dataset / f"staged/{part.fingerprint}.parquet").to_pylist()
        ]
        if not columns:
            return rows
        picked = [tuple(row[name] for name in columns) for row in rows]
        picked.sort(key=lambda row: [(value is not None, value) for value in row])
        return [row[0] for row in picked] if len(columns) == 1 else picked

    def releasable(self, *columns):
        """As `staged`, but only the rows that the next release would hold."""
        held = {staging.partition for staging in self.plan_inputs().contents.stagings}
        rows = [row[1:] for row in self.staged("partition", *columns) if row[0] in held]
        return sorted(row[0] if len(columns) == 1 else row for row in rows)

    def day(self, number, count=10, name=None, month=1):
        """Delivers a day of 2024 as `at,id`. Its ids begin at a thousand times its number."""
        rows = (f"2024-{month:02d}-{number:02d}T12:00,{number * 1000 + n}" for n in range(count))
        return self.drop(name or f"{month:02d}-{number:02d}.csv", "at,id", *rows)

    def files(self):
        """The bytes of every file of the dataset, by path."""
        return {file: file.read_bytes() for file in self.dataset.rglob("*") if file.is_file()}

    def quarantined(self):
        """Every row that was ever quarantined, as (file, row, reason, value)."""
        tables = [pq.read_table(file) for file in self.dataset.glob("quarantine/*.parquet")]
        return sorted(tuple(row.values())[:4] for table in tables for row in table.to_pylist())

    def manifest(self, version=None):
        files = sorted(self.dataset.glob("releases/*.json"))
        return json.loads((self.dataset / f"releases/{version:06d}.json" if version else files[-1]).read_text())

    def shards(self, version=None):
        return [shard for split in self.manifest(version)["splits"].values() for shard in split["shards"]]

    def records(self, split="train", version=None, by=None):
        """A split's rows as dicts of lists, read with nothing but TensorFlow."""
        import tensorflow as tf

        manifest = self.manifest(version)
        files = [str(self.dataset / shard["path"]) for shard in manifest["splits"][split]["shards"]]
        rows = []
        for record in tf.data.TFRecordDataset(files, manifest["compression"].upper().replace("NONE", "")):
            features = tf.train.Example.FromString(record.numpy()).features.feature
            rows.append({name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()})
        return sorted(rows, key=lambda row: row[by]) if by else rows

    def column(self, name, by="id", **which):
        """One scalar feature, in the order of another."""
        return [row[name][0] for row in self.records(by=by, **which)]


def expectation(kind, severity="critical", **kwargs):
    return {"type": f"expect_{kind}", "kwargs": kwargs, "severity": severity}
