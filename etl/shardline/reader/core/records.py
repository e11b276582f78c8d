"""Finds the records in a shard's bytes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardline.formats import tfrecord
from shardline.formats.manifest import Compression

try:
    from isal import isal_zlib as zlib  # about three times as fast
except ImportError:
    import zlib  # type: ignore[no-redef]

_INFLATED_BYTES = 2**20
_INFLATE_ERROR: Any = zlib.error


class RecordSpans(NamedTuple):
    """Whole records, still in the bytes that they came in."""

    data: bytes
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.stops.tolist(), strict=True)

    def as_bytes(self) -> list[bytes]:
        data = self.data
        return [data[start:stop] for start, stop in self.spans()]


def records_in(chunks: Iterable[bytes], compression: Compression = "none") -> Iterator[RecordSpans]:
    """The records of a shard that comes in chunks. Raises ValueError if the bytes are damaged."""
    for data, bounds in tfrecord.scan(chunks if compression == "none" else _inflated(chunks, compression)):
        edges = np.array(bounds, np.int64)
        yield RecordSpans(data, edges[:-1] + tfrecord.HEADER_BYTES, edges[1:] - tfrecord.FOOTER_BYTES)


def _inflated(chunks: Iterable[bytes], compression: Compression) -> Iterator[bytes]:
    inflater = zlib.decompressobj(tfrecord.WINDOW_BITS[compression])
    try:
        for chunk in chunks:
            while chunk:
                if inflater.eof:  # gzip members may be joined
                    inflater = zlib.decompressobj(tfrecord.WINDOW_BITS[compression])
                yield inflater.decompress(chunk, _INFLATED_BYTES)
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except _INFLATE_ERROR as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("it ends early")
