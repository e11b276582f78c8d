"""What one worker reads from a starting point on, and the position that a job saves to come back to it."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardline.errors import UsageError
from shardline.reader.core.order import Division, Order, StepsTaken, count, part_of, share_of, unread

# A step of the native order holds other rows, so its positions have a format that earlier readers refuse.
_POSITION_FORMAT, _NATIVE_POSITION_FORMAT = 1, 2

Position = Mapping[str, Any]


class WorkerEpoch(NamedTuple):
    """One worker's part of one epoch."""

    epoch: int
    spans: list[range]
    """The places that the worker reads."""
    batches: list[tuple[int, int]]
    """Runs of equal batches, as (size, how many)."""
    passes: tuple[int, ...]
    """For each worker that started the epoch, the pass that orders its share. Pass 0 is the epoch's own order."""

    @property
    def draw(self) -> int:
        """What sets its random image steps apart from those of other epochs and passes."""
        return self.epoch + max(self.passes)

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
    in_passes: bool = False
    """Whether `epochs` was left out. Each iteration is then one epoch, in which a worker has its share of the first."""
    passes: tuple[int, ...] = (0,)
    """Then the number of the pass in which the starting point lies: one for all who started it, or one for each."""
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
        # Once a pass has had its last step, nothing is left of it, and the next needs another iteration.
        if done - (last := int(self.in_passes)) >= steps:
            later, done = divmod(done - last - steps, self.division.steps(self.order.rows))
            epoch, earlier, done = epoch + 1 + later, (), done + last
        if not self.in_passes and self.epochs is not None and (epoch, done) > (self.epochs, 0):
            raise UsageError(
                f"Step {step:,} is past the end of {self.epochs} epochs. `epochs` counts the finished ones: raise it."
            )
        taken = (*earlier, StepsTaken(self.division, done)) if done else earlier
        return replace(self, step=step, epoch=epoch, taken=taken, passes=self._passes_after(epoch - self.epoch))

    def epochs_of(self, worker: int, iteration: int) -> Iterator[WorkerEpoch]:
        """What one iteration gives. They are counted from 0."""
        epochs: Iterable[int] = itertools.count(self.epoch) if self.epochs is None else range(self.epoch, self.epochs)
        return (self.epoch_of(worker, epoch) for epoch in ([self.epoch + iteration] if self.in_passes else epochs))

    def epoch_of(self, worker: int, epoch: int) -> WorkerEpoch:
        """All epochs after the starting point's differ only in their number."""
        later = replace(self, epoch=epoch, taken=(), passes=self._passes_after(epoch - self.epoch))
        return (self if epoch == self.epoch else later)._worker_epoch(worker)

    def length(self, worker: int, iteration: int) -> int | None:
        """How many batches a worker gets in one iteration. None is endless."""
        if self.epochs is None:
            return None
        first, later = (self.epoch_of(worker, epoch).steps for epoch in (self.epoch, self.epoch + 1))
        if self.in_passes:
            return later if iteration else first
        return first + later * (self.epochs - self.epoch - 1)

    def position(self, step: int, iteration: int) -> dict[str, Any]:
        """The position at a step of the latest iteration. Earlier ones may have taken no steps, as when one peeks."""
        found = self.at(step)
        taken = [[*division, steps] for division, steps in found.taken]
        passes = {"passes": list(self._passes_after(max(iteration, found.epoch - self.epoch)))}
        place = {"step": step, "epoch": found.epoch, "taken": taken}
        return self._identity() | place | (passes if self.in_passes else {})

    def resumed(self, positions: Position | Sequence[Position]) -> "Schedule":
        """From one worker's position, or from those of all in their order."""
        each = [self._at_position(one) for one in (positions if isinstance(positions, list | tuple) else [positions])]
        if len({(one.step, one.epoch, one.taken) for one in each}) != 1:
            raise UsageError("`resume` has positions of different steps. Give those that the workers saved together.")
        if len({one.passes for one in each}) == 1 or not each[0].taken:
            return each[0]
        if len(each) != (starters := each[0].taken[0].division.workers):
            raise UsageError(f"`resume` has {len(each)} positions, but {starters} workers saved them. Give all.")
        return replace(each[0], passes=tuple(max(one.passes) for one in each))

    def _at_position(self, position: Any) -> "Schedule":
        try:
            saved = {key: position[key] for key in self._identity()}
            taken = tuple(StepsTaken(Division(*division), steps) for *division, steps in position["taken"])
            step, epoch = int(position["step"]), int(position["epoch"])
            passes = tuple(map(int, position.get("passes", [0])))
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
        if self.in_passes and "passes" not in position and epoch:
            if epoch > 1 or taken:
                raise UsageError("The position was saved with `epochs`, which has an order of its own. Give it again.")
            epoch, taken = 0, (StepsTaken(self.division, self.division.steps(self.order.rows)),)
        if not self.in_passes and any(passes):
            raise UsageError("The position was saved without `epochs`, which has an order of its own. Leave it out.")
        return replace(self, step=step, epoch=epoch, taken=taken, passes=passes).at(step)

    def _passes_after(self, more: int) -> tuple[int, ...]:
        return (max(self.passes) + more,) if more and self.in_passes and self.order.shuffle else self.passes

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
        passes = self.passes if len(self.passes) == starters else (max(self.passes),) * starters
        return WorkerEpoch(0 if self.in_passes else self.epoch, wanted, batches, passes)
