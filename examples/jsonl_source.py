"""A plug-in source: files with one JSON object per line.

A package that holds this module registers it in its pyproject.toml:

    [project.entry-points."shardline.sources"]
    events = "jsonl_source:JsonLines"
"""

from shardline.errors import DataError
from shardline.sources import Files, FileSource, declared_cells


class JsonLinesSource(FileSource):
    under: str | None = None
    """The key of an object that holds the columns, if they are not at the top."""


class JsonLines(Files):
    section = JsonLinesSource
    suffixes = (".jsonl", ".ndjson")

    def read_file(self, file, options):
        import pyarrow as pa  # here, so that loading a spec stays quick
        from pyarrow import json

        try:
            batches = json.open_json(file)
            if options.under:
                batches = (pa.RecordBatch.from_struct_array(batch[options.under]) for batch in batches)
            yield from declared_cells(batches, self.spec.read_columns)
        except (pa.ArrowException, KeyError, TypeError) as error:
            raise DataError(f"it cannot be read as JSON lines ({error}). Correct it, or check `under`.") from None
