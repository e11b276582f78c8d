"""Whole builds from CSV: against other tools, against the last release, and of many files against one."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import tables
from benchmarks.measure import (
    NIGHTS,
    ROOT,
    Cost,
    Ratios,
    build,
    command,
    dataset,
    heading,
    median,
    python,
    require,
    shard_bytes,
    show,
    spread,
)

LAST_RELEASE = "d1a28a6"
TURNS = 5
_STORED = ("sources", "fragments", "staged", "profiles", "shards")
_ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def writing(folder: Path, times: int) -> Ratios:
    rows = tables.write_flights(table := folder / "table.csv", times)
    tables.write_flights(folder / "small.csv", max(times // 10, 1))
    heading(f"Building {rows:,} rows from CSV")
    spec = tables.write_spec(folder, "checked", "table.csv", expectations=tables.write_suite(folder))
    show("Shardline, with a suite of 10", build(spec), shard_bytes(dataset(spec)))
    spec = tables.write_spec(folder, "small", "small.csv")
    show("Shardline, a tenth of the rows", small := build(spec), shard_bytes(dataset(spec)))
    spec, others, builds = tables.write_spec(folder, "ours", "table.csv"), {}, []
    # Ours runs before, between and after the others, since the machine's speed drifts.
    for module, label in (("beam_tft", "Beam and TFT"), ("pandas_loop", "pandas loop")):
        builds.append(afresh(spec))
        others[module] = python("-m", f"benchmarks.{module}", table, folder / module)
        show(label, others[module], shard_bytes(folder / module))
    show("Shardline", ours := median([*builds, afresh(spec)]), size := shard_bytes(dataset(spec)))
    agreed = python("-m", "benchmarks.agree", dataset(spec), *(folder / module for module in others))
    require(agreed.printed["rows"] == rows, "the number of rows")
    stage = ("-m", "benchmarks.conversion", spec)
    one, both = (python(*stage, folder / f"cores-{one}", one_core=one).inner for one in (True, False))
    require(one.printed["sha256"] == both.printed["sha256"], "shards from one core and from all")
    show("Shardline's conversion alone, one core", one)
    show("Shardline's conversion alone, all cores", both)
    return {
        "full build: less CPU time than Beam and TFT": f"{others['beam_tft'].cpu / ours.cpu:.1f}",
        "full build: shard bytes against Beam and TFT": f"{size / shard_bytes(folder / 'beam_tft'):.2f}",
        "full build: less CPU time than the pandas loop": f"{others['pandas_loop'].cpu / ours.cpu:.1f}",
        "conversion: rows per CPU second against Beam and TFT": f"{others['beam_tft'].cpu / both.cpu:.1f}",
        "conversion: all cores against one": f"{one.wall / both.wall:.2f}",
        "peak memory at 10 times the rows": f"{ours.memory / small.memory:.2f}",
        "the store over the CSV": store_size(spec, table.stat().st_size),
    }


def rivals(folder: Path, times: int) -> Ratios:
    """Ray Data gets a tenth of the rows, as all of them would take it a quarter of an hour."""
    interpreter = rivals_python()
    heading("Ray Data and Polars")
    rows = tables.write_flights(small := folder / "small.csv", max(times // 10, 1))
    spec = tables.write_spec(folder, "small", "small.csv")
    show(f"Shardline, {rows:,} rows", few := median([afresh(spec) for _ in range(3)]), shard_bytes(dataset(spec)))
    # Ray's daemons leave their children's times unreported, so this counts what the whole machine used.
    before = _machine_seconds()
    ray = python("-m", "benchmarks.ray_data", small, folder / "ray", interpreter=[*_ISOLATED, interpreter])
    show(f"Ray Data, {rows:,} rows", ray := replace(ray, cpu=_machine_seconds() - before), shard_bytes(folder / "ray"))
    python("-m", "benchmarks.agree", "--any-ids", dataset(spec), folder / "ray")

    rows = tables.write_flights(folder / "table.csv", times)
    floor = ("-m", "benchmarks.polars_floor", spec := tables.write_spec(folder, "ours", "table.csv"))
    pairs = [(afresh(spec), python(*floor, folder / "polars", interpreter=[interpreter])) for _ in range(3)]
    show(f"Shardline, {rows:,} rows", median([ours for ours, _ in pairs]), shard_bytes(dataset(spec)))
    show(f"Polars, {rows:,} rows", median([polars for _, polars in pairs]), bytes_in(folder / "polars"))
    python("-m", "benchmarks.agree", dataset(spec), folder / "polars")
    return {
        "a tenth of the rows: less CPU time than Ray Data": f"{ray.cpu / few.cpu:.1f}",
        "full build: CPU time over Polars'": spread([ours.cpu / polars.cpu for ours, polars in pairs]),
    }


def last_release(folder: Path, times: int) -> Ratios:
    """Its code comes from the repository's history, and runs on the same libraries."""
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "etl"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    python("-m", "compileall", "-q", folder / "etl", ROOT / "etl")
    rows = tables.write_flights(folder / "table.csv", times)
    tables.write_days(folder / "days")
    heading(f"This code against {LAST_RELEASE}")
    sides = {folder / "then": folder / "etl", folder / "now": ROOT / "etl"}
    for side in sides:
        side.mkdir()
    whole = {tables.write_spec(side, "ours", "../table.csv"): source for side, source in sides.items()}
    daily = {tables.write_daily_spec(side, "days", "../days"): source for side, source in sides.items()}

    def in_turn(run: Callable[[Path, Path], Cost], specs: dict[Path, Path], turn: int) -> list[Cost]:
        """Each side goes first in every other turn."""
        order = -1 if turn % 2 else 1
        return [run(spec, source) for spec, source in list(specs.items())[::order]][::order]

    def night(day: int) -> list[Cost]:
        rows = tables.flights().assign(id=0, date=f"2014-01-{day + 1:02d}").sample(900, random_state=day)
        rows.to_csv(folder / f"days/new{day}.csv", index=False)
        return in_turn(_run, daily, day)

    pairs = {
        f"a full build of {rows:,} rows": [in_turn(afresh, whole, turn) for turn in range(TURNS)],
        "a first build of 365 days": [in_turn(afresh, daily, turn) for turn in range(TURNS)],
        "a night": [night(day) for day in range(NIGHTS)],
        "nothing to do": [in_turn(_run, daily, turn) for turn in range(NIGHTS)],
    }
    require(len(set(map(_records_hash, whole))) == 1, "the records' bytes")
    for work, found in pairs.items():
        show(f"{work}, {LAST_RELEASE}", median([old for old, _ in found]))
        show(f"{work}, this code", median([new for _, new in found]))
    return {
        f"{work}: CPU time over {LAST_RELEASE}'s": spread([new.cpu / old.cpu for old, new in found])
        for work, found in pairs.items()
    }


