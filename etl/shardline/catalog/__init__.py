"""The metadata database: source files, runs, partitions, releases and their lineage."""

from shardline.catalog.database import Database, LeaseTakenError, open_database
from shardline.catalog.dataset import Catalog, PartitionState

__all__ = ["Catalog", "Database", "LeaseTakenError", "PartitionState", "open_database"]
