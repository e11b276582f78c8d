"""What the two tf.data pipelines share: from a worker's blocks to the dataset that the user gets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from shardline.formats.manifest import Feature
from shardline.reader.core.layouts import RECORD
from shardline.reader.core.options import usable_cores
from shardline.reader.core.reading import Marked, Reading
from shardline.reader.tf.batching import Batch, TensorFormat, batched, do_not_convert

# Parses serialised Examples with TensorFlow.


def parse_examples(records: tf.Tensor, features: Mapping[str, Feature]) -> dict[str, Any]:
    return tf.io.parse_example(records, {name: _feature_spec(feature) for name, feature in features.items()})


def _feature_spec(feature: Feature) -> Any:
    if feature.ragged:
        return tf.io.RaggedFeature(tf.as_dtype(feature.dtype), row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape, tf.as_dtype(feature.dtype))


class DatasetPipeline(ABC):
    held: Mapping[str, Feature]
    """The columns of its blocks."""
    is_serialized = False
    """Whether that is only RECORD, which is parsed a batch at a time."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        given = reading.options
        self.format = TensorFormat(
            reading.manifest.features, given.columns, given.label, given.lists, given.images, given.weight
        )

    @abstractmethod
    def blocks(self, worker: int) -> tf.data.Dataset:
        """A dataset of `TensorBlock`s."""

    @abstractmethod
    def given(self, worker: int, batches: tf.Tensor) -> tf.Tensor:
        """`PassCounter.given`, within a graph."""

    def mark(self, given: Marked) -> Marked:
        """Ties to what the user gets all that must last as long as that."""
        return self.reading.mark(given)

    def dataset(self, worker: int) -> tf.data.Dataset:
        schedule = self.reading.schedule
        workers, batch_size, drop_remainder = schedule.division
        fixed = (batch_size or 1) if drop_remainder or batch_size is None else None
        computes = self.is_serialized or self.reading.options.images or self.format.lists
        parallel = min(usable_cores(), 8) if computes else None
        dataset = batched(self.blocks(worker), self.held, fixed, self._finish, parallel)
        if batch_size is None:
            dataset = dataset.unbatch()
        length = schedule.length(worker, 0)
        if not (is_uneven := length != schedule.length(worker, 1)):
            dataset = _of_length(dataset, tf.data.INFINITE_CARDINALITY if length is None else length)
        settings = tf.data.Options()
        settings.deterministic = True
        if schedule.native:  # it has nothing to tune, and the tuner would time every record
            settings.autotune.enabled = False
            if schedule.in_passes:  # a saved iterator holds the number of its pass, so the count may stay behind
                settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        policy = tf.data.experimental.AutoShardPolicy
        # Undivided, a strategy may split each batch among its workers. Divided, it must leave the records alone.
        settings.experimental_distribute.auto_shard_policy = policy.OFF if workers > 1 else policy.DATA
        # Blocks are made ahead. Cutting a dense batch from one costs less than waking a thread to do it, and a
        # prefetch of 0 keeps TensorFlow from adding its own.
        ahead = 4 if computes or any(feature.ragged for feature in self.held.values()) else 0
        dataset = dataset.prefetch(ahead)
        if self.reading.counter(worker).counts_from:
            dataset = self._counted(dataset, worker).prefetch(0)
        dataset = dataset.with_options(settings)
        if is_uneven:  # a graph has one length, and the rest of an interrupted pass is shorter than those that follow
            reading = self.reading
            dataset.cardinality = lambda: tf.constant(reading.length(worker), tf.int64)
        return self.mark(dataset)

    def distributed(self, strategy: tf.distribute.Strategy) -> tf.distribute.DistributedDataset:
        def of_process(context: tf.distribute.InputContext) -> tf.data.Dataset:
            each = self.reading.schedule.division.workers // context.num_input_pipelines
            datasets = [self.dataset(context.input_pipeline_id * each + index) for index in range(each)]
            if each == 1:
                return datasets[0]
            turns = tf.data.Dataset.choose_from_datasets(datasets, tf.data.Dataset.range(each).repeat())
            length = int(tf.data.experimental.cardinality(datasets[0]))
            if length == tf.data.UNKNOWN_CARDINALITY:
                return turns
            return _of_length(turns, length * each if length > 0 else length)

        return self.mark(strategy.distribute_datasets_from_function(of_process))

    def _counted(self, batches: tf.data.Dataset, worker: int) -> tf.data.Dataset:
        @do_not_convert
        def noted(count: tf.Tensor, batch: Any) -> Any:
            with tf.control_dependencies([self.given(worker, count + 1)]):
                return count + 1, batch

        return batches.scan(tf.constant(0, tf.int64), noted)

    def _finish(self, batch: Batch, key: tf.Tensor) -> Any:
        return self.format(parse_examples(batch[RECORD], self.format.features) if self.is_serialized else batch, key)


def _of_length(dataset: tf.data.Dataset, length: int) -> tf.data.Dataset:
    return dataset.apply(tf.data.experimental.assert_cardinality(length))
