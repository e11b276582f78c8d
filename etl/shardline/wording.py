"""Counts and lists as messages spell them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def figure(value: float) -> str:
    """Four significant digits, but a large number in full."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def spans(numbers: list[int]) -> str:
    """Ascending numbers as `1-3, 7`."""
    runs = stretches(numbers, lambda earlier, later: later == earlier + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def ranges(names: Iterable[str], follows: Callable[[str, str], bool], most: int = 4) -> str:
    """Ascending partitions as `2013-01-01 to 2013-01-05, 2013-01-09`."""
    runs = stretches(names, follows)
    shown = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs[:most])
    return shown + (f" and {sum(map(len, runs[most:])):,} more" if runs[most:] else "")


def stretches(values: Iterable[T], follows: Callable[[T, T], bool]) -> list[list[T]]:
    """Groups the values that follow each other without a gap."""
    runs: list[list[T]] = []
    for value in values:
        if runs and follows(runs[-1][-1], value):
            runs[-1].append(value)
        else:
            runs.append([value])
    return runs
