"""From blocks to a tf.data.Dataset of batches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardline.formats.manifest import Feature
from shardline.reader.core.blocks import BatchBlock

Batch = dict[str, Any]

_BLOCKS_AHEAD = 2  # enough to bridge the joining and permuting of a pool


def batched(
    blocks: Callable[[], Iterator[BatchBlock]],
    held: Mapping[str, Feature],
    batch_size: int | None,
    seed: int,
    finish: Callable[[Batch, tf.Tensor], Any],
    parallel: int | None,
) -> tf.data.Dataset:
    """Cuts blocks into batches, and passes each through `finish`.

    `finish` also gets the batch's key: (seed, epoch, place), which a resumed job gives the same batch again.
    So a random step stays exact if it seeds a stateless operation from the key. `batch_size` is None if it varies.
    `parallel` is how many batches are finished at once, or None if `finish` only arranges dense columns and lists.
    """
    # Columns go by their order, since TensorFlow restricts the names in a function's signature.
    dense = [name for name, feature in held.items() if not feature.ragged]
    ragged = [name for name, feature in held.items() if feature.ragged]
    signed_seed = (seed + 2**63) % 2**64 - 2**63

    def arrays() -> Iterator[Any]:
        for rows, size, epoch, places in blocks():
            values = {name: _widened(array) for name, array in rows.values.items()}
            keys = np.empty((len(places), 3), np.int64)
            keys[:, 0], keys[:, 1], keys[:, 2] = signed_seed, epoch, places
            columns = tuple(values[name].reshape(len(places), size, *held[name].shape) for name in dense)
            windows = np.arange(len(places))[:, None] * size + np.arange(size + 1) if ragged else None
            splits = tuple(rows.offsets[name][windows] for name in ragged)
            yield (keys, columns, splits), tuple(values[name] for name in ragged)

    def batches_of(stacked: Any, flats: tuple[tf.Tensor, ...]) -> tf.data.Dataset:
        def cut(key: tf.Tensor, columns: Any, splits: Any) -> Any:
            lists = tuple((flat[at[0] : at[-1]], at - at[0]) for flat, at in zip(flats, splits, strict=True))
            return key, columns, lists

        slices = tf.data.Dataset.from_tensor_slices(stacked)
        return slices.map(cut) if ragged else slices

    @tf.autograph.experimental.do_not_convert  # which would also rewrap our errors
    def assemble(key: tf.Tensor, columns: Any, lists: Any) -> Any:
        tensors = [*columns, *(tf.RaggedTensor.from_row_splits(*parts, validate=False) for parts in lists)]
        return finish(dict(zip(dense + ragged, tensors, strict=True)), key)

    signature = (
        (
            tf.TensorSpec([None, 3], tf.int64),
            tuple(tf.TensorSpec([None, batch_size, *held[name].shape], held[name].dtype) for name in dense),
            (tf.TensorSpec([None, batch_size and batch_size + 1], tf.int64),) * len(ragged),
        ),
        tuple(tf.TensorSpec([None], held[name].dtype) for name in ragged),
    )
    source = tf.data.Dataset.from_generator(arrays, output_signature=signature).prefetch(_BLOCKS_AHEAD)
    if parallel is None and not ragged:
        # Nothing is left to compute, and a call for each batch would cost as much as reading it.
        return source.flat_map(lambda stacked, _: tf.data.Dataset.from_tensor_slices(assemble(*stacked)))
    return source.flat_map(batches_of).map(assemble, num_parallel_calls=parallel)


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.int64, copy=False) if array.dtype.kind == "i" else array


def as_numpy(tensor: Any) -> Any:
    """A tensor as NumPy. A ragged one becomes an array of arrays, even if its rows are equally long."""
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor.numpy()
    values, splits = tensor.flat_values.numpy(), tensor.row_splits.numpy()
    return np.fromiter(np.split(values, splits[1:-1]), object, len(splits) - 1)
