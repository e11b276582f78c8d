"""The built-in file formats. Their readers import Arrow, which a run with nothing to read does without."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shardline.sources.files import Files
from shardline.spec.images import CocoSource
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


class CocoFiles(Files):
    section = CocoSource
    suffixes = (".json",)

    def read_file(self, file: Path, options: CocoSource) -> Iterator["pa.Table"]:
        from shardline.sources.coco import read_coco

        return read_coco(file, self.spec.read_columns)

    def image_folders(self, name: str) -> list[str]:
        return [cast(CocoSource, self.options(name)).images or posixpath.dirname(name)]
