"""From a tf.data.Dataset of blocks to one of batches, in the form that the model takes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from shardline.formats.manifest import Feature
from shardline.reader.core.options import BatchFormat, ListForm, Lists, Names, padding
from shardline.reader.image.steps import ImageSteps, Steps

Batch = dict[str, Any]

do_not_convert = tf.autograph.experimental.do_not_convert
"""For the functions that tf.data traces. None branches on a tensor, and AutoGraph is slow and rewraps our errors."""


class TensorBlock(NamedTuple):
    """A run of equal batches. Columns go by their order, since TensorFlow restricts the names in a signature."""

    keys: Any
    """(seed, epoch, place) of each batch, which a resumed job gives the same batch again."""
    values: tuple[Any, ...]
    """Each column's values. Those of a ragged column are the elements of all rows, end to end."""
    offsets: tuple[Any, ...]
    """For each ragged column, where each row starts, and where the last one ends."""


def block_signature(held: Mapping[str, Feature]) -> TensorBlock:
    return TensorBlock(
        tf.TensorSpec([None, 3], tf.int64),
        tuple(tf.TensorSpec(f.shape if f.ragged else [None, *f.shape], f.dtype) for f in held.values()),
        tuple(tf.TensorSpec([None], tf.int64) for feature in held.values() if feature.ragged),
    )


def signed(seed: int) -> int:
    return (seed + 2**63) % 2**64 - 2**63


def batched(
    blocks: tf.data.Dataset,
    held: Mapping[str, Feature],
    batch_size: int | None,
    finish: Callable[[Batch, tf.Tensor], Any],
    parallel: int | None,
) -> tf.data.Dataset:
    """Cuts blocks into batches, and passes each through `finish`. `batch_size` is None if it varies.

    `finish` also gets the batch's key. So a random step stays exact if it seeds a stateless operation from that.
    `parallel` is how many batches are finished at once, or None if `finish` only arranges the columns.
    """

    @do_not_convert
    def finished(keys: tf.Tensor, columns: tuple[Any, ...]) -> Any:
        return finish(dict(zip(held, columns, strict=True)), keys)

    @do_not_convert
    def batches_of(block: TensorBlock) -> tf.data.Dataset:
        stacked = block.keys, _stacked(block, held, batch_size)
        # Where nothing is left to compute, a call for each batch would cost as much as reading it.
        return tf.data.Dataset.from_tensor_slices(finished(*stacked) if parallel is None else stacked)

    batches = blocks.flat_map(batches_of)
    return batches if parallel is None else batches.map(finished, num_parallel_calls=parallel)


def _stacked(block: TensorBlock, held: Mapping[str, Feature], batch_size: int | None) -> tuple[Any, ...]:
    """The columns, with an axis of batches before that of rows."""
    number, offsets = tf.shape(block.keys, tf.int64)[0], iter(block.offsets)
    rows = tf.size(block.offsets[0], tf.int64) - 1 if block.offsets else tf.shape(block.values[0], tf.int64)[0]
    size = batch_size or rows // number
    shapes = {shape: tf.stack([-1, size, *shape]) for shape in {tuple(f.shape) for f in held.values() if not f.ragged}}
    columns = []
    for values, feature in zip(block.values, held.values(), strict=True):
        if feature.ragged:
            lists = tf.RaggedTensor.from_row_splits(values, next(offsets), validate=False)
            columns.append(tf.RaggedTensor.from_uniform_row_length(lists, size, number, validate=False))
        else:
            columns.append(tf.reshape(values, shapes[tuple(feature.shape)]))
    return tuple(columns)


# Gives a batch of tensors the form that the model takes.


class TensorFormat(BatchFormat):
    """It also decodes and augments images."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        columns: Names | None,
        label: Names | None,
        lists: Lists,
        images: Steps | None = None,
        weight: str | None = None,
    ) -> None:
        super().__init__(features, columns, label, lists, weight)
        self._images = None if images is None else ImageSteps(features, self.features, images)
        if self._images:
            self.features |= self._images.needs

    def __call__(self, batch: Mapping[str, Any], key: tf.Tensor | None = None) -> Any:
        """Arranges one batch. `key` seeds the random image steps."""
        if self._images:
            batch = self._images(batch, tf.zeros([3], tf.int64) if key is None else key)
        return self.arranged(batch, _listed, lambda weights: tf.cast(weights, tf.float32))


def _listed(tensor: Any, form: ListForm, feature: Feature) -> Any:
    if form == "sparse":
        return tensor.to_sparse()
    if form == "multi_hot":
        # A label that has no id is -1 at serving.
        places = tf.boolean_mask(tf.stack([tensor.value_rowids(), tensor.values], axis=1), tensor.values >= 0)
        counts = tf.scatter_nd(places, tf.ones(tf.shape(places)[:1]), [tensor.nrows(), feature.vocabulary_size])
        return tf.ensure_shape(tf.minimum(counts, 1.0), [tensor.shape[0], feature.vocabulary_size])
    if feature.cut == "start" and not isinstance(form, str):
        tensor = tensor[:, -form:]
    shape = [tensor.shape[0], None if form == "padded" else form, *tensor.shape[2:]]
    return tensor.to_tensor(tf.constant(padding(feature), tensor.dtype), shape=shape)


# Times a tf.data.Dataset from within, so that it stays one.


def timed(source: tf.data.Dataset, record: Callable[[int, float, float], bool]) -> tf.data.Dataset:
    """The same batches. `record` gets each one's index, and the times at which it was asked for and delivered."""

    def stamped(before: tuple[tf.Tensor, tf.Tensor], batch: Any) -> Any:
        with tf.control_dependencies([tf.numpy_function(record, [*before, tf.timestamp()], tf.bool)]):
            return tf.nest.map_structure(tf.identity, batch)

    # zip asks its inputs in order, so the first stamps the moment at which a batch is wanted.
    clock = tf.data.Dataset.range(2**62).repeat().map(lambda index: (index, tf.timestamp()))
    settings = tf.data.Options()
    settings.experimental_optimization.inject_prefetch = False
    settings.experimental_optimization.map_parallelization = False
    return tf.data.Dataset.zip((clock, source)).map(stamped).with_options(settings)
