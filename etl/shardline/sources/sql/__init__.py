"""Warehouses, through SQLAlchemy."""

from shardline.sources.sql.warehouse import Warehouse

__all__ = ["Warehouse"]
