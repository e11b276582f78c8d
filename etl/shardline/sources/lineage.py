"""Names a spec's source as OpenLineage does."""

import re

from shardline.spec import Spec
from shardline.spec.source import FileSource, SqlSource
from shardline.spec.table_formats import DeltaSource
from shardline.telemetry.openlineage import DatasetName, path_name


def source_name(spec: Spec) -> DatasetName:
    source = spec.source
    if isinstance(source, SqlSource):
        from shardline.sources.sql.lineage import table_name

        return table_name(spec, source)
    if isinstance(source, FileSource | DeltaSource):
        path = source.places()[0].path if isinstance(source, FileSource) else source.path
        absolute = path if "://" in path else str(spec.path_of(path).absolute())
        folder = re.sub(r"/[^/]*[*?\[].*", "", absolute)  # up to the first part that is a pattern
        return path_name(folder)
    return source.kind, spec.name
