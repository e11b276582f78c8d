"""One call's reading of a split, as a tf.data.Dataset for any of its workers."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from shardline.errors import ShardlineError, UsageError
from shardline.formats.manifest import Manifest
from shardline.reader.core.blocks import BatchBlock
from shardline.reader.core.cores import usable_cores
from shardline.reader.core.division import Division
from shardline.reader.core.folder import Folder
from shardline.reader.core.layouts import RECORD, SerializedExamples
from shardline.reader.core.options import ReadOptions
from shardline.reader.core.stream import BlockStream
from shardline.reader.tf.batch_format import BatchFormat
from shardline.reader.tf.batching import Batch, as_numpy, batched
from shardline.reader.tf.parsing import ExampleParser

_MARK = "_shardline_pipeline"


class InputPipeline:
    def __init__(
        self, folder: Folder, manifest: Manifest, split: str, division: Division, options: ReadOptions
    ) -> None:
        self.folder, self.manifest, self.options = folder, manifest, options
        self.format = BatchFormat(
            manifest.features, options.columns, options.label, options.lists, options.images, options.weight
        )
        self._parser = ExampleParser(self.format.features)
        self.stream = BlockStream(folder, manifest, split, division, options, self.format.features, self._parser.arrays)
        self._is_serialized = isinstance(self.stream.decoder, SerializedExamples)
        self.fault: ShardlineError | None = None
        """The error that last stopped a reading. TensorFlow passes on only its message."""

    def dataset(self, worker: int) -> tf.data.Dataset:
        schedule = self.stream.schedule
        _, batch_size, drop_remainder = schedule.division
        fixed = (batch_size or 1) if drop_remainder or batch_size is None else None
        parallel = min(usable_cores(), 8) if self._is_serialized or self.options.images else None
        held, seed = self.stream.decoder.held, schedule.order.seed
        dataset = batched(lambda: self._blocks(worker), held, fixed, seed, self._finish, parallel)
        if batch_size is None:
            dataset = dataset.unbatch()
        length = schedule.length(worker)
        cardinality = tf.data.INFINITE_CARDINALITY if length is None else length
        settings = tf.data.Options()
        settings.deterministic = True
        policy = tf.data.experimental.AutoShardPolicy
        # Undivided, a strategy may split each batch among its workers. Divided, it must leave the records alone.
        settings.experimental_distribute.auto_shard_policy = (
            policy.OFF if schedule.division.workers > 1 else policy.DATA
        )
        return dataset.apply(tf.data.experimental.assert_cardinality(cardinality)).prefetch(4).with_options(settings)

    def mark(self, source: Any) -> Any:
        """Ties what the user gets to this pipeline, so that `of` finds it again."""
        setattr(source, _MARK, self)
        return source

    @staticmethod
    def of(source: Any) -> "InputPipeline | None":
        return getattr(source, _MARK, None)

    def _finish(self, batch: Batch, key: tf.Tensor) -> Any:
        return self.format(self._parser.tensors(batch[RECORD]) if self._is_serialized else batch, key)

    def _blocks(self, worker: int) -> Iterator[BatchBlock]:
        try:
            yield from self.stream.blocks(worker)
        except ShardlineError as error:
            self.fault = error
            raise


class Batches:
    """A dataset's batches as NumPy arrays. It can be iterated more than once."""

    def __init__(self, pipeline: InputPipeline, worker: int) -> None:
        if "sparse" in pipeline.format.lists.values():
            raise UsageError("NumPy has no sparse arrays. Give lists='ragged', 'padded' or a length.")
        self._pipeline = pipeline
        self._dataset = pipeline.dataset(worker)

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Any]:
        self._pipeline.fault = None
        try:
            for batch in self._dataset:
                yield tf.nest.map_structure(as_numpy, batch)
        except tf.errors.OpError:
            if self._pipeline.fault:
                raise self._pipeline.fault from None
            raise
