"""The default pipeline: the core's threads read and shuffle, and hand TensorFlow whole blocks."""

import secrets
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardline.errors import ShardlineError
from shardline.reader.core.layouts import SerializedExamples, decoder_for
from shardline.reader.core.reading import Marked, Reading
from shardline.reader.core.rows import aligned
from shardline.reader.core.stream import BatchBlock, BlockStream, ragged_array
from shardline.reader.tf.batching import TensorBlock, block_signature, do_not_convert, signed
from shardline.reader.tf.pipeline import DatasetPipeline

# A tf.data.Dataset that a Python iterator feeds.
# `from_generator` would do, but it lowers malloc's mmap threshold for the whole process. Every array of 128 KiB or more
# then gets fresh pages, in the reader and in the model, which slows both.


def _fed_by(elements: Callable[[], Iterator[Any]], signature: Any) -> tf.data.Dataset:
    """Each of its iterators calls `elements`, which gives NumPy arrays in the structure of `signature`."""
    specs = tf.nest.flatten(signature)
    blank = [np.empty([size or 0 for size in spec.shape], spec.dtype.as_numpy_dtype) for spec in specs]
    running: dict[int, Iterator[Any]] = {}

    def begin() -> NDArray[np.int64]:
        # TensorFlow holds an aligned array itself, not a copy. So the ticket lasts as long as the iterator that has it.
        ticket = aligned((1,), np.dtype(np.int64))
        ticket[0] = number = secrets.randbits(63)
        running[number] = elements()
        weakref.finalize(ticket.base, running.pop, number).atexit = False
        return ticket

    def following(ticket: NDArray[np.int64]) -> list[Any]:
        element = next(running[ticket.item()], None)
        return [False, *blank] if element is None else [True, *tf.nest.flatten(element)]

    @do_not_convert
    def tickets(_: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors(tf.numpy_function(begin, [], tf.int64)).repeat()

    @do_not_convert
    def fetched(ticket: tf.Tensor) -> tuple[tf.Tensor, Any]:
        found, *tensors = tf.numpy_function(following, [ticket], [tf.bool, *(spec.dtype for spec in specs)])
        shaped = [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, specs, strict=True)]
        return tf.ensure_shape(found, []), tf.nest.pack_sequence_as(signature, shaped)

    fed = tf.data.Dataset.range(1).flat_map(tickets).map(fetched)
    return fed.take_while(do_not_convert(lambda found, _: found)).map(do_not_convert(lambda _, element: element))


_BLOCKS_AHEAD = 2  # enough to bridge the joining and permuting of a pool
_CACHE = "_shardline_cache"


class ThreadedPipeline(DatasetPipeline):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        decoder = decoder_for(reading.manifest, self.format.features, caller_parses=True)
        self.held, self.is_serialized = decoder.held, isinstance(decoder, SerializedExamples)
        self._stream = BlockStream(reading, decoder)
        self.fault: ShardlineError | None = None
        """The error that last stopped a reading. TensorFlow passes on only its message."""

    def mark(self, given: Marked) -> Marked:
        setattr(given, _CACHE, self._stream.cache())
        return super().mark(given)

    def blocks(self, worker: int) -> tf.data.Dataset:
        counter = self.reading.counter(worker)

        def arrays(iteration: int) -> Iterator[TensorBlock]:
            try:
                yield from map(self._for_tensorflow, self._stream.blocks(worker, iteration))
            except ShardlineError as error:
                self.fault = type(error)(*error.args)  # without the traceback, which holds the rows
                raise

        return _fed_by(lambda: arrays(counter.begin()), block_signature(self.held)).prefetch(_BLOCKS_AHEAD)

    def given(self, worker: int, batches: tf.Tensor) -> tf.Tensor:
        return tf.numpy_function(self.reading.counter(worker).given, [batches], tf.bool)

    def _for_tensorflow(self, block: BatchBlock) -> TensorBlock:
        rows, _, draw, places = block
        keys = np.empty((len(places), 3), np.int64)
        keys[:, 0], keys[:, 1], keys[:, 2] = signed(self.reading.schedule.order.seed), draw, places
        offsets = tuple(rows.offsets[name] for name, feature in self.held.items() if feature.ragged)
        return TensorBlock(keys, tuple(rows.values[name] for name in self.held), offsets)


class ImageArrayPipeline:
    """A worker's batches as NumPy arrays, where TensorFlow must decode their images."""

    def __init__(self, reading: Reading, worker: int) -> None:
        self._pipeline = ThreadedPipeline(reading)
        self._dataset = self._pipeline.dataset(worker)
        self.format = self._pipeline.format

    def __iter__(self) -> Iterator[Any]:
        self._pipeline.fault = None
        try:
            for batch in self._dataset:
                yield tf.nest.map_structure(_as_numpy, batch)
        except tf.errors.OpError:
            if self._pipeline.fault:
                raise self._pipeline.fault from None
            raise


def _as_numpy(tensor: Any) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        return ragged_array(tensor.flat_values.numpy(), tensor.row_splits.numpy())
    return tensor.numpy()
