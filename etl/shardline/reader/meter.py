"""Tells whether training waits on its input."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from shardline.reader.core.reading import Reading

_WARM_UP = 2  # the first steps of a pass hold start-up and tracing
_TOLERABLE = 0.1


class InputMeter:
    """Times how long a loop waits for each batch, and how long it works between batches."""

    def __init__(self) -> None:
        self.steps = 0
        self._waited = self._worked = self._delivered = 0.0
        self._reading: Reading | None = None

    def watch(self, source: Any) -> Any:
        """The same batches, timed. A `tf.data.Dataset` stays one, so Keras takes it. Make this its last step."""
        self._reading = Reading.of(source)
        watched: Any = _Watched(self, source)
        if (tf := sys.modules.get("tensorflow")) and isinstance(source, tf.data.Dataset):
            from shardline.reader.tf.batching import timed

            watched = timed(source, self._record)
        return self._reading.mark(watched) if self._reading else watched

    @property
    def waiting(self) -> float:
        """The share of the time that was spent waiting, from 0 to 1."""
        return self._waited / (self._waited + self._worked) if self._waited else 0.0

    def report(self) -> str:
        if not self.steps:
            return f"Nothing was measured yet. Take more than {_WARM_UP} batches from what `watch` returned."
        wait, work = (1000 * seconds / self.steps for seconds in (self._waited, self._worked))
        found = (
            f"over {self.steps:,} steps, a mean wait of {wait:.2f} ms for {work:.2f} ms of work ({self.waiting:.0%})."
        )
        if self.waiting < _TOLERABLE:
            return f"Input keeps up: {found}"
        return "\n- ".join([f"Training waits on input: {found} Try:", *self._advice()])

    def _advice(self) -> Iterator[str]:
        if (reading := self._reading) is None:
            yield "num_parallel_calls on your own map steps, and .prefetch(2) after them"
            yield "watching the reader's own dataset, to see whether it or your steps are slow"
            return
        could_cache = not (reading.options.cache or reading.options.native)
        if reading.folder.remote and could_cache:
            yield "cache='/a/local/folder', or a higher parallel_reads, since the shards come from a bucket"
        if reading.manifest.layout == "examples":
            yield "`output: {layout: packed}` in the spec, which needs no parsing"
        if reading.options.columns is None:
            yield "columns=[...], to decode only what the model uses"
        if could_cache:
            yield "cache=True, if the split fits in memory and is read more than once"
        yield "a larger batch_size, since each batch has a fixed cost"

    def _record(self, index: int, asked: float, delivered: float) -> bool:
        if index >= _WARM_UP:
            self.steps += 1
            self._waited += float(delivered - asked)
            self._worked += float(asked - self._delivered)
        self._delivered = delivered
        return True


class _Watched:
    def __init__(self, meter: InputMeter, source: Iterable[Any]) -> None:
        self._meter = meter
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        asked = time.perf_counter()
        for index, batch in enumerate(self._source):
            self._meter._record(index, asked, time.perf_counter())
            yield batch
            asked = time.perf_counter()
