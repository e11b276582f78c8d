"""Turns the records of each layout into rows in memory."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shardline.formats.manifest import Feature, Manifest
from shardline.formats.tfrecord import BYTES_LIST, FLOAT_LIST, INT64_LIST, PackedRecord, byte_strings, feature_header
from shardline.reader.core.records import RecordSpans
from shardline.reader.core.rows import RowBuffer, joined, runs, varints

# Decodes Examples of numbers a column at a time, several times faster than TensorFlow parses them one by one.
# It knows only the bytes that our writer gives (docs/reference/records.md), and compares every byte around the values.

_LONGEST_NAME = 96  # so that an int's header has one length, whatever the size of its value
_LONGEST_VARINT = 10
# The record lengths from which the varint in a record's opening has 2, 3, 4 and 5 bytes.
_LONGER_OPENINGS = [2 ** (7 * size) + size + 2 for size in range(1, 5)]


def _are_numbers(features: Mapping[str, Feature]) -> bool:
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


# Decodes Examples of any features with NumPy: the same entry of all records at a time.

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
    lasts = np.flatnonzero(encoded < 128)
    counts, widths = np.diff(np.searchsorted(lasts, np.cumsum(sizes)), prepend=0), np.diff(lasts, prepend=-1)
    if widths.max(initial=0) > 4:
        return varints(encoded, lasts - widths + 1, widths), counts
    # Ids are short, so the four bytes that end with each one's last are decoded at once.
    words = runs(np.append(np.zeros(4, np.uint8), encoded), lasts + 1, 4).view("<i4")
    pairs = words & 0x007F007F | words >> 1 & 0x3F803F80
    return (pairs & 0x3FFF | pairs >> 2 & 0x0FFFC000) >> (28 - 7 * widths.astype(np.int32)), counts


def _texts(
    stored: bytes, data: NDArray[np.uint8], starts: _Places, stops: _Places, *, single: bool
) -> tuple[NDArray[Any], _Places]:
    if single:
        texts = RecordSpans(stored, *_only_field(data, starts, stops, 1)).as_bytes()
        return np.array(texts, object), (starts < stops).astype(np.int64)
    lists = [byte_strings(stored, *span) for span in RecordSpans(stored, starts, stops).spans()]
    return np.array([text for texts in lists for text in texts], object), np.fromiter(map(len, lists), np.int64)


RECORD = "record"
MANY_COLUMNS = 100
"""With more, tf.data passes on whole records more cheaply than their columns."""
_INT_TYPES = {width: np.dtype(f"<i{width}") for width in (1, 2, 4, 8)}


class RecordDecoder(Protocol):
    held: Mapping[str, Feature]
    """The columns of the rows that it gives."""

    def rows(self, records: RecordSpans) -> list[RowBuffer]: ...


def decoder_for(manifest: Manifest, features: Mapping[str, Feature], *, caller_parses: bool) -> RecordDecoder:
    """Reads some of a release's features. TensorFlow's parser is faster on text, lists and wide rows."""
    if manifest.layout == "packed":
        return PackedRecords(features)
    if caller_parses and (len(features) > MANY_COLUMNS or not _are_numbers(manifest.features)):
        return SerializedExamples()
    return ExampleRecords(manifest.features, features)


class SerializedExamples:
    """Leaves each row serialised, in the column RECORD, for the caller to parse a batch at a time."""

    def __init__(self) -> None:
        self.held: Mapping[str, Feature] = {RECORD: Feature("string", [], "feature")}

    def rows(self, records: RecordSpans) -> list[RowBuffer]:
        return [RowBuffer(len(records.starts), {RECORD: np.array(records.as_bytes(), object)}, {})]


class ExampleRecords:
    """Decodes rows as they are read."""

    def __init__(self, stored: Mapping[str, Feature], features: Mapping[str, Feature]) -> None:
        self.held = features
        self._numbers = NumberColumns(stored, features) if _are_numbers(stored) else None

    def rows(self, records: RecordSpans) -> list[RowBuffer]:
        if columns := self._numbers and self._numbers.columns(records):
            return [RowBuffer(len(records.starts), columns, {})]
        return [decode_examples(records, self.held)]


class PackedRecords:
    """Views the raw columns of `packed` records as arrays."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.held = features
        self._columns = [
            (name, feature.dtype, feature.ragged, feature.size, feature.shape) for name, feature in features.items()
        ]

    def rows(self, records: RecordSpans) -> list[RowBuffer]:
        return [self._unpack(PackedRecord(records.data, *span)) for span in records.spans()]

    def _unpack(self, record: PackedRecord) -> RowBuffer:
        rows, values, lengths = record.rows, {}, {}
        for name, dtype, ragged, size, shape in self._columns:
            stored: list[Any] = record.values(name) if dtype == "string" else record.views(name)
            count = rows * size
            if ragged:
                lengths[name] = _ints(stored.pop(0), rows)
                count = int(lengths[name].sum())
            if dtype == "string":
                flat = np.array(stored, object)
            elif dtype == "int64":
                flat = _ints(stored[0], count)
            else:
                flat = np.frombuffer(stored[0], "<f4")
            if len(flat) != count:
                raise ValueError(f"{name!r} has {len(flat)} values in place of {count}")
            values[name] = flat.reshape(rows, *shape) if shape and not ragged else flat
        return RowBuffer.of(rows, values, lengths)


def _ints(data: bytes | memoryview, count: int) -> NDArray[Any]:
    return np.frombuffer(data, _INT_TYPES[len(data) // count if count else 1])
