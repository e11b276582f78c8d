"""The default pipeline: the core's threads read and shuffle, and hand TensorFlow whole blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import ShardlineError
from shardline.reader.core.arrays import ragged_array
from shardline.reader.core.blocks import BatchBlock
from shardline.reader.core.layouts import SerializedExamples, decoder_for
from shardline.reader.core.reading import Marked, Reading
from shardline.reader.core.stream import BlockStream
from shardline.reader.tf.batching import TensorBlock, block_signature, signed
from shardline.reader.tf.feeding import fed_by
from shardline.reader.tf.pipeline import DatasetPipeline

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
        def arrays() -> Iterator[TensorBlock]:
            try:
                yield from map(self._for_tensorflow, self._stream.blocks(worker))
            except ShardlineError as error:
                self.fault = type(error)(*error.args)  # without the traceback, which holds the rows
                raise

        return fed_by(arrays, block_signature(self.held)).prefetch(_BLOCKS_AHEAD)

    def _for_tensorflow(self, block: BatchBlock) -> TensorBlock:
        rows, _, epoch, places = block
        keys = np.empty((len(places), 3), np.int64)
        keys[:, 0], keys[:, 1], keys[:, 2] = signed(self.reading.schedule.order.seed), epoch, places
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
