"""Compares the reader's three paths with plain tf.data."""

import statistics
from pathlib import Path

from benchmarks import tables
from benchmarks.measure import Ratios, build, dataset, python, require, shard_bytes

LAYOUTS = ("examples", "packed")
CALLS = {"dataset": "`dataset`", "native": "`native=True`", "batches": "`batches`"}
Passes = list[dict[str, float]]


def reading(folder: Path, times: int) -> Ratios:
    rows = tables.write_flights(folder / "table.csv", times)
    tables.flights().assign(id=0).to_csv(folder / "year.csv", index=False)
    specs = {layout: tables.write_spec(folder, layout, "table.csv", output={"layout": layout}) for layout in LAYOUTS}
    daily = tables.write_daily_spec(folder, "daily", "year.csv")
    for spec in (*specs.values(), daily):
        build(spec)
    sides = {f"`{layout}`, {call}": (spec, way) for layout, spec in specs.items() for way, call in CALLS.items()}
    ratios = compare(f"{rows:,} rows", sides | {"batch, then parse": (specs["examples"], "batch-then-parse")}, 512)
    sides = {f"`examples`, {call}": (daily, way) for way, call in CALLS.items()}
    return ratios | compare("365 daily shards", sides | {"batch, then parse": (daily, "batch-then-parse")}, 512)


def lists(folder: Path, times: int) -> Ratios:
    ratios = {}
    for kind, title in (("fixed", "784 floats"), ("ragged", "ragged floats")):
        specs = {name: tables.write_lists(folder, f"{kind}-{name}", name, ragged=kind == "ragged") for name in LAYOUTS}
        for spec in specs.values():
            build(spec)
        sides = {f"`{layout}`, `dataset`": (spec, "dataset") for layout, spec in specs.items()}
        ratios |= compare(title, sides | {"batch, then parse": (specs["examples"], "batch-then-parse")}, 32)
    return ratios


def compare(title: str, sides: dict[str, tuple[Path, str]], batch_size: int) -> Ratios:
    """The last side is the baseline."""
    names, command = [f"{dataset(spec)}:{way}" for spec, way in sides.values()], ("-m", "benchmarks.reading")
    checks = [python(*command, "checksum", name, "--batch-size", batch_size) for name in names]
    require(len({check.printed["checksum"] for check in checks}) == 1, f"the rows of {title}")
    passes = python(*command, "time", *names, "--batch-size", batch_size).printed
    print(f"\n### Reading {title}, in batches of {batch_size}\n")
    print("| | loop CPU s | loop wall s | times as fast | graph wall s | times as fast | peak MB | shards MB |")
    print("| --- |" + " --: |" * 7)
    ratios = {}
    for (label, (spec, _)), check, loop, graph in zip(sides.items(), checks, *passes.values(), strict=True):
        ratios[f"reading {title}: {label}"] = ratio = speedup(passes["loop"][-1], loop)
        spent = (
            ours["cpu_seconds"] / plain["cpu_seconds"] for plain, ours in zip(passes["loop"][-1], loop, strict=True)
        )
        ratios[f"reading {title}: {label}"] += f", in {statistics.median(spent):.2f} of the CPU time"
        cells = [label, median(loop, "cpu"), median(loop, "wall"), ratio]
        cells += [median(graph, "wall"), speedup(passes["graph"][-1], graph)] if all(graph) else ["", ""]
        cells += [f"{check.memory / 1e6:,.0f}", f"{shard_bytes(dataset(spec)) / 1e6:,.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return dict(list(ratios.items())[:-1])


def median(passes: Passes, clock: str) -> str:
    return f"{statistics.median(times[f'{clock}_seconds'] for times in passes):.2f}"


def speedup(baseline: Passes, passes: Passes) -> str:
    """The median of the ratios of wall time, turn by turn."""
    ratios = (plain["wall_seconds"] / ours["wall_seconds"] for plain, ours in zip(baseline, passes, strict=True))
    return f"{statistics.median(ratios):.2f}"
