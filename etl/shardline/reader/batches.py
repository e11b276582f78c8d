"""What `Release.batches` returns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from shardline.errors import UsageError
from shardline.reader.core.arrays import ArrayPipeline
from shardline.reader.core.reading import Reading

if TYPE_CHECKING:
    from shardline.reader.tf.threaded import ImageArrayPipeline


class Batches:
    """One worker's batches as NumPy arrays. It can be iterated more than once, and pickled."""

    def __init__(self, reading: Reading, worker: int) -> None:
        if reading.options.native:
            raise UsageError("`native` makes a tf.data.Dataset. Call `dataset`, or leave it out.")
        self._reading, self._worker = reading, worker
        self._pipeline = _array_pipeline(reading, worker)
        if "sparse" in self._pipeline.format.lists.values():
            raise UsageError("NumPy has no sparse arrays. Give lists='ragged', 'padded' or a length.")
        reading.mark(self)

    def __len__(self) -> int:
        if (length := self._reading.schedule.length(self._worker)) is None:
            raise TypeError("Batches with epochs=None are endless, and have no length.")
        return length

    def __iter__(self) -> Iterator[Any]:
        return iter(self._pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy begins with an empty cache."""
        return Batches, (self._reading, self._worker)


def _array_pipeline(reading: Reading, worker: int) -> "ArrayPipeline | ImageArrayPipeline":
    if reading.options.images is None:
        return ArrayPipeline(reading, worker)
    from shardline.reader.tf.threaded import ImageArrayPipeline

    return ImageArrayPipeline(reading, worker)
