"""Decodes Examples of any features with NumPy: the same entry of all records at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardline.formats.example import BYTES_LIST, FLOAT_LIST, INT64_LIST, byte_strings
from shardline.formats.manifest import Feature
from shardline.reader.core.records import RecordSpans
from shardline.reader.core.rows import RowBuffer
from shardline.reader.core.spans import joined, runs, varints

_Places = NDArray[np.int64]

_KINDS = {"string": BYTES_LIST, "float32": FLOAT_LIST, "int64": INT64_LIST}
_OTHER_FEATURES = "a record does not hold the manifest's features"


def decode_examples(records: RecordSpans, features: Mapping[str, Feature]) -> RowBuffer:
    """Raises ValueError or LookupError if the records do not hold these features."""
    data, rows = np.frombuffer(records.data, np.uint8), len(records.starts)
    entries = _entries(records, data, [name.encode() for name in features])
    values, lengths = {}, {}
    for (name, feature), (starts, stops) in zip(features.items(), entries, strict=True):
        starts, stops = _only_field(data, starts, stops, _KINDS[feature.dtype])
        if feature.dtype == "string":
            flat, counts = _texts(records.data, data, starts, stops, single=not feature.shape)
        else:
            starts, stops = _only_field(data, starts, stops, 1)
            flat, counts = (_floats if feature.dtype == "float32" else _varints)(data, starts, stops - starts)
        if feature.ragged:
            values[name], lengths[name] = flat, counts
        elif (counts == feature.size).all():
            values[name] = flat.reshape(rows, *feature.shape)
        else:
            raise ValueError(_OTHER_FEATURES)
    return RowBuffer.of(rows, values, lengths)


def _entries(records: RecordSpans, data: NDArray[np.uint8], names: list[bytes]) -> list[NDArray[np.int64]]:
    """For each name, where its feature starts and stops in each record. Entries may come in any order."""
    found = {name: np.zeros((2, len(records.starts)), np.int64) for name in names}
    at, ends = _only_field(data, records.starts, records.stops, 1)
    rows = np.arange(len(at))
    while (unfinished := at < ends).any():
        if not unfinished.all():
            rows, at, ends = rows[unfinished], at[unfinished], ends[unfinished]
        entry, at = _content(data, at)
        name_starts, name_stops = _content(data, entry)
        left = np.arange(len(rows))
        while len(left):  # once, if all records have their entries in one order
            name = records.data[name_starts[left[0]] : name_stops[left[0]]]
            alike = (name_stops - name_starts)[left] == len(name)
            alike[alike] = _equal(data, name_starts[left[alike]], name)
            if name in found:
                found[name][:, rows[left[alike]]] = _content(data, name_stops[left[alike]])
            left = left[~alike]
    return list(found.values())


def _equal(data: NDArray[np.uint8], starts: _Places, name: bytes) -> Any:
    found = runs(data, starts, len(name))
    return found.tobytes() == name * len(starts) or found == np.void(name)


def _content(data: NDArray[np.uint8], fields: _Places) -> tuple[_Places, _Places]:
    """Where the content of each length-delimited field starts and stops."""
    byte = data.take(fields + 1)
    starts, sizes, more = fields + 2, (byte & 127).astype(np.int64), byte > 127
    for shift in range(7, 35, 7):
        if not more.any():
            break
        byte = data.take(starts, mode="clip") * more
        starts += more
        sizes |= (byte & 127).astype(np.int64) << shift
        more = byte > 127
    return starts, starts + sizes


def _only_field(data: NDArray[np.uint8], starts: _Places, stops: _Places, number: int) -> tuple[_Places, _Places]:
    """The content of the one field in each of these messages. That of an empty message is empty."""
    inner, ends = _content(data, starts)
    empty = starts == stops
    if not (empty | (data.take(starts) == number << 3 | 2) & (ends == stops)).all():
        raise ValueError(_OTHER_FEATURES)
    return np.where(empty, stops, inner), stops


def _bytes(data: NDArray[np.uint8], starts: _Places, sizes: _Places) -> NDArray[np.uint8]:
    if sizes[0] and (sizes == sizes[0]).all():
        return runs(data, starts, int(sizes[0])).view(np.uint8)
    return joined(data, starts, sizes)


def _floats(data: NDArray[np.uint8], starts: _Places, sizes: _Places) -> tuple[NDArray[Any], _Places]:
    return _bytes(data, starts, sizes).view("<f4"), sizes // 4


def _varints(data: NDArray[np.uint8], starts: _Places, sizes: _Places) -> tuple[NDArray[Any], _Places]:
    encoded = _bytes(data, starts, sizes)
    ends = np.flatnonzero(encoded < 128) + 1
    widths = np.diff(ends, prepend=0)
    return varints(encoded, ends - widths, widths), np.diff(np.searchsorted(ends, np.cumsum(sizes), "right"), prepend=0)


def _texts(
    stored: bytes, data: NDArray[np.uint8], starts: _Places, stops: _Places, *, single: bool
) -> tuple[NDArray[Any], _Places]:
    if single:
        texts = RecordSpans(stored, *_only_field(data, starts, stops, 1)).as_bytes()
        return np.array(texts, object), (starts < stops).astype(np.int64)
    lists = [byte_strings(stored, *span) for span in RecordSpans(stored, starts, stops).spans()]
    return np.array([text for texts in lists for text in texts], object), np.fromiter(map(len, lists), np.int64)
