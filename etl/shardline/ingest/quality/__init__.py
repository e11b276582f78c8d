"""Great Expectations' verdict on a partition, and the quarantine of rejected rows."""

import threading
from typing import TYPE_CHECKING

from shardline.runtime import heavy_imports
from shardline.spec import Spec
from shardline.spec.suite import Suite
from shardline.telemetry.progress import without_usage_reports

if TYPE_CHECKING:
    from shardline.ingest.quality.validator import SuiteValidator

_IMPORTING = threading.Lock()  # GX's modules import each other, on which two threads would deadlock


def open_validator(suite: Suite | None, spec: Spec) -> "SuiteValidator | None":
    """Imports Great Expectations, unless the suite has nothing to check."""
    if suite is None or not suite.expectations:
        return None
    without_usage_reports()
    with _IMPORTING, heavy_imports():
        from shardline.ingest.quality.validator import SuiteValidator
    return SuiteValidator(suite, spec)
