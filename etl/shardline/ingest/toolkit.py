"""What ingest's work items share. It travels to the workers without any password or DataFrame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shardline.ingest.eraser import RowEraser
from shardline.ingest.rules import RowRules
from shardline.lookups.database import LookupDatabase
from shardline.lookups.state import LookupState
from shardline.sources import open_source
from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.spec.kinds import SECTIONS
from shardline.spec.runner import Runner
from shardline.spec.source import SourceSection
from shardline.spec.suite import Suite
from shardline.store import Store


@dataclass
class Toolkit:
    store: Store
    spec: Spec
    suite: Suite | None
    lookups: Mapping[str, LookupState] = field(default_factory=dict)
    forgotten: frozenset[str] = frozenset()
    """The hashes of the forgotten files, by bytes and by content. Workers store nothing of those."""
    own_source: Source | None = None
    """The driver's source, which stays there. A plug-in's may hold what its `offers` found."""
    eraser: RowEraser | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        eraser = self.eraser and RowEraser(self.eraser.erasures, _for_workers(self.eraser.spec))
        return Toolkit, (self.store, _for_workers(self.spec), self.suite, self.lookups, self.forgotten, None, eraser)

    @cached_property
    def rules(self) -> RowRules:
        return RowRules(self.spec, self.suite)

    @cached_property
    def source(self) -> Source:
        return self.own_source or open_source(self.spec)

    @cached_property
    def database(self) -> LookupDatabase:
        return LookupDatabase(self.store)

    def close(self) -> None:
        self.database.close()


def _for_workers(spec: Spec) -> Spec:
    lookups = {name: one.model_copy(update={"source": _bare(one.source)}) for name, one in spec.lookups.items()}
    return spec.model_copy(update={"source": _bare(spec.source), "lookups": lookups, "runner": Runner()})


def _bare(source: SourceSection) -> SourceSection:
    """Made anew, which leaves out private attributes. Any key of a plug-in may be a secret."""
    if type(source) is not SECTIONS.get(source.kind):
        return SourceSection(kind=source.kind)
    return type(source).model_construct(**{key: value for key, value in source if key != "url"})
