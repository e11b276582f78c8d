"""The kinds of source. Each is a subclass of `shardline.sources.Source`, imported when a spec names it."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from shardline.errors import suggest
from shardline.spec.base import fault

GROUP = "shardline.sources"
KINDS = {
    "csv": "shardline.sources.formats:CsvFiles",
    "parquet": "shardline.sources.formats:ParquetFiles",
    "sql": "shardline.sources.sql:Warehouse",
    "images": "shardline.sources.images:ImageFolder",
    "coco": "shardline.sources.formats:CocoFiles",
    "memory": "shardline.sources.memory:Memory",
}


def source_class(kind: str) -> Any:
    if kind in KINDS:
        return EntryPoint(kind, KINDS[kind], GROUP).load()
    plugins = entry_points(group=GROUP)
    if kind not in plugins.names:
        raise fault("kind", f"unknown kind. {suggest(kind, [*KINDS, *sorted(plugins.names)])}")
    try:
        return plugins[kind].load()
    except (ImportError, AttributeError) as error:
        raise fault("kind", f"its plug-in does not load ({error}). Install it again.") from None
