"""Counts a worker's iterations over a reading, so that each can be another pass."""

from shardline.reader.core.schedule import Schedule

_PEEK = 8  # batches, which is more than a look at the first one makes tf.data fetch


class PassCounter:
    """The rest of an interrupted pass comes again until it is under way, so that a peek does not use it up."""

    def __init__(self, schedule: Schedule, worker: int) -> None:
        rest = schedule.epoch_of(worker, schedule.epoch).steps if schedule.in_passes and schedule.taken else 0
        self.counts_from = min(rest, _PEEK)
        """How many batches the first iteration must have given before it counts."""
        self.counted = 0

    @property
    def latest(self) -> int:
        return max(self.counted - 1, 0)

    def begin(self) -> int:
        """The number of the iteration that begins."""
        number = self.counted
        self.counted += bool(number or not self.counts_from)
        return number

    def given(self, batches: int) -> bool:
        """Notes that an iteration has come to this many batches."""
        self.counted = max(self.counted, int(batches == self.counts_from))
        return True
