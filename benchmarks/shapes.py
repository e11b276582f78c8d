"""Whole builds of tables of other shapes beside Polars, their reading, and a click log with millions of tokens."""

import json
import shutil
from pathlib import Path

from benchmarks.builds import afresh, bytes_in, rivals_python
from benchmarks.measure import (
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
    spread,
)
from benchmarks.readers import CALLS, compare
from benchmarks.shape_tables import CLICKS, SHAPES, spec_file, write_clicks

TURNS = 3
CLICK_NIGHTS = 5


def shapes(folder: Path, times: int) -> Ratios:
    interpreter, ratios = rivals_python(), {}
    heading("Other shapes")
    for name, write in SHAPES.items():
        (own := folder / name).mkdir()
        spec = write(own, times / 10)
        source_bytes, floor = bytes_in(own), ("-m", "benchmarks.polars_floor", spec, own / "polars")
        pairs = [(afresh(spec), python(*floor, interpreter=[interpreter])) for _ in range(TURNS)]
        python("-m", "benchmarks.same_sums", dataset(spec), own / "polars")
        show(f"{name}, Shardline", median([ours for ours, _ in pairs]), shard_bytes(dataset(spec)))
        show(f"{name}, Polars", median([polars for _, polars in pairs]), bytes_in(own / "polars"))
        ratios[f"{name}: CPU time over Polars'"] = spread([ours.cpu / polars.cpu for ours, polars in pairs])
        ratios[f"{name}: the store over the source"] = f"{bytes_in(dataset(spec)) / source_bytes:.2f}"
        beams = python("-m", "benchmarks.beam_size", dataset(spec)).printed["ratio"]
        ratios[f"{name}: shard bytes against Beam and TFT"] = f"{beams:.2f}"
        shutil.rmtree(own)
    return ratios


def reading_shapes(folder: Path, times: int) -> Ratios:
    ratios = {}
    for name, write in SHAPES.items():
        (own := folder / name).mkdir()
        build(spec := write(own, times / 10))
        sides = {call: (spec, way) for way, call in CALLS.items()}
        ratios |= compare(name, sides | {"batch, then parse": (spec, "batch-then-parse")}, 512)
        shutil.rmtree(own)
    return ratios


def many_clicks(folder: Path, times: int) -> Ratios:
    heading("Clicks in ten daily partitions")
    columns, specs, ratios = CLICKS | {"day": {"type": "date", "role": "ignore"}}, {}, {}
    for rows in (100_000 * times, 1_000_000 * times):
        for day in range(1, 11):
            write_clicks(folder / f"{rows}/{day}.csv", rows // 10, day, day=f"2024-01-{day:02d}")
        specs[rows] = spec_file(folder, f"clicks{rows}", str(rows), columns, partition={"column": "day"})
        show(f"the first build of {rows:,}", cost := build(specs[rows]), shard_bytes(dataset(specs[rows])))
        features = json.loads((dataset(specs[rows]) / "releases/000001.json").read_text())["features"]
        ratios[f"ids of {rows:,} clicks"] = f"{sum(one.get('vocabulary_size') or 0 for one in features.values()):,}"
        ratios[f"peak GB of {rows:,} clicks"] = f"{cost.memory / 1e9:.2f}"
    costs: dict[int, list[Cost]] = {rows: [] for rows in specs}
    for day in range(11, 11 + CLICK_NIGHTS):
        for rows, spec in specs.items():
            write_clicks(folder / f"{rows}/{day}.csv", 10_000 * times, day, day=f"2024-01-{day:02d}")
            costs[rows].append(cost := build(spec))
            require(cost.printed["published"], "a night published nothing")
    return ratios | {"a night on ten times the clicks": compare_nights("a night on {}", costs)}
