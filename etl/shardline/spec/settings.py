"""What parsing and building are given in place of the spec. A step's key is the hash of all that it is given."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

from shardline.formats.digest import digest
from shardline.spec.base import BUILD, PARSE
from shardline.spec.column import Column, NullRule
from shardline.spec.dataset import Spec
from shardline.spec.images import Measures
from shardline.spec.kinds import SECTIONS
from shardline.spec.source import FileSource, SourceSection
from shardline.spec.suite import Suite
from shardline.spec.windows import Partitioning


class TableSpec(Spec):
    """The dataset's source or a lookup's, as it is synced and parsed. All other keys of a spec have their defaults.

    A lookup's columns are its keys, its time and its values. It has a `partition` only if it is read window by window.
    """

    times: Partitioning | None
    """Its time column, and the windows by which its rows are stored."""
    timezone: str
    lookup: str = ""
    """The lookup's name, if it is one's."""
    keys: dict[str, str] = {}
    """Each of a lookup's keys by its name here, and the column of ours that it must equal."""
    values: list[str] = []
    """The columns that our rows take, and then those that only aggregates read."""
    inputs: dict[str, str] = {}
    """For each aggregate that reads a column, the one among `values`."""
    keeps_ties: bool = False
    doubts_ties: bool = False
    """Whether it keeps them only for its aggregates, so that one may as well be a correction."""
    dates_end: bool = False
    """Whether a time without a time of day counts from that day's end."""
    known: str | None = None
    """The column that says when a row was written."""
    condition: str | None = None
    """A lookup's `where`. Its `key` and `order_by` stand under those names."""
    named: dict[str, str] = {}
    """The column that each name in the condition stands for."""
    untyped: dict[str, list[str]] = {}
    """Those of `order_by` that the spec gives no type, which are read as text, each with the formats of times."""
    repeats_source: bool = False
    """Whether the lookup's rows are the dataset's own, so that each is an event, and none may see itself."""
    own: dict[str, str] = {}
    """Where the lookup takes them from the source's fragments, the dataset's column for each of its own."""

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def may_repeat_events(self) -> bool:
        """Whether two files may hold one event, with no `key` to tell that from two events that look alike."""
        return self.keeps_ties and not (self.key or self.repeats_source) and isinstance(self.source, FileSource)

    @property
    def source_place(self) -> str:
        return f"{self.file}: lookups.{self.lookup}.source" if self.lookup else super().source_place

    def parsing(self) -> dict[str, Any]:
        """The settings that decide a drop's fragments, besides the source's options."""
        settings: dict[str, Any] = {
            "columns": {name: column.settings_of(PARSE) for name, column in self.read_columns.items()},
            "partition": self.partition and self.partition.settings_of(PARSE),
        }
        if timing := _timing_columns(self):
            settings["derived"] = [[name, column.settings_of(PARSE | BUILD)] for name, column in timing.items()]
        if self.inputs:
            settings["aggregated"] = sorted(set(self.inputs.values()))
        if self.lookup:
            times = self.times and self.times.settings("column", "grain")
            settings["lookup"] = [list(self.keys), times, self.timezone, self.keeps_ties, self.max_quarantined]
            if self.times:
                settings["times"] = [self.dates_end, self.known]
            if self.condition or self.key:
                settings["rows"] = [self.condition, self.named, self.key, self.order_by, self.untyped]
        return settings