def long_ledger(folder: Path, times: int) -> Ratios:
    heading("A first ingest of files with one row")
    costs = {}
    for count in (2000, 20_000):
        (folder / str(count)).mkdir()
        for number in range(count):
            (folder / f"{count}/{number}.csv").write_text(f"id\n{number}\n")
        spec = {"name": f"files{count}", "source": {"kind": "csv", "path": str(count)}, "columns": {"id": "int"}}
        (file := folder / f"files{count}.yaml").write_text(json.dumps(spec))
        show(f"{count:,} files", cost := command("ingest", file))
        require(cost.printed["ingest"]["rows"]["written"] == count, "the number of rows")
        costs[count] = 1000 * cost.cpu / count
    return {f"CPU ms a file, among {count:,}": f"{each:.1f}" for count, each in costs.items()}


def many_files(folder: Path, times: int) -> Ratios:
    tables.write_days(folder / "days")
    tables.write_flights(folder / "table.csv", 1)
    heading("The first build of a year")
    specs = {
        "365 files and partitions": tables.write_daily_spec(folder, "days", "days"),
        "365 files, one partition": tables.write_spec(folder, "files", "days"),
        "one file and partition": tables.write_spec(folder, "one", "table.csv"),
    }
    turns = [[afresh(spec) for spec in specs.values()] for _ in range(TURNS)]
    require(len({cost.printed["rows"]["written"] for turn in turns for cost in turn}) == 1, "the number of rows")
    for index, (label, spec) in enumerate(specs.items()):
        show(label, median([turn[index] for turn in turns]), shard_bytes(dataset(spec)))
    return {
        "365 partitions: CPU time over one from the same files": spread([a.cpu / b.cpu for a, b, _ in turns]),
        "365 partitions: CPU time over one from one file": spread([a.cpu / c.cpu for a, _, c in turns]),
        "the store of 365 partitions over the CSV": store_size(folder / "days.yaml", bytes_in(folder / "days")),
    }


def large(folder: Path, times: int) -> Ratios:
    rows = tables.write_flights(folder / "table.csv", -(-3_000_000 * times // 327_346))
    heading(f"One partition of {rows:,} rows, with a key and a suite of 10")
    spec = tables.write_spec(folder, "large", "table.csv", key="id", expectations=tables.write_suite(folder))
    show("Shardline", cost := build(spec), shard_bytes(dataset(spec)))
    counts = cost.printed["rows"]
    late = int((tables.flights().dep_delay > 720).sum()) * (rows // 327_346)
    require((counts["read"], counts["quarantined"], counts["written"]) == (rows, late, rows - late), "row counts")
    return {"one large partition: peak memory in GB": f"{cost.memory / 1e9:.2f}"}


def afresh(spec: Path, source: Path | None = None) -> Cost:
    """A first build, with a catalog of its own."""
    shutil.rmtree(dataset(spec), ignore_errors=True)
    spec.with_suffix(".sqlite").unlink(missing_ok=True)
    os.sync()  # or this build would wait for the last one's writes
    return _run(spec, source)


def _run(spec: Path, source: Path | None) -> Cost:
    """`source` is the folder of another version of Shardline."""
    options = ("--root", spec.parent / "store", "--catalog", f"sqlite:///{spec.with_suffix('.sqlite')}", "--json")
    prefix = ["env", f"PYTHONPATH={source}"] if source else []
    return python("-m", "shardline", "run", spec, *options, interpreter=[*prefix, sys.executable])


def rivals_python() -> Path:
    home, uv = ROOT / "build/rivals", Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, home], check=True)
    wanted = ["-r", ROOT / "benchmarks/rivals.txt", "-c", ROOT / "constraints.txt"]
    subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", home, *wanted], check=True)
    return home / "bin/python"


def _machine_seconds() -> float:
    used = psutil.cpu_times()
    return used.user + used.nice + used.system


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def store_size(spec: Path, source_bytes: int) -> str:
    parts = (f"{name} {bytes_in(dataset(spec) / name) / source_bytes:.2f}" for name in _STORED)
    return f"{bytes_in(dataset(spec)) / source_bytes:.2f} ({', '.join(parts)})"


def _records_hash(spec: Path) -> str:
    """Of the first release's records, however they are compressed and divided."""
    manifest, digest = json.loads((dataset(spec) / "releases/000001.json").read_text()), hashlib.sha256()
    for shard in manifest["splits"]["train"]["shards"]:
        digest.update(gzip.decompress((dataset(spec) / shard["path"]).read_bytes()))
    return digest.hexdigest()
