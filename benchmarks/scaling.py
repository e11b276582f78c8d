"""How ingest gains from a second core, and what a build costs the driver when a cluster does the work."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import tables
from benchmarks.measure import Cost, Ratios, heading, median, python, require, show, spread
from examples.private_postgres import free_port

PAIRS = 3


def from_scratch(name: str, spec: Path, *options: str, one_core: bool = False) -> tuple[Cost, set[str]]:
    """A command's cost on an empty store, and the fingerprints of the parts that it staged."""
    store = spec.parent / "store"
    cost = python("-m", "shardline", name, spec, "--root", store, "--json", *options, one_core=one_core)
    parts = {file.name for file in store.glob("*/staged/*")}
    shutil.rmtree(store)
    return cost, parts


def ingest_cores(folder: Path, times: int) -> Ratios:
    tables.write_days(folder / "days")
    count = tables.write_flights(folder / "table.csv", times)
    larger = tables.write_flights(folder / "larger.csv", 4 * times)
    checked = {"key": "id", "expectations": tables.write_suite(folder)}
    specs = {
        "365 files": tables.write_daily_spec(folder, "days", "days"),
        f"one file of {count:,} rows": tables.write_spec(folder, "large", "table.csv"),
        "that file, with a key and a suite of 10": tables.write_spec(folder, "checked", "table.csv", **checked),
        f"one file of {larger:,} rows": tables.write_spec(folder, "larger", "larger.csv"),
    }
    heading("Ingest on one core and on all")
    ratios = {}
    for label, spec in specs.items():
        pairs = [[from_scratch("ingest", spec, one_core=one) for one in (True, False)] for _ in range(PAIRS)]
        require(all(one[1] == every[1] for one, every in pairs), "parts from one core and from all")
        for side, cores in enumerate(("one core", "all cores")):
            show(f"{label}, {cores}", median([pair[side][0] for pair in pairs]))
        found = [one[0].wall / every[0].wall for one, every in pairs]
        ratios[f"ingest of {label}: all cores against one"] = spread(found)
    return ratios


def driver(folder: Path, times: int) -> Ratios:
    specs = {}
    for name, copies in (("small", max(times // 10, 1)), ("large", times)):
        rows = tables.write_flights(folder / f"{name}.csv", copies)
        specs[rows] = tables.write_spec(folder, name, f"{name}.csv", key="id", expectations=tables.write_suite(folder))
    heading("The driver of a full build on Dask, with a key and a suite of 10")
    with _dask_cluster() as address:
        options = ("--runner", "dask", "--beam-option", f"dask_client_address={address}")
        pairs = [[from_scratch("run", spec, *options)[0] for spec in specs.values()] for _ in range(PAIRS)]
    for side, rows in enumerate(specs):
        require(all(pair[side].printed["rows"]["read"] == rows for pair in pairs), "the number of rows")
        show(f"{rows:,} rows", median([pair[side] for pair in pairs]))
    return {"the driver's CPU time at 10 times the rows": spread([b.cpu / a.cpu for a, b in pairs])}


@contextmanager
def _dask_cluster() -> Iterator[str]:
    """Two workers on loopback. The driver is not their parent, so their time is not counted as its own."""
    port, own = free_port(), ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["distributed.cli.dask_worker", f"127.0.0.1:{port}", "--no-nanny", "--nthreads", "1"]
    commands = [["distributed.cli.dask_scheduler", "--port", str(port)], worker, worker]
    started = [subprocess.Popen([sys.executable, "-m", *one, *own], stderr=subprocess.DEVNULL) for one in commands]
    try:
        yield f"127.0.0.1:{port}"
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait()
