"""Finds the keys that a spec's `source` may have, by its `kind`."""

from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from shardline.errors import suggest
from shardline.spec.base import fault
from shardline.spec.images import CocoSource, ImagesSource
from shardline.spec.source import (
    CsvSource,
    DeltaSource,
    ExcelSource,
    FileSource,
    JsonLinesSource,
    MemorySource,
    SourceSection,
    SqlSource,
)

PLUGIN_GROUP = "shardline.sources"
SECTIONS: dict[str, type[SourceSection]] = {
    "csv": CsvSource,
    "parquet": FileSource,
    "jsonl": JsonLinesSource,
    "excel": ExcelSource,
    "tfrecord": FileSource,
    "ofrecord": FileSource,
    "delta": DeltaSource,
    "sql": SqlSource,
    "images": ImagesSource,
    "coco": CocoSource,
    "memory": MemorySource,
}


def plugin_class(kind: str) -> Any:
    """The source class that another package has registered for a kind."""
    plugins = entry_points(group=PLUGIN_GROUP)
    if kind not in plugins.names:
        raise fault("kind", f"unknown kind. {suggest(kind, [*SECTIONS, *sorted(plugins.names)])}")
    try:
        return plugins[kind].load()
    except (ImportError, AttributeError) as error:
        raise fault("kind", f"its plug-in does not load ({error}). Install it again.") from None


def _section_of_its_kind(raw: Any) -> SourceSection:
    if isinstance(raw, SourceSection):
        return raw
    if not isinstance(raw, dict) or not isinstance(raw.get("kind"), str):
        raise fault((), f"give a mapping whose `kind` is {', '.join(SECTIONS)} or a plug-in's.")
    section = SECTIONS.get(raw["kind"]) or plugin_class(raw["kind"]).section
    return section.model_validate(raw)


AnySource = Annotated[SerializeAsAny[SourceSection], BeforeValidator(_section_of_its_kind)]
