"""Where rows come from. A source offers copies of what is new, and reads a copy as Arrow tables.

A plug-in builds on the names in `__all__`.
"""

from shardline.sources.base import Offer, Request, Source, declared_cells
from shardline.sources.files import Files
from shardline.sources.kinds import open_source
from shardline.spec.source import FileSource, SourceSection

__all__ = ["FileSource", "Files", "Offer", "Request", "Source", "SourceSection", "declared_cells", "open_source"]
