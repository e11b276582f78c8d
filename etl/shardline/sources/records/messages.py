"""The protobuf messages of both formats, declared here so that neither TensorFlow nor OneFlow is imported."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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
