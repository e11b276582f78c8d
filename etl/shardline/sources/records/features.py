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

from shardline.columns.arrays import Mask, list_array, list_parts, mask_of, offsets_of, segment_sums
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
    example.field.add(name="features", number=1, type_name=_add_map(file, "Features", "Feature"))
    # A SequenceExample is an Example with this field more.
    steps = file.message_type.add(name="FeatureList")
    steps.field.add(name="feature", number=1, type_name="Feature", label=_Field.LABEL_REPEATED)
    example.field.add(name="feature_lists", number=2, type_name=_add_map(file, "FeatureLists", "FeatureList"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    features_class, example_class = (pool.FindMessageTypeByName(name) for name in ("Features", "Example"))
    return message_factory.GetMessageClass(features_class), message_factory.GetMessageClass(example_class)


def _add_map(file: Any, name: str, value_type: str) -> str:
    """Adds a message whose one field, `feature`, maps names to values, and returns its name."""
    message = file.message_type.add(name=name)
    entry = message.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type="TYPE_STRING")
    entry.field.add(name="value", number=2, type_name=value_type)
    message.field.add(name="feature", number=1, type_name=entry.name, label=_Field.LABEL_REPEATED)
    return name


_, Example = _message_classes(["bytes", "float", "int64"])
OfRecord, _ = _message_classes(["bytes", "float", "double", "int32", "int64"])


DAMAGED = "the record fails its checksum"
_STEPS = "##SEQUENCE##"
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
    """Those of the names that are a SequenceExample's feature lists. A list has the values of its steps in order."""
    uneven: dict[str, Mask]
    """For each chosen feature list, the records whose steps differ in their number of values."""


def feature_batches(framing: Framing, records: Iterable[bytes | None], choose: Chooser) -> Iterator[FeatureBatch]:
    for batch in in_groups(records, lambda record: len(record or b""), _BATCH_RECORDS, _BATCH_BYTES):
        yield (framing is TFRECORD and _all_at_once(batch, choose)) or _one_by_one(framing, batch, choose)


def _all_at_once(records: list[Any], choose: Chooser) -> FeatureBatch | None:
    """Decodes Examples in C++. It gives None if one is damaged, or if a feature changes its kind."""
    from tensorflow_metadata.proto.v0 import schema_pb2
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder
    from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder

    if None in records:
        return None
    types = {"bytes": schema_pb2.BYTES, "float": schema_pb2.FLOAT, "int64": schema_pb2.INT}
    with suppress(DecodeError, RuntimeError):
        # Messages end to end parse as one, which has each feature as the last record gives it.
        merged = Example.FromString(b"".join(records))
        features, sequences = merged.features.feature, _sequences_of(merged)
        names = sorted([*features, *sequences])
        chosen = list(choose(names))
        kinds = {name: _kind_of(sequences[name] if name in sequences else [features[name]]) for name in chosen}
        declared = [{"name": name, "type": types[kind]} for name, kind in kinds.items()]
        schema = schema_pb2.Schema(feature=[one for one in declared if one["name"] not in sequences])
        if stepped := [one for one in declared if one["name"] in sequences]:
            schema.feature.add(name=_STEPS, type=schema_pb2.STRUCT, struct_domain={"feature": stepped})
            decoder = SequenceExamplesToRecordBatchDecoder(_STEPS, schema.SerializeToString())
        else:
            decoder = ExamplesToRecordBatchDecoder(schema.SerializeToString())
        decoded, lists, uneven = decoder.DecodeBatch(records), {}, {}
        for name, kind in kinds.items():
            if name in sequences:
                column, uneven[name] = _joined_steps(decoded[_STEPS].field(name))
            else:
                column = decoded[name]
            # Copied, since the decoder frees all its columns at once: a label that is kept would hold the images too.
            has_any = column.null_count < len(column)
            lists[name] = [pa.concat_arrays([column.cast(pa.list_(_TYPES[kind]))])] if has_any else []
        return FeatureBatch(names, lists, [None] * len(records), set(sequences), uneven)
    return None


def _one_by_one(framing: Framing, records: list[bytes | None], choose: Chooser) -> FeatureBatch:
    rows, faults, stepped = list[Mapping[str, Any]](), list[str | None](), list[Mapping[str, Any]]()
    for record in records:
        features: Mapping[str, Any] = {}
        fault, sequences = None, {}
        try:
            if record is None:
                fault = DAMAGED
            elif framing is TFRECORD:
                example = Example.FromString(record)
                features, sequences = example.features.feature, _sequences_of(example)
            else:
                features = OfRecord.FromString(record).feature
        except DecodeError:
            fault = f"the record is not a valid {framing.message}"
        rows.append(features)
        stepped.append(sequences)
        faults.append(fault)
    plain = set[str]().union(*rows)
    names, lists, uneven = sorted(plain.union(*stepped)), {}, dict[str, Mask]()
    for name in choose(names):
        lists[name] = _lists_of(name, rows) if name in plain else []
        for steps in _steps_of(name, stepped):
            joined, is_uneven = _joined_steps(steps)
            lists[name].append(joined)
            uneven[name] = uneven.get(name, is_uneven) | is_uneven
    return FeatureBatch(names, lists, faults, set(names) - plain, uneven)


def _sequences_of(example: Any) -> dict[str, Any]:
    """The steps of each feature list. A feature of the context wins over a list of its name."""
    lists = example.feature_lists.feature
    return {name: lists[name].feature for name in lists if name not in example.features.feature}


def _kind_of(steps: Iterable[Any]) -> str:
    return next(filter(None, (step.WhichOneof("kind") for step in steps)), "bytes")


def _steps_of(name: str, rows: list[Mapping[str, Any]]) -> Iterator[pa.Array]:
    """Lists of lists, an array for each kind. A step of another kind than its record's first is empty."""
    kinds = [_kind_of(row[name]) if name in row else None for row in rows]
    for kind in sorted(set(filter(None, kinds))):
        cells = (row[name] if own == kind else None for row, own in zip(rows, kinds, strict=True))
        values = [None if steps is None else [getattr(step, kind).value[:] for step in steps] for steps in cells]
        yield pa.array(values, pa.list_(pa.list_(_TYPES[kind])))


def _joined_steps(records: pa.Array) -> tuple[pa.Array, Mask]:
    """Each record's values, and whether its steps are uneven. An empty step among single values is a null."""
    steps, inner = list_parts(records)
    starts, values = list_parts(inner)
    sizes = np.maximum(np.diff(starts), 1)
    if len(values) < sizes.sum():
        is_empty = np.repeat(np.diff(starts) == 0, sizes)
        values = values.take(pa.array(np.cumsum(~is_empty) - 1, mask=is_empty))
    differs = sizes != sizes[np.repeat(steps[:-1], np.diff(steps))]
    lists = list_array(offsets_of(sizes)[steps], values, mask_of(records.is_valid()))
    return lists, segment_sums(differs.view(np.uint8), steps) > 0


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
    steps = message.feature_lists.feature.items() if framing is TFRECORD else ()
    named = chain(features.items(), ((name, step) for name, own in steps for step in own.feature))
    lists = [(name, getattr(one, kind).value) for name, one in named if (kind := one.WhichOneof("kind"))]
    cells = [
        (name, values, [value if isinstance(value, bytes) else b"%d" % value for value in values])
        for name, values in lists
        if values and (isinstance(values[0], bytes) or (editor.has_numbers and isinstance(values[0], int)))
    ]
    if not editor.places(b"\n".join(text for _, _, texts in cells for text in texts)):
        return record
    for name, values, texts in cells:
        edited = [editor.edited(name, text) for text in texts]
        values[:] = edited if isinstance(values[0], bytes) else [int(one) for one in edited if one.strip(b"-")]
    result = message.SerializeToString(deterministic=True)
    return record if result == unedited else result
