"""Runs a whole process, and measures it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NIGHTS = 9
Ratios = dict[str, str]
# Linux hands a child its parent's peak memory, so a small process in between does the starting and the counting.
_LAUNCHER = """
import os, sys
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(child, 0)
open(sys.argv[1], "w").write(f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss * 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    memory: int
    printed: dict[str, Any]
    """The last line of its output, if that is JSON."""

    @property
    def inner(self) -> "Cost":
        """With the times that the process took of itself, after start-up."""
        return replace(self, cpu=self.printed["cpu_seconds"], wall=self.printed["wall_seconds"])


def python(*arguments: object, one_core: bool = False, interpreter: Sequence[object] = (sys.executable,)) -> Cost:
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))] if one_core else []
    with tempfile.NamedTemporaryFile("r") as usage:
        command = [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *pinned, *interpreter, *arguments]
        start = time.perf_counter()
        result = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
        wall = time.perf_counter() - start
        if result.returncode:
            raise SystemExit(f"{arguments} failed:\n{result.stderr[-4000:]}")
        cpu, memory = usage.read().split()
    last = result.stdout.strip().rpartition("\n")[2]
    return Cost(float(cpu), wall, int(memory), json.loads(last) if last.startswith("{") else {})


def timed(work: Callable[[], object]) -> dict[str, float]:
    """Within a process, which prints it for `Cost.inner`."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"wall_seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def command(name: str, spec: Path) -> Cost:
    """A command of `shardline`, on the store beside the spec."""
    return python("-m", "shardline", name, spec, "--root", spec.parent / "store", "--json")


def build(spec: Path) -> Cost:
    return command("run", spec)


def median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.cpu)[len(costs) // 2]


def spread(ratios: list[float]) -> str:
    """The median, and the range."""
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare_nights(label: str, costs: dict[int, list[Cost]]) -> str:
    """Shows the median night of a small and a large dataset. Returns the ratio of CPU times, with its quartiles.

    It is taken night by night: the runs of a pair follow each other, so a slow minute weighs on both.
    """
    for size, found in costs.items():
        show(label.format(f"{size:,}"), median(found))
    small, large = costs.values()
    low, middle, high = statistics.quantiles(b.cpu / a.cpu for a, b in zip(small, large, strict=True))
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def dataset(spec: Path) -> Path:
    return spec.parent / "store" / spec.stem


def shard_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*.tfrecord*"))


def show(label: str, cost: Cost, size: int | None = None) -> None:
    megabytes = "" if size is None else f"{size / 1e6:,.1f}"
    print(f"| {label} | {cost.cpu:.2f} | {cost.wall:.2f} | {cost.memory / 1e6:,.0f} | {megabytes} |", flush=True)


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| | CPU s | wall s | peak MB | shards MB |\n| --- | --: | --: | --: | --: |", flush=True)


def require(condition: bool, what: str) -> None:
    if not condition:
        raise SystemExit(f"The sides disagree: {what}")
