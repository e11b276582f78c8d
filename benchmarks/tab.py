"""How long the pages of Airflow's tab take to make, for a long dataset and a wide one."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.growth import daily_dataset, deliver
from benchmarks.measure import Ratios, build, require, timed
from shardline import api

_DAY = "2023-12-29"
_PAGES = {
    "health": api.PageRequest(),
    "a partition": api.PageRequest("partition", partition=_DAY),
    "a comparison": api.PageRequest("compare"),
    "a release": api.PageRequest("release"),
    "a release, with all partitions charted": api.PageRequest("release", whole=True),
}


def tab(folder: Path, times: int) -> Ratios:
    """Each dataset's second release adds a day, and has all labels of an earlier one turned to 0."""
    flights, random = tables.flights(), np.random.default_rng(0)
    wide = {f"x{n}": {"type": "float"} if n % 5 else {"type": "string"} for n in range(100 * times - 1)}

    def drawn() -> pd.DataFrame:
        return flights.iloc[random.integers(len(flights), size=200)]

    def made_up() -> pd.DataFrame:
        cells = {
            name: random.normal(size=500).round(3) if keys["type"] == "float" else random.choice(list("abcde"), 500)
            for name, keys in wide.items()
        }
        return pd.DataFrame(cells | {"late": random.binomial(1, 0.25, 500)})

    shapes = {
        "long": (tables.COLUMNS, drawn, 500 * times),
        "wide": (wide | {"late": {"type": "int", "role": "label"}}, made_up, 30),
    }
    print("\n### The tab\n\n| | page | seconds | kB |\n| --- | --- | --: | --: |")
    for name, (columns, rows, days) in shapes.items():
        build(spec := daily_dataset(folder, name, columns, [rows() for _ in range(days)], anomalies="warn"))
        deliver(spec, -2, rows().assign(late=0))
        deliver(spec, 1, rows())
        build(spec)
        features = sum(keys.get("role") != "ignore" for keys in columns.values())
        show_pages(folder, name, f"{days + 1:,} partitions of {features:,} features")
    return {}


def show_pages(folder: Path, name: str, label: str) -> None:
    location, tab = api.Location(folder / "store"), api.Tab(name, "ingest", "publish", str)
    for title, request in _PAGES.items():
        make = partial(api.tab_page, name, location, request, tab)
        require(_DAY in (page := make()) and "the rate of late" in page.lower(), f"the ruined day in {title}")
        seconds = statistics.median(timed(make)["wall_seconds"] for _ in range(3))
        print(f"| {label} | {title} | {seconds:.1f} | {len(page) / 1e3:,.0f} |", flush=True)
    seconds = timed(partial(api.report, name, location, file := folder / f"{name}.html", None))["wall_seconds"]
    print(f"| {label} | `shardline report` | {seconds:.1f} | {file.stat().st_size / 1e3:,.0f} |", flush=True)
