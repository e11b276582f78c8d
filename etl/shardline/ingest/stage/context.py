"""What the work items of a build share. It travels to the workers, and has no password."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardline.columns.expressions import Expressions
from shardline.images.join import IndexCache
from shardline.ingest.quality import open_validator
from shardline.lookups.aggregates import Aggregator
from shardline.lookups.database import LookupDatabase
from shardline.lookups.join import OpenLookup
from shardline.lookups.own import OwnRows
from shardline.lookups.rows import LookupRows
from shardline.lookups.state import LookupState, Reach
from shardline.lookups.timeline import LookupTimeline
from shardline.lookups.versions import Versions
from shardline.spec import Column, Spec
from shardline.spec.settings import BuildSettings
from shardline.store import Store

if TYPE_CHECKING:
    from shardline.ingest.quality.validator import SuiteValidator


@dataclass
class BuildContext:
    store: Store
    settings: BuildSettings
    lookups: Mapping[str, LookupState]
    counted: Mapping[str, Column]
    sketched: Mapping[str, Column]
    """These two name the statistics to make while the rows are at hand. Any that are missing are made later."""
    classes: Mapping[str, list[str]]
    """For each of `BuildSettings.classes`, those that are listed or have an id."""
    spans: Sequence[Reach] = ()
    """Those of the partitions that are to be built, in order."""
    shared: Path | None = None
    """A folder that lasts as long as the build, if all workers are on this machine."""

    def __reduce__(self) -> tuple[Any, ...]:
        return BuildContext, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def spec(self) -> Spec:
        return self.settings.spec

    @property
    def needs_all_rows(self) -> bool:
        """Whether a row's fate may depend on the other rows of its partition."""
        suite = self.settings.suite
        return bool(self.spec.key or self.classes or (suite and suite.expectations) or self.settings.unites_copies)

    @cached_property
    def expressions(self) -> Expressions:
        return Expressions(self.spec)

    @cached_property
    def validator(self) -> "SuiteValidator | None":
        return open_validator(self.settings.suite, self.spec)

    @cached_property
    def joined(self) -> dict[str, OpenLookup]:
        found = {}
        for name, state in self.lookups.items():
            own = OwnRows(self.store, self.spec, self.expressions, state.table) if state.table.own else None
            rows = LookupRows(self.database, state, own.read, own.schema) if own else LookupRows(self.database, state)
            aggregator = Aggregator(self.spec, rows, self.spans, self.shared) if self.spec.aggregated(name) else None
            is_timeline = state.table.times and self.spec.matched(name) and not state.table.known
            timeline = LookupTimeline(self.spec, rows, self.spans, self.shared) if is_timeline else None
            found[name] = OpenLookup(rows, None if state.table.times else Versions(rows), aggregator, timeline)
        return found

    @cached_property
    def indexes(self) -> IndexCache:
        return IndexCache()

    @cached_property
    def database(self) -> LookupDatabase:
        return LookupDatabase(self.store)

    def close(self) -> None:
        for opened in vars(self).get("joined", {}).values():
            opened.close()
        self.database.close()
