"""Tells whether training waits on its input."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from shardline.reader.tf.pipeline import InputPipeline

_WARM_UP = 2  # the first steps of a pass hold start-up and tracing
_TOLERABLE = 0.1


class InputMeter:
    """Times how long a loop waits for each batch, and how long it works between batches."""

    def __init__(self) -> None:
        self.steps = 0
        self._waited = self._worked = self._delivered = 0.0
        self._pipeline: InputPipeline | None = None

    def watch(self, source: Any) -> Any:
        """The same batches, timed. A `tf.data.Dataset` stays one, so Keras takes it. Make this its last step."""
        self._pipeline = InputPipeline.of(source)
        watched = self._dataset(source) if isinstance(source, tf.data.Dataset) else _Watched(self, source)
        return self._pipeline.mark(watched) if self._pipeline else watched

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
        if (pipeline := self._pipeline) is None:
            yield "num_parallel_calls on your own map steps, and .prefetch(2) after them"
            yield "watching the reader's own dataset, to see whether it or your steps are slow"
            return
        if pipeline.folder.remote and not pipeline.options.cache:
            yield "cache='/a/local/folder', or a higher parallel_reads, since the shards come from a bucket"
        if pipeline.manifest.layout == "examples":
            yield "`output: {layout: packed}` in the spec, which needs no parsing"
        if pipeline.options.columns is None:
            yield "columns=[...], to decode only what the model uses"
        if not pipeline.options.cache:
            yield "cache=True, if the split fits in memory and is read more than once"
        yield "a larger batch_size, since each batch has a fixed cost"

    def _record(self, index: int, asked: float, delivered: float) -> bool:
        if index >= _WARM_UP:
            self.steps += 1
            self._waited += float(delivered - asked)
            self._worked += float(asked - self._delivered)
        self._delivered = delivered
        return True

    def _dataset(self, source: tf.data.Dataset) -> tf.data.Dataset:
        def timed(before: tuple[tf.Tensor, tf.Tensor], batch: Any) -> Any:
            with tf.control_dependencies([tf.numpy_function(self._record, [*before, tf.timestamp()], tf.bool)]):
                return tf.nest.map_structure(tf.identity, batch)

        # zip asks its inputs in order, so the first stamps the moment at which a batch is wanted.
        clock = tf.data.Dataset.range(2**62).repeat().map(lambda index: (index, tf.timestamp()))
        settings = tf.data.Options()
        settings.experimental_optimization.inject_prefetch = False
        settings.experimental_optimization.map_parallelization = False
        return tf.data.Dataset.zip((clock, source)).map(timed).with_options(settings)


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
