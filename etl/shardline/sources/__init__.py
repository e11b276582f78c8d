"""Where rows come from. A source offers copies of what is new, and reads a copy as Arrow tables."""

from shardline.sources.base import Offer, Request, Source
from shardline.spec import Spec
from shardline.spec.source import SqlSource

__all__ = ["Offer", "Request", "Source", "open_source"]


def open_source(spec: Spec) -> Source:
    """Cheap: nothing is read, and a file source imports no Arrow until it has a file to read."""
    if isinstance(spec.source, SqlSource):
        from shardline.sources.sql import Warehouse

        return Warehouse(spec, spec.source)
    from shardline.sources.files import Files

    return Files(spec, spec.source)
