"""Decodes Examples of numbers a column at a time, several times faster than TensorFlow parses them one by one.

It knows only the bytes that our writer gives (docs/reference/records.md), and compares every byte around the values.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardline.formats.example import FLOAT_LIST, INT64_LIST, feature_header
from shardline.formats.manifest import Feature
from shardline.reader.core.records import RecordSpans
from shardline.reader.core.spans import runs, varints

_LONGEST_NAME = 96  # so that an int's header has one length, whatever the size of its value
_LONGEST_VARINT = 10
# The record lengths from which the varint in a record's opening has 2, 3, 4 and 5 bytes.
_LONGER_OPENINGS = [2 ** (7 * size) + size + 2 for size in range(1, 5)]


def are_numbers(features: Mapping[str, Feature]) -> bool:
    """Whether all features are single ints, or floats of a fixed shape."""
    return all(
        (f.dtype == "float32" and all(f.shape))
        or (f.dtype == "int64" and not f.shape and len(name.encode()) <= _LONGEST_NAME)
        for name, f in features.items()
    )


class NumberColumns:
    def __init__(self, stored: Mapping[str, Feature], wanted: Collection[str]) -> None:
        self._entries = [(name, stored[name], _headers(name, stored[name]), name in wanted) for name in sorted(stored)]

    def columns(self, records: RecordSpans) -> dict[str, NDArray[Any]] | None:
        """The wanted columns, or None if the records were not encoded as our writer does it."""
        data = np.frombuffer(records.data, np.uint8)
        at = records.starts + 2 + np.searchsorted(_LONGER_OPENINGS, records.stops - records.starts, "right")
        columns = {}
        try:
            for name, feature, headers, wanted in self._entries:
                found = runs(data, at, headers.itemsize)
                at = at + headers.itemsize
                if feature.dtype == "float32":
                    size = 4 * feature.size
                    if found.tobytes() != headers.tobytes() * len(at):
                        return None
                    if wanted:
                        columns[name] = runs(data, at, size).view("<f4").reshape(len(at), *feature.shape)
                    at += size
                else:
                    sizes = data.take(at - 1)
                    if found.tobytes() != headers.take(sizes - 1).tobytes():
                        return None
                    if wanted:
                        columns[name] = varints(data, at, sizes)
                    at += sizes
        except (IndexError, ValueError):  # a place beyond the bytes, or a size that no varint has
            return None
        return columns if np.array_equal(at, records.stops) else None


def _headers(name: str, feature: Feature) -> NDArray[np.void]:
    """The bytes that precede a feature's values in a record. An int has one header for each size of its varint."""
    if feature.dtype == "float32":
        headers = [feature_header(name, FLOAT_LIST, 4 * feature.size)]
    else:
        headers = [feature_header(name, INT64_LIST, size) for size in range(1, _LONGEST_VARINT + 1)]
    return np.frombuffer(b"".join(headers), f"V{len(headers[0])}")
