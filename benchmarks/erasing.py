"""What an erasure costs, and what it adds to each later night. A plane stands in for a person."""

import shutil
from pathlib import Path

from benchmarks import tables
from benchmarks.measure import Cost, Ratios, build, compare_nights, heading, median, python, require, show, spread

PLANE = "N14228"
PAIRS = 5


def erasing(folder: Path, times: int) -> Ratios:
    return _nights(folder / "nights") | _large_file(folder / "large", times)


def erase(spec: Path, *options: str, one_core: bool = False) -> Cost:
    arguments = ["erase", spec, "--root", spec.parent / "store", "--column", "tailnum", "--value", PLANE, "--purge"]
    cost = python("-m", "shardline", *arguments, *options, "--json", one_core=one_core)
    require(cost.printed["purged"] and cost.printed["erased"] > 0, "the purge")
    return cost


def _nights(folder: Path) -> Ratios:
    """Each night brings all flights under a new date, those of the plane included."""
    (drops := folder / "drops").mkdir(parents=True)
    flights = tables.flights().assign(id=0)
    flights.assign(date="2014-01-01").to_csv(drops / "1.csv", index=False)
    specs = {people: tables.write_daily_spec(folder, f"erased{people}", "drops") for people in (0, 1)}
    for spec in specs.values():
        build(spec)
    erase(specs[1])
    costs: dict[int, list[Cost]] = {people: [] for people in specs}
    for day in range(2, 2 + 2 * PAIRS):
        flights.assign(date=f"2014-01-{day:02d}").to_csv(drops / f"{day}.csv", index=False)
        for people, spec in specs.items():
            costs[people].append(build(spec))
    require(costs[1][-1].printed["rows"]["filtered"] > 0, "the erased rows of a night")
    heading("A night after an erasure")
    return {"a night after an erasure": compare_nights(f"{len(flights):,} new rows, with {{}} erased", costs)}


def _large_file(folder: Path, times: int) -> Ratios:
    (drops := folder / "drops").mkdir(parents=True)
    tables.flights().assign(id=-1).to_csv(drops / "small.csv", index=False)
    specs = [tables.write_spec(folder, name, "drops") for name in ("plain", "erased")]
    store, saved = folder / "store", folder / "saved"

    def restored() -> None:
        shutil.rmtree(store)
        shutil.copytree(saved, store)

    def ingest(spec: Path, *, one_core: bool = False) -> Cost:
        restored()
        return python("-m", "shardline", "ingest", spec, "--root", store, "--json", one_core=one_core)

    for spec in specs:
        build(spec)
    erase(specs[1])
    shutil.copytree(store, saved)
    rows = tables.write_flights(drops / "large.csv", times)
    pairs = [[ingest(spec) for spec in specs] for _ in range(PAIRS)]
    heading(f"One new file of {rows:,} rows")
    show("ingest", median([pair[0] for pair in pairs]))
    show("ingest after an erasure", median([pair[1] for pair in pairs]))
    show("the same on one core", ingest(specs[1], one_core=True))
    restored()
    build(specs[0])
    shutil.rmtree(saved)
    shutil.copytree(store, saved)
    for one_core in (True, False):
        restored()
        show(f"`erase --purge` on {'one core' if one_core else 'all cores'}", erase(specs[0], one_core=one_core))
    return {"ingest of a large file after an erasure": spread([b.cpu / a.cpu for a, b in pairs])}
