"""The metadata database: source files, runs, partitions, releases and their lineage."""

from shardline.catalog.database import Database, open_database
from shardline.catalog.dataset import Catalog, PartitionState

__all__ = ["Catalog", "Database", "PartitionState", "open_database"]
