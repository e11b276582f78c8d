"""The built-in file formats. Their readers import Arrow, which a run with nothing to read does without."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from shardline.sources.files import Files
from shardline.spec.source import CsvSource, FileSource

if TYPE_CHECKING:
    import pyarrow as pa


class CsvFiles(Files):
    section = CsvSource
    suffixes = (".csv", ".tsv", ".txt", ".psv", ".dat", ".tab", ".gz", ".bz2", ".xz", ".zip")

    def read_file(self, file: Path, options: CsvSource) -> Iterator["pa.Table"]:
        from shardline.sources.csv import read_csv

        return read_csv(file, options, self.spec.read_columns)


class ParquetFiles(Files):
    suffixes = (".parquet", ".parq", ".pq")

    def read_file(self, file: Path, options: FileSource) -> Iterator["pa.Table"]:
        from shardline.sources.parquet import read_parquet

        return read_parquet(file, self.spec.read_columns)
