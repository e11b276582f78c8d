"""Finds the class that reads a spec's source, and the name that OpenLineage has for it, by its `kind`."""

import re
from importlib import import_module
from typing import Any

from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.spec.kinds import plugin_class
from shardline.spec.settings import table_of
from shardline.spec.source import DeltaSource, FileSource, SqlSource
from shardline.telemetry.openlineage import DatasetName, path_name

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


# Names a spec's source as OpenLineage does.


def source_name(spec: Spec) -> DatasetName:
    source = spec.source
    if isinstance(source, SqlSource):
        from shardline.sources.sql.connection import table_name

        return table_name(spec, source)
    if isinstance(source, FileSource | DeltaSource):
        path = source.places()[0].path if isinstance(source, FileSource) else source.path
        absolute = path if "://" in path else str(spec.path_of(path).absolute())
        folder = re.sub(r"/[^/]*[*?\[].*", "", absolute)  # up to the first part that is a pattern
        return path_name(folder)
    return source.kind, spec.name
