"""A user's project in a temporary folder, and ways to look at what Shardline made of it."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml

import shardline
from shardline.manifest import SPLITS
from shardline.pipeline import api
from shardline.pipeline.dataset import Location, open_dataset
from shardline.pipeline.gc import collect
from shardline.pipeline.plan import make_plan
from shardline.pipeline.verify import verify
from shardline.pipeline.work import Caller, start_work
from shardline.spec import load_spec

REPOSITORY = Path(__file__).parent.parent
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
HEAVY = ("tensorflow", "apache_beam", "great_expectations")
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
        options = api.Options(api.as_date(start, "start"), api.as_date(end, "end"), **flags)
        return api.ingest(load_spec(self.spec), Caller(self.location), options)

    def publish(self, **flags):
        return api.publish(load_spec(self.spec), Caller(self.location), api.Options(**flags))

    def plan(self, **flags):
        return api.plan(load_spec(self.spec), Caller(self.location), api.Options(**flags))

    def forget(self, file):
        return api.forget(load_spec(self.spec), Caller(self.location), file)

    def cli(self, *arguments, watch=()):
        """Runs the command in a new process. `result.imported` has those of `watch` that it imported."""
        timing = ["-X", "importtime"] if watch else []
        # Libraries are imported while standard error is diverted, unless the run is verbose.
        where = ["--root", self.root, *(["--catalog", self.catalog] if self.catalog else []), *["-v"] * bool(watch)]
        command = [sys.executable, *timing, "-m", "shardline", *arguments, *where]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=self.folder)
        modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        result.imported = modules.intersection(watch)
        return result

    def verify(self, version="", **flags):
        return verify(f"data@{version}".rstrip("@"), Caller(self.location), **flags)

    def gc(self, **options):
        return collect("data", self.location, **{"keep": 1, "grace_days": 0} | options)

    def planned(self, **flags):
        with start_work(load_spec(self.spec), "plan", Caller(self.location), dry=True) as work:
            return make_plan(work, **flags)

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
