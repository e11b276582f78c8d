"""The spec's rules for rows, made ready to apply."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from shardline.columns.expressions import Expressions
from shardline.images.join import IndexCache
from shardline.runtime import heavy_imports
from shardline.spec import Spec
from shardline.spec.lookup_table import lookup_table
from shardline.spec.suite import Suite
from shardline.telemetry.library_logging import without_usage_reports

if TYPE_CHECKING:
    from shardline.ingest.quality.gate import Gate

_IMPORTING = threading.Lock()  # GX's modules import each other, on which two threads would deadlock


class RowRules:
    """A spec and its suite, with the engines that apply them. Those are slow to start, so steps share them."""

    def __init__(self, spec: Spec, suite: Suite | None) -> None:
        self.spec = spec
        self.suite = suite
        self.expressions = Expressions(spec)
        self.indexes = IndexCache()
        self.lookup_tables = {name: lookup_table(spec, name) for name in spec.lookups}

    @cached_property
    def gate(self) -> "Gate | None":
        if self.suite is None or not self.suite.expectations:
            return None
        without_usage_reports()
        with _IMPORTING, heavy_imports():
            from shardline.ingest.quality.gate import Gate
        return Gate(self.suite, self.spec)
