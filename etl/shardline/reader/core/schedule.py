"""What one worker reads from a starting point on, and the position that a job saves to come back to it."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardline.errors import UsageError
from shardline.reader.core.order import Division, Order, StepsTaken, count, part_of, share_of, unread

# A step of the native order holds other rows, so its positions have a format that earlier readers refuse.
_POSITION_FORMAT, _NATIVE_POSITION_FORMAT = 1, 2


class WorkerEpoch(NamedTuple):
    """One worker's part of one epoch."""

    epoch: int
    starters: int
    """How many workers started the epoch, which its order depends on."""
    spans: list[range]
    """The places that the worker reads."""
    batches: list[tuple[int, int]]
    """Runs of equal batches, as (size, how many)."""

    @property
    def steps(self) -> int:
        return sum(number for _, number in self.batches)


@dataclass(frozen=True)
class Schedule:
    """Which rows each worker gets at each step, from a starting point on."""

    release: str
    split: str
    order: Order
    division: Division
    epochs: int | None
    native: bool
    """Whether the places are filled by the native pipeline's order, and not by `order.pools`."""
    step: int = 0
    """Steps taken before the starting point, in all epochs."""
    epoch: int = 0
    taken: tuple[StepsTaken, ...] = ()
    """The steps of `epoch` that were taken before the starting point."""

    def at(self, step: int) -> "Schedule":
        """The same schedule, started at a later step."""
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
        taken = (*earlier, StepsTaken(self.division, done)) if done else earlier
        return replace(self, step=step, epoch=epoch, taken=taken)

    def epochs_of(self, worker: int) -> Iterator[WorkerEpoch]:
        epochs = itertools.count(self.epoch) if self.epochs is None else range(self.epoch, self.epochs)
        return (self.epoch_of(worker, epoch) for epoch in epochs)

    def epoch_of(self, worker: int, epoch: int) -> WorkerEpoch:
        """All epochs after the starting point's differ only in their number."""
        return (self if epoch == self.epoch else replace(self, epoch=epoch, taken=()))._worker_epoch(worker)

    def length(self, worker: int) -> int | None:
        """How many batches a worker gets. None is endless."""
        if self.epochs is None:
            return None
        first, later = (self.epoch_of(worker, epoch).steps for epoch in (self.epoch, self.epoch + 1))
        return first + later * (self.epochs - self.epoch - 1)

    def position(self) -> dict[str, Any]:
        taken = [[*division, steps] for division, steps in self.taken]
        return self._identity() | {"step": self.step, "epoch": self.epoch, "taken": taken}

    def resumed(self, position: Mapping[str, Any]) -> "Schedule":
        try:
            saved = {key: position[key] for key in self._identity()}
            taken = tuple(StepsTaken(Division(*division), steps) for *division, steps in position["taken"])
            step, epoch = int(position["step"]), int(position["epoch"])
        except (KeyError, TypeError, ValueError):
            raise UsageError("`resume` is not a position. Pass the dict that `release.position` gave.") from None
        if (native := saved["format"] == _NATIVE_POSITION_FORMAT) != self.native:
            raise UsageError(
                f"The position was saved with native={native}, which has an order of its own. Resume with "
                f"native={native}, or start afresh without `resume`."
            )
        for key, value in self._identity().items():
            if saved[key] != value:
                raise UsageError(
                    f"The position was saved with {key} {saved[key]!r}, and this reading has {value!r}. Open "
                    f"{saved['release']} with the same arguments, or start afresh without `resume`."
                )
        return replace(self, step=step, epoch=epoch, taken=taken).at(step)

    def _identity(self) -> dict[str, Any]:
        """The settings that decide the order, which a position must share with the reading that resumes it."""
        order = self.order
        pieces = json.dumps([[shard.sha256, start, stop] for shard, start, stop in order.pieces])
        return {
            "format": _NATIVE_POSITION_FORMAT if self.native else _POSITION_FORMAT,
            "release": self.release,
            "split": self.split,
            "records": f"{order.rows}:{hashlib.sha256(pieces.encode()).hexdigest()[:12]}",
            "shuffle": order.shuffle,
            "seed": order.seed,
            "buffer_bytes": order.buffer_bytes,
        }

    def _underway(self) -> tuple[tuple[StepsTaken, ...], list[range], int]:
        """The steps taken under earlier divisions, the places that they left unread, and the steps taken since."""
        goes_on = bool(self.taken) and self.taken[-1].division == self.division
        earlier, done = (self.taken[:-1], self.taken[-1].steps) if goes_on else (self.taken, 0)
        return earlier, unread(self.order.rows, earlier), done

    def _worker_epoch(self, worker: int) -> WorkerEpoch:
        division = self.division
        earlier, spans, done = self._underway()
        share, steps = share_of(spans, division.workers, worker), division.steps(count(spans))
        # Only the last two batches can be short.
        marks = sorted({done, max(steps - 2, done), max(steps - 1, done), steps})
        rows_before = {step: division.taken(count(share), steps, step) for step in marks}
        batches = []
        for first, after in itertools.pairwise(marks):
            if rows := rows_before[after] - rows_before[first]:
                batches.append((rows // (after - first), after - first))
        starters = (earlier[0].division if earlier else division).workers
        wanted = part_of(share, rows_before[marks[0]], rows_before[marks[-1]])
        return WorkerEpoch(self.epoch, starters, wanted, batches)
