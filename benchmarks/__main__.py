"""Runs each comparison side by side, checks that the sides agree, and prints Markdown. Run by `make bench`."""

import argparse
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks import tables
from benchmarks.aggregates import aggregate_nights, aggregates, one_key
from benchmarks.alarms import alarms
from benchmarks.builds import large, last_release, long_ledger, many_files, rivals, writing
from benchmarks.erasing import erasing
from benchmarks.growth import many_partitions, many_tokens, plan_memory
from benchmarks.images import images
from benchmarks.interfaces import interfaces
from benchmarks.lookups import large_lookups, lookup_nights, overwritten_lookup
from benchmarks.measure import (
    NIGHTS,
    ROOT,
    Cost,
    Ratios,
    build,
    compare_nights,
    dataset,
    heading,
    median,
    python,
    require,
    shard_bytes,
    show,
)
from benchmarks.readers import lists, reading
from benchmarks.scaling import driver, ingest_cores
from benchmarks.shapes import many_clicks, reading_shapes, shapes
from benchmarks.tab import tab
from examples.flights_data import write_all_drops


def nights(folder: Path, times: int) -> Ratios:
    flights = tables.flights().assign(id=0)
    days = dict(iter(flights.groupby("date")))
    heading("One night")
    specs = {}
    for length in (30, 365):
        (folder / str(length)).mkdir()
        for day in list(days)[-length:]:
            days[day].to_csv(folder / f"{length}/{day}.csv", index=False)
        specs[length] = tables.write_daily_spec(folder, f"days{length}", str(length))
        show(f"the first build of {length} days", build(specs[length]), shard_bytes(dataset(specs[length])))
    costs: dict[int, list[Cost]] = {length: [] for length in specs}
    for day in range(1, NIGHTS + 1):
        for length, spec in specs.items():
            # The history's own rows, under a new date, so that neither side drifts.
            rows = flights[flights.date >= list(days)[-length]].sample(900, random_state=day)
            rows.assign(date=f"2014-01-{day:02d}").to_csv(folder / f"{length}/new{day}.csv", index=False)
            costs[length].append(cost := build(spec))
            require(cost.printed["partitions"]["converted"] == 1, "a night converted more than its day")
    ratio = compare_nights("one new day on {} days", costs)
    show(f"nothing to do, on {365 + NIGHTS} days", idle := median([build(specs[365]) for _ in range(3)]))
    require(not idle.printed["published"], "an idle run published")
    show("`import tensorflow`", importing := median([python("-c", "import tensorflow") for _ in range(3)]))
    return {
        "one new day on 365 days against 30": ratio,
        "nothing to do against importing TensorFlow": f"{idle.wall / importing.wall:.2f}",
    }


def serving(folder: Path, times: int) -> Ratios:
    write_all_drops(folder / "drops", last="2013-01-31")
    spec = yaml.safe_load((ROOT / "schemas/flights.yaml").read_text().replace("../drops", "drops"))
    spec |= {"expectations": None}
    (file := folder / "flights.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    build(file)
    printed = python("-m", "benchmarks.serving", dataset(file), folder / "model").printed
    require(printed["agree"], "the signatures' predictions")
    print("\n### One request\n\n| | median ms | 99th percentile ms |\n| --- | --: | --: |")
    for label, (middle, slow) in printed["milliseconds"].items():
        print(f"| {label} | {middle:.2f} | {slow:.2f} |")
    return {"one raw request, in ms": f"{printed['milliseconds']['`serving_raw`'][0]:.2f}"}


BENCHMARKS: dict[str, Callable[[Path, int], Ratios]] = {
    f.__name__: f
    for group in (
        (writing, rivals, last_release, many_files, long_ledger),
        (shapes, reading_shapes, many_clicks),
        (ingest_cores, driver, nights, many_partitions, many_tokens, plan_memory),
        (reading, lists, images, large, large_lookups, lookup_nights, overwritten_lookup, serving, tab, alarms),
        (aggregates, aggregate_nights, one_key, erasing, interfaces),
    )
    for f in group
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--times", type=int, default=10, help="how many times over the table holds the flights")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    for name in ("SHARDLINE_ROOT", "SHARDLINE_CATALOG"):
        os.environ.pop(name, None)
    print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
    ratios = {}
    for name in arguments.names or BENCHMARKS:
        folder = ROOT / "build/bench" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        ratios |= BENCHMARKS[name](folder, arguments.times)
        shutil.rmtree(folder)
    print(
        "\n### Ratios\n\n| | |\n| --- | --: |", *(f"| {what} | {value} |" for what, value in ratios.items()), sep="\n"
    )


main()
