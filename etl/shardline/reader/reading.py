"""What one worker reads from a starting point on, and the position that a job saves to come back to it."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardline.errors import UsageError
from shardline.reader.order import Order, Pool
from shardline.reader.steps import Division, Leg, count, part_of, share_of, unread

_POSITION_FORMAT = 1


class Stint(NamedTuple):
    """One worker's part of one epoch."""

    epoch: int
    pools: Iterator[Pool]
    batches: list[tuple[int, int]]
    """Runs of equal batches, as (size, how many)."""


@dataclass(frozen=True)
class Reading:
    release: str
    split: str
    order: Order
    division: Division
    epochs: int | None
    step: int = 0
    """Steps taken before the starting point, in all epochs."""
    epoch: int = 0
    legs: tuple[Leg, ...] = ()
    """What was taken of `epoch`."""

    def at(self, step: int) -> "Reading":
        """The same reading, started at a later step."""
        if step < self.step:
            raise UsageError(f"Step {step} is before step {self.step}, where reading began. Count the earlier ones.")
        earlier, spans, done = self._underway()
        epoch, done, steps = self.epoch, done + step - self.step, self.division.steps(count(spans))
        if done >= steps:
            later, done = divmod(done - steps, self.division.steps(self.order.rows))
            epoch, earlier = epoch + 1 + later, ()
        if self.epochs is not None and (epoch, done) > (self.epochs, 0):
            raise UsageError(
                f"Step {step:,} is past the end of {self.epochs} epochs. `epochs` counts the finished ones: raise it."
            )
        return replace(self, step=step, epoch=epoch, legs=(*earlier, Leg(self.division, done)) if done else earlier)

    def stints(self, worker: int) -> Iterator[Stint]:
        for epoch in itertools.count(self.epoch) if self.epochs is None else range(self.epoch, self.epochs):
            yield (self if epoch == self.epoch else replace(self, epoch=epoch, legs=()))._stint(worker)

    def length(self, worker: int) -> int | None:
        """How many batches a worker gets. None is endless."""
        if self.epochs is None:
            return None
        first, later = (sum(n for _, n in r._stint(worker).batches) for r in (self, replace(self, legs=())))
        return first + later * (self.epochs - self.epoch - 1)

    def position(self) -> dict[str, Any]:
        taken = [[*division, steps] for division, steps in self.legs]
        return self._identity() | {"step": self.step, "epoch": self.epoch, "taken": taken}

    def resumed(self, position: Mapping[str, Any]) -> "Reading":
        try:
            saved = {key: position[key] for key in self._identity()}
            legs = tuple(Leg(Division(*division), steps) for *division, steps in position["taken"])
            step, epoch = int(position["step"]), int(position["epoch"])
        except (KeyError, TypeError, ValueError):
            raise UsageError("`resume` is not a position. Pass the dict that `release.position` gave.") from None
        for key, value in self._identity().items():
            if saved[key] != value:
                raise UsageError(
                    f"The position was saved with {key} {saved[key]!r}, and this reading has {value!r}. Open "
                    f"{saved['release']} with the same arguments, or start afresh without `resume`."
                )
        return replace(self, step=step, epoch=epoch, legs=legs).at(step)

    def _identity(self) -> dict[str, Any]:
        """All that decides the order."""
        order = self.order
        pieces = json.dumps([[shard.sha256, start, stop] for shard, start, stop in order.pieces])
        return {
            "format": _POSITION_FORMAT,
            "release": self.release,
            "split": self.split,
            "records": f"{order.rows}:{hashlib.sha256(pieces.encode()).hexdigest()[:12]}",
            "shuffle": order.shuffle,
            "seed": order.seed,
            "buffer_bytes": order.buffer_bytes,
        }

    def _underway(self) -> tuple[tuple[Leg, ...], list[range], int]:
        """The legs before the present division, the places that they left, and the steps taken of those."""
        goes_on = bool(self.legs) and self.legs[-1].division == self.division
        earlier, done = (self.legs[:-1], self.legs[-1].steps) if goes_on else (self.legs, 0)
        return earlier, unread(self.order.rows, earlier), done

    def _stint(self, worker: int) -> Stint:
        division = self.division
        earlier, spans, done = self._underway()
        share, steps = share_of(spans, division.workers, worker), division.steps(count(spans))
        # Only the last two batches can be short.
        marks = sorted({done, max(steps - 2, done), max(steps - 1, done), steps})
        rows = [division.taken(count(share), steps, step) for step in marks]
        runs = zip(itertools.pairwise(marks), itertools.pairwise(rows), strict=True)
        batches = [((stop - start) // (b - a), b - a) for (a, b), (start, stop) in runs if stop > start]
        starters = (earlier[0].division if earlier else division).workers
        wanted = part_of(share, rows[0], rows[-1])
        pools = (pool for span in wanted for pool in self.order.pools(self.epoch, starters, span))
        return Stint(self.epoch, pools, batches)
