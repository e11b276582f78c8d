"""Decodes records to Arrow, a batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from shardline.columns.arrays import list_array, offsets_of
from shardline.columns.cell_edits import CellEditor
from shardline.groups import in_groups
from shardline.sources.records.framing import TFRECORD, Framing

# The protobuf messages of both formats, declared here so that neither TensorFlow nor OneFlow is imported.

_Field = descriptor_pb2.FieldDescriptorProto


def _message_classes(kinds: Sequence[str]) -> tuple[Any, Any]:
    """The classes of a map of features and of an Example. `kinds` are a feature's lists, by field number from 1."""
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind in enumerate(kinds, 1):
        values = file.message_type.add(name=f"{kind}_list")
        values.field.add(name="value", number=1, type=f"TYPE_{kind.upper()}", label=_Field.LABEL_REPEATED)
        feature.field.add(name=kind, number=number, type_name=values.name, oneof_index=0)
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, type_name=_add_map(file, "Features", type_name="Feature"))
    # A SequenceExample is an Example with this field more. Only the names in it are read.
    example.field.add(name="feature_lists", number=2, type_name=_add_map(file, "FeatureLists", type="TYPE_BYTES"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    features_class, example_class = (pool.FindMessageTypeByName(name) for name in ("Features", "Example"))
    return message_factory.GetMessageClass(features_class), message_factory.GetMessageClass(example_class)


def _add_map(file: Any, name: str, **value: str) -> str:
    """Adds a message whose one field, `feature`, maps names to values, and returns its name."""
    message = file.message_type.add(name=name)
    entry = message.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type="TYPE_STRING")
    entry.field.add(name="value", number=2, **value)
    message.field.add(name="feature", number=1, type_name=entry.name, label=_Field.LABEL_REPEATED)
    return name


_, Example = _message_classes(["bytes", "float", "int64"])
OfRecord, _ = _message_classes(["bytes", "float", "double", "int32", "int64"])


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


def edited_record(framing: Framing, record: bytes, editor: CellEditor) -> bytes:
    """A number that the editor changes leaves its list."""
    try:
        message = (Example if framing is TFRECORD else OfRecord).FromString(record)
    except DecodeError:
        return editor.edited(None, record)
    unedited = message.SerializeToString(deterministic=True)
    features = (message.features if framing is TFRECORD else message).feature
    lists = {name: getattr(one, kind).value for name, one in features.items() if (kind := one.WhichOneof("kind"))}
    cells = {
        name: [value if isinstance(value, bytes) else b"%d" % value for value in values]
        for name, values in lists.items()
        if values and (isinstance(values[0], bytes) or (editor.has_numbers and isinstance(values[0], int)))
    }
    sequences = message.feature_lists.feature if framing is TFRECORD else {}
    if not editor.places(b"\n".join(chain(*cells.values(), sequences.values()))):
        return record
    for name, texts in cells.items():
        edited = [editor.edited(name, text) for text in texts]
        lists[name][:] = (
            edited if isinstance(lists[name][0], bytes) else [int(one) for one in edited if one.strip(b"-")]
        )
    for name in sequences:
        sequences[name] = editor.edited(None, sequences[name])
    result = message.SerializeToString(deterministic=True)
    return record if result == unedited else result
