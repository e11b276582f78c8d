"""Finds the class that reads a spec's source, by its `kind`."""

from importlib import import_module
from typing import Any

from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.spec.kinds import plugin_class
from shardline.spec.settings import table_of

_CLASSES = {
    "csv": "csv.CsvFiles",
    "parquet": "parquet.ParquetFiles",
    "jsonl": "jsonl.JsonLinesFiles",
    "excel": "excel.ExcelFiles",
    "tfrecord": "records.TfRecordFiles",
    "ofrecord": "records.OfRecordFiles",
    "delta": "delta.DeltaFiles",
    "images": "image_folder.ImageFolder",
    "coco": "coco.CocoFiles",
    "sql": "sql.Warehouse",
    "memory": "memory.Memory",
}


def open_source(spec: Spec) -> Source:
    """Makes a spec's source, and reads nothing yet. A table's files import no Arrow until there is one to read."""
    kind = spec.source.kind
    return (built_in_class(kind) if kind in _CLASSES else plugin_class(kind))(table_of(spec))


def built_in_class(kind: str) -> Any:
    module, name = _CLASSES[kind].split(".")
    return getattr(import_module(f"shardline.sources.{module}"), name)


def is_built_in(source: Source) -> bool:
    return type(source).__module__.startswith("shardline.sources.")
