"""The schema as TFRecorder 2.0 has it."""

from collections.abc import Mapping

from shardline.errors import suggest
from tfrecorder import schema, types
from tfrecorder._folder import BadCall


class Schema:
    """Gives each column its type. A type may be given by its name, as on the command line."""

    def __init__(self, schema_map: Mapping[str, types.Type | str]) -> None:
        if not isinstance(schema_map, Mapping):
            raise BadCall(f"The schema is {schema_map!r}. Give a dict from columns to types.")
        self.input_schema_map = {name: _type(name, kind) for name, kind in schema_map.items()}
        splits, images = self._named(types.SplitKey), self._named(types.ImageUri)
        if len(splits) != 1 or len(images) > 1:
            raise BadCall(
                f"The schema has {len(splits)} SplitKey and {len(images)} ImageUri columns. "
                "Give it exactly one SplitKey, and at most one ImageUri."
            )
        self.split_key = splits[0]
        self.image_uri_key = next(iter(images), None)
        self.label_key = next(iter(self._named(types.StringLabel, types.IntegerLabel)), None)

    def get_input_keys(self) -> list[str]:
        return list(self.input_schema_map)

    def _named(self, *kinds: types.Type) -> list[str]:
        return [name for name, kind in self.input_schema_map.items() if kind in kinds]


def _type(name: str, kind: types.Type | str) -> types.Type:
    try:
        return types.Type(kind)
    except ValueError:
        raise BadCall(
            f"schema: {name}: there is no type {kind!r}. {suggest(str(kind), types.Type.__members__)}"
        ) from None


IMAGE_CSV_SCHEMA = Schema(schema.image_csv_schema)