@dataclass(frozen=True)
class BuildSettings:
    """What a partition's rows are built under."""

    spec: Spec
    """It has only the keys of parsing and building."""
    parsing: str
    """A hash of the sources' kinds and options, which `spec` lacks."""
    nulls: dict[str, NullRule]
    weights: list[str]
    classes: dict[str, list[str]]
    """For each of `Spec.class_labels`, the `tokens` that it lists."""
    suite: Suite | None
    hashed: list[str]
    """The columns that `split.hash` stands for."""
    spellings: dict[str, str]
    """The text columns that are hashed in an earlier spelling. See `columns/first_spellings.py`."""

    @classmethod
    def of(
        cls, spec: Spec, suite: Suite | None, hashed: Iterable[str] = (), spellings: dict[str, str] | None = None
    ) -> Self:
        own, sources = spec.only(PARSE | BUILD), {"": spec.source} | {n: one.source for n, one in spec.lookups.items()}
        bare = {name: SourceSection(kind=source.kind) for name, source in sources.items()}
        lookups = {name: one.model_copy(update={"source": bare[name]}) for name, one in own.lookups.items()}
        # The suite counts by its rules, `on_null` by `nulls`, and a split's dates by where they fall in a partition.
        split = own.split and own.split.model_copy(update={"dates": {}, "gap": None})
        columns = {name: column.model_copy(update={"on_null": None}) for name, column in own.columns.items()}
        keys = {
            "name": "",
            "columns": columns,
            "source": bare[""],
            "lookups": lookups,
            "expectations": None,
            "split": split,
        }
        return cls(
            spec=own.model_copy(update=keys),
            parsing=digest({name: source.settings_of(PARSE) for name, source in sources.items()}),
            nulls={name: column.null_rule for name, column in spec.columns.items() if column.null_rule != "fill"},
            weights=[name for name, column in spec.columns.items() if column.role == "weight"],
            classes={name: column.tokens for name, column in spec.class_labels.items()},
            suite=suite,
            hashed=sorted(hashed),
            spellings=spellings or {},
        )

    @cached_property
    def key(self) -> str:
        derived = [name for name, column in self.spec.columns.items() if column.expr]  # only their order matters
        suite = self.suite and self.suite.fingerprint
        return digest(self.spec.settings(), derived, self.parsing, self.nulls, sorted(self.weights), suite)

    @cached_property
    def rules(self) -> tuple[str, ...]:
        """The rules that only some specs have. An edit of one restages, but leaves the last good rows publishable."""
        key_first = ["key before where"] if self.spec.key and self.spec.where else []
        named = self.spec.split.hash if self.spec.split else []
        plainly = [name for name, one in self.spec.columns.items() if not one.lookup] if named == ["all"] else named
        return (
            *key_first,
            *([digest(self.classes)] if self.classes else []),
            *([digest(self.hashed)] if set(self.hashed) != set(plainly) else []),
            *(["copies of an image in one split"] if self.unites_copies else []),
        )

    @property
    def unites_copies(self) -> bool:
        """Whether copies of an image must share a split. A split by date, or by some other group, has the last word."""
        spec, contents = self.spec, {Measures.of(name).sha256 for name in self.spec.images}
        if not contents or (spec.split and spec.split.dates):
            return False
        return not self.hashed or contents == set(self.hashed) or not set(spec.images).isdisjoint(self.hashed)


def table_of(spec: Spec) -> TableSpec:
    """The dataset's own table. A plug-in is promised the whole spec, and answers for its own `settings`."""
    if isinstance(spec, TableSpec):
        return spec
    keys = dict(spec)
    if spec.source.kind in SECTIONS:
        timing = _timing_columns(spec)
        columns = {name: column.only(PARSE) for name, column in spec.read_columns.items()}
        if timing:  # an expression may name any column, and finds those null that are not read
            columns |= {name: one.only(PARSE | BUILD) for name, one in (spec.underived_columns | timing).items()}
        keys = {"name": spec.name, "source": spec.source, "partition": spec.partition, "columns": columns}
    table = TableSpec.model_construct(**keys, times=spec.partition, timezone=spec.zone.key)
    table._file = spec.file
    return table


def _timing_columns(spec: Spec) -> dict[str, Column]:
    """The derived columns that it takes to place a row: `partition.column`, and those that its `expr` can see."""
    if spec.partition is None or not spec.columns[spec.partition.column].expr:
        return {}
    derived = [name for name, column in spec.columns.items() if column.expr]
    return {name: spec.columns[name] for name in derived[: derived.index(spec.partition.column) + 1]}
