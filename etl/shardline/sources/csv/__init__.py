"""CSV files: bytes to text, text to whole rows, rows to cells."""

from shardline.sources.csv.cells import read_csv

__all__ = ["read_csv"]
