"""How runs tell people what they do: progress, and counts and lists in words."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

Advance = Callable[[int], None]


class Progress:
    """Reports nothing. The command line draws bars in its place."""

    @contextmanager
    def step(self, description: str, total: int | None = None) -> Iterator[Advance]:
        yield lambda count: None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def spans(numbers: list[int]) -> str:
    """Ascending numbers as `1-3, 7`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
