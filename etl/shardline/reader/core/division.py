"""How an epoch is divided among workers and steps. It is arithmetic on places: a row's index in the epoch's order."""

from collections.abc import Sequence
from typing import NamedTuple

from shardline.errors import UsageError


class Division(NamedTuple):
    workers: int
    batch_size: int | None
    drop_remainder: bool

    def steps(self, rows: int) -> int:
        per_step = self.workers * (self.batch_size or 1)
        steps = rows // per_step if self.drop_remainder else -(-rows // per_step)
        if self.batch_size and rows < steps * self.workers:
            raise UsageError(
                f"{rows:,} records cannot give each of {self.workers} workers {steps:,} batches with none empty. "
                "Use another number of workers or batch size, or pass drop_remainder=True."
            )
        return steps

    def taken(self, share: int, steps: int, step: int) -> int:
        """How many rows of its share a worker has had before `step` of `steps`."""
        if self.batch_size is None:
            return min(step, share)
        if self.drop_remainder:
            return step * self.batch_size
        # One row is held back for each later step, so that no batch is empty.
        return min(step * self.batch_size, share - (steps - step))


class StepsTaken(NamedTuple):
    """Steps taken under one division. An epoch has several if it was resumed under another."""

    division: Division
    steps: int


def bound(rows: int, workers: int, worker: int) -> int:
    """Where a worker's share starts."""
    return rows * worker // workers


def count(spans: Sequence[range]) -> int:
    return sum(map(len, spans))


def part_of(spans: Sequence[range], start: int, stop: int) -> list[range]:
    found = []
    for span in spans:
        if part := span[max(start, 0) : max(stop, 0)]:
            found.append(part)
        start, stop = start - len(span), stop - len(span)
    return found


def share_of(spans: Sequence[range], workers: int, worker: int) -> list[range]:
    rows = count(spans)
    return part_of(spans, bound(rows, workers, worker), bound(rows, workers, worker + 1))


def unread(rows: int, taken: Sequence[StepsTaken]) -> list[range]:
    """The places of an epoch that no worker has had yet."""
    spans = [range(rows)]
    for division, step in taken:
        steps = division.steps(count(spans))
        shares = [share_of(spans, division.workers, worker) for worker in range(division.workers)]
        spans = [
            span for share in shares for span in part_of(share, division.taken(count(share), steps, step), count(share))
        ]
    return spans
