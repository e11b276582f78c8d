"""Decodes records to Arrow, a batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from shardline.columns.arrays import list_array, offsets_of
from shardline.groups import in_groups
from shardline.sources.records.framing import TFRECORD, Framing
from shardline.sources.records.messages import Example, OfRecord

_BATCH_RECORDS = 8192
_BATCH_BYTES = 8 * 2**20
_TYPES = {"bytes": pa.binary(), "float": pa.float32(), "double": pa.float64(), "int32": pa.int64(), "int64": pa.int64()}

Chooser = Callable[[list[str]], Iterable[str]]
"""Picks the features to decode from the names that a batch has."""


@dataclass(frozen=True)
class FeatureBatch:
    names: list[str]
    """The features that any of its records has, chosen or not."""
    lists: dict[str, list[pa.Array]]
    """For each chosen feature, an array for each kind of list that it comes as. That is null in the other records."""
    faults: list[str | None]
    """For each record, why it cannot be read."""
    sequences: set[str]
    """The names of a SequenceExample's feature lists."""


def feature_batches(framing: Framing, records: Iterable[bytes | None], choose: Chooser) -> Iterator[FeatureBatch]:
    for batch in in_groups(records, lambda record: len(record or b""), _BATCH_RECORDS, _BATCH_BYTES):
        yield (framing is TFRECORD and _all_at_once(batch, choose)) or _one_by_one(framing, batch, choose)


def _all_at_once(records: list[Any], choose: Chooser) -> FeatureBatch | None:
    """Decodes Examples in C++. It gives None if one is damaged, or if a feature changes its kind."""
    from tensorflow_metadata.proto.v0 import schema_pb2
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    if None in records:
        return None
    types = {"bytes": schema_pb2.BYTES, "float": schema_pb2.FLOAT, "int64": schema_pb2.INT}
    with suppress(DecodeError, RuntimeError):
        # Messages end to end parse as one, which has each feature as the last record gives it.
        merged = Example.FromString(b"".join(records))
        features = merged.features.feature
        names = sorted(features)
        kinds = {name: features[name].WhichOneof("kind") or "bytes" for name in choose(names)}
        schema = schema_pb2.Schema(feature=[{"name": name, "type": types[kind]} for name, kind in kinds.items()])
        columns = ExamplesToRecordBatchDecoder(schema.SerializeToString()).DecodeBatch(records).columns
        # Copied, since the decoder frees all its columns at once: a label that is kept would hold the images too.
        lists = {
            name: [pa.concat_arrays([column.cast(pa.list_(_TYPES[kind]))])] if column.null_count < len(column) else []
            for (name, kind), column in zip(kinds.items(), columns, strict=True)
        }
        return FeatureBatch(names, lists, [None] * len(records), set(merged.feature_lists.feature))
    return None


def _one_by_one(framing: Framing, records: list[bytes | None], choose: Chooser) -> FeatureBatch:
    rows, faults, sequences = list[Mapping[str, Any]](), list[str | None](), set[str]()
    for record in records:
        features: Mapping[str, Any] = {}
        fault = None
        try:
            if record is None:
                fault = "the record fails its checksum"
            elif framing is TFRECORD:
                example = Example.FromString(record)
                features = example.features.feature
                sequences.update(example.feature_lists.feature)
            else:
                features = OfRecord.FromString(record).feature
        except DecodeError:
            fault = f"the record is not a valid {framing.message}"
        rows.append(features)
        faults.append(fault)
    names = sorted(set[str]().union(*rows))
    return FeatureBatch(names, {name: _lists_of(name, rows) for name in choose(names)}, faults, sequences)


def _lists_of(name: str, rows: list[Mapping[str, Any]]) -> list[pa.Array]:
    values: dict[str, list[Any]] = defaultdict(list)
    lengths: dict[str, list[int]] = defaultdict(lambda: [-1] * len(rows))
    for position, features in enumerate(rows):
        if (feature := features.get(name)) is not None and (kind := feature.WhichOneof("kind")):
            own = getattr(feature, kind).value[:]
            values[kind] += own
            lengths[kind][position] = len(own)
    counts = {kind: np.array(found) for kind, found in lengths.items()}
    return [
        list_array(offsets_of(found.clip(0)), pa.array(values[kind], _TYPES[kind]), found >= 0)
        for kind, found in counts.items()
    ]
