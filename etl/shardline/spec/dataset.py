"""The spec of one dataset."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, PrivateAttr, model_validator

from shardline.errors import suggest
from shardline.formats.manifest import Compression, Content, Layout
from shardline.formats.values import TIMES
from shardline.spec.base import ADMIT, BUILD, CONVERT, FIT, PARSE, PLAN, RUN, SYNC, Section, Texts, fault
from shardline.spec.column import Column
from shardline.spec.durations import micros_of
from shardline.spec.images import Measures, check_image_columns, contents_of, with_measures
from shardline.spec.kinds import AnySource
from shardline.spec.lookup import Lookup
from shardline.spec.runner import Runner
from shardline.spec.source import SqlSource
from shardline.spec.windows import Partitioning, Splitting

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")
NAME_RULE = "use up to 100 of A-Z, a-z, 0-9, - and _ (ASCII only), and begin with no - or _."
MAX_COLUMNS = 20_000
MAX_PARTITIONS = 100_000


class Drift(Section):
    unseen: Annotated[float, PLAN] = Field(0.01, ge=0, le=1, description="The share of values that would gain an id.")
    shift: Annotated[PositiveFloat | None, PLAN] = Field(
        None, description="Refits a number whose mean or spread has moved by this many standard deviations."
    )


class Output(Section):
    compression: Annotated[Compression, CONVERT] = "gzip"
    shard_size: Annotated[ByteSize, Field(ge=1000), CONVERT] = ByteSize(128_000_000)
    layout: Annotated[Layout, CONVERT] = "examples"


class Retention(Section):
    releases: Annotated[PositiveInt, RUN] = Field(10, description="How many of the newest releases are kept.")
    grace_days: Annotated[float, RUN] = Field(
        7, ge=0, allow_inf_nan=False, description="Nothing younger than this is removed."
    )


class Spec(Section):
    name: Annotated[str, RUN] = Field(description="Names the dataset's folder and its DAGs.")
    schedule: Annotated[str | None, RUN] = Field(None, description="A cron expression, in `partition.timezone`.")
    source: Annotated[AnySource, SYNC | PARSE]
    partition: Annotated[Partitioning | None, SYNC | PARSE | BUILD | FIT] = None
    lookups: Annotated[dict[str, Lookup], SYNC | BUILD | ADMIT | FIT] = Field(
        {}, description="Other tables, whose columns are joined to each row."
    )
    columns: Annotated[dict[str, Column], PARSE | BUILD | FIT] = Field(min_length=1, description="Only these are read.")
    where: Annotated[str | None, BUILD] = Field(None, description="A SQL condition. Other rows count as filtered.")
    key: Annotated[Texts, BUILD] = Field([], description="Within a partition, one row per key is kept.")
    order_by: Annotated[Texts, BUILD] = Field([], description="Among rows of one key, the greatest wins.")
    split: Annotated[Splitting | None, BUILD] = None
    expectations: Annotated[str | None, BUILD] = Field(None, description="A Great Expectations suite, as JSON.")
    max_quarantined: Annotated[float, BUILD | ADMIT] = Field(
        0.05, ge=0, le=1, description="Of rows read, per partition and file."
    )
    anomalies: Annotated[Literal["severe", "warn", "block", "ignore"], ADMIT] = Field(
        "severe", description="What becomes of a partition that is unlike the usual ones. `severe` blocks the gravest."
    )
    preprocess: Annotated[str | None, FIT] = Field(None, description="`file.py:function`, a TFT preprocessing_fn.")
    refit: Annotated[Literal["drift", "never", "always", "grow"], PLAN] = Field(
        "drift", description="When the transform changes. `grow` gives new tokens ids and leaves older shards alone."
    )
    drift: Annotated[Drift, PLAN] = Drift()
    window: Annotated[PositiveInt | None, PLAN] = Field(None, description="Release only this many partitions.")
    output: Annotated[Output, CONVERT] = Output()
    runner: Annotated[Runner, RUN] = Runner()
    retention: Annotated[Retention | None, RUN] = None

    _file: Path = PrivateAttr()

    @property
    def file(self) -> Path:
        """What errors call the spec. Its folder is the base of relative paths."""
        return self._file

    @property
    def source_place(self) -> str:
        """What errors call the source."""
        return f"{self.file}: source"

    @property
    def login_place(self) -> str:
        """What errors call a warehouse's address and login."""
        connection = getattr(self.source, "connection", None)
        return (
            f"{self.source_place}.connection: Connection {connection!r}" if connection else f"{self.source_place}.url"
        )

    @property
    def zone(self) -> ZoneInfo:
        return self.partition.zone if self.partition else ZoneInfo("UTC")

    @property
    def read_columns(self) -> dict[str, Column]:
        """The columns that come from the source."""
        measures = {measure for name in self.images for measure in Measures.of(name)}
        return {name: column for name, column in self.given_columns.items() if name not in measures}

    @property
    def given_columns(self) -> dict[str, Column]:
        """The columns that a row has before any `expr` or lookup."""
        return {name: column for name, column in self.underived_columns.items() if not column.lookup}

    @property
    def underived_columns(self) -> dict[str, Column]:
        """The columns that any `expr` may use."""
        return {name: column for name, column in self.columns.items() if not column.expr}

    @property
    def images(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.type == "image"]

    @property
    def file_sizes(self) -> list[str]:
        """The columns that hold the size of a file which a row points to."""
        return [Measures.of(name).bytes for name in self.images]

    @property
    def contents(self) -> dict[str, Content]:
        """The columns that the reader's image steps act on."""
        return contents_of(self.columns, self.source)

    @property
    def written_columns(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.role != "ignore"}

    @property
    def vocabularies(self) -> dict[str, dict[str, Column]]:
        """Each vocabulary's name, and the columns that use it."""
        found: dict[str, dict[str, Column]] = {}
        for name, column in self.written_columns.items():
            if column.transform == "vocabulary":
                found.setdefault(column.vocabulary or name, {})[name] = column
        return found

    @property
    def token_columns(self) -> dict[str, Column]:
        return {name: column for columns in self.vocabularies.values() for name, column in columns.items()}

    @property
    def class_labels(self) -> dict[str, Column]:
        """The labels whose values are the names of classes, where another spelling would be one more class."""
        named = ((name, one) for name, one in self.token_columns.items() if one.element == "string")
        return {name: column for name, column in named if column.role == "label" and not column.tokenize}

    def looked_up(self, lookup: str) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.lookup == lookup}

    def matched(self, lookup: str) -> dict[str, Column]:
        """The columns that take the values of single rows of the lookup."""
        return {name: column for name, column in self.looked_up(lookup).items() if not column.aggregate}

    def aggregated(self, lookup: str) -> dict[str, Column]:
        return {name: column for name, column in self.looked_up(lookup).items() if column.aggregate}

    def reach_of(self, lookup: str) -> int | None:
        """How many microseconds of the lookup's times a row can see. None stands for all."""
        one = self.lookups[lookup]
        windows = [one.window_of(column) for column in self.aggregated(lookup).values()]
        if not self.matched(lookup):
            return max(windows)
        within = one.timing.within_micros if one.timing else None
        return None if within is None else max([within, *windows])

    def time_of(self, lookup: str) -> str | None:
        """Our column that the lookup's times are compared with, if it has any."""
        if (timing := self.lookups[lookup].timing) is None:
            return None
        return timing.time or (self.partition.column if self.partition else None)

    @property
    def wait(self) -> int:
        """How many microseconds the data must be past a partition's end."""
        ahead = (lookup.after.within_micros or 0 for lookup in self.lookups.values() if lookup.after)
        return max([micros_of("wait", self.partition.wait if self.partition else None), *ahead])

    def remembers(self, lookup: str) -> bool:
        """Whether earlier rows keep the values that the lookup had in their time."""
        one = self.lookups[lookup]
        return bool(self.partition and not one.timing and not one.embed and one.on_change == "remember")

    def path_of(self, relative: str) -> Path:
        return self.file.parent / os.path.expanduser(relative)

    def with_runner(self, name: str | None, options: Mapping[str, Any] | None) -> Self:
        """A copy with a caller's choice of runner. Another runner than the spec's takes none of the spec's options."""
        runner = self.runner
        if name and name != runner.name:
            runner = runner.model_copy(update={"name": name, "options": {}})
        runner = runner.model_copy(update={"options": runner.options | dict(options or {})})
        return self.model_copy(update={"runner": runner})

    def with_optional(self, names: Collection[str]) -> Self:
        """A copy under which a file may lack these columns."""
        optional = {name: self.columns[name].model_copy(update={"optional": True}) for name in names}
        return self.model_copy(update={"columns": self.columns | optional})

    def narrows(self, name: str) -> bool:
        """Whether a column's numbers are cut to 32 bits unscaled: a `float` before the graph, a `double` after it."""
        if (column := self.columns.get(name)) is None:
            return False
        is_written = column.role != "ignore"
        if column.element == "float":
            return is_written or self.preprocess is not None
        return column.element == "double" and is_written and column.transform == "keep"

    def cuts_start(self, name: str) -> bool:
        """Whether a list that is too long loses its first values. A history does, unless it says otherwise."""
        column = self.columns[name]
        if "cut" in column.model_fields_set or not column.lookup:
            return column.cut == "start"
        return column.is_list and bool(self.lookups[column.lookup].last)

    def with_history_cuts(self) -> Self:
        """A copy that says `cut: start` for each history which `max_length` may shorten. The others keep their keys."""
        shortened = {
            name: column.model_copy(update={"cut": "start"})
            for name, column in self.columns.items()
            if column.lookup and column.max_length and self.cuts_start(name)
            if column.tokenize or column.max_length < (self.lookups[column.lookup].last or 0)
        }
        return self.model_copy(update={"columns": self.columns | shortened}) if shortened else self

    def without_secrets(self) -> Self:
        """A copy for the workers, without any password or DataFrame."""
        lookups = {
            name: one.model_copy(update={"source": one.source.without_secrets()}) for name, one in self.lookups.items()
        }
        return self.model_copy(update={"source": self.source.without_secrets(), "lookups": lookups, "runner": Runner()})

    def describe(self) -> dict[str, Any]:
        """The spec as lineage keeps it: without the keys that may hold a password."""
        secret: dict[str, Any] = {"source": {"url"}, "lookups": {"__all__": {"source": {"url"}}}, "runner": {"options"}}
        document = self.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=secret)
        for name in self.images:  # on a label, the default says something when it is given
            if (column := self.columns[name]).role == "label" and not column.may_be_mask:
                document["columns"][name]["mode"] = column.mode
        return document

    @model_validator(mode="before")
    @classmethod
    def _with_measures(cls, raw: Any) -> Any:
        return with_measures(raw)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not NAME.fullmatch(self.name):
            raise fault("name", NAME_RULE)
        self._check_columns()
        self._check_references()
        self._check_time()
        self._check_lookups()
        self._check_vocabularies()
        if self.order_by and not self.key:
            raise fault("order_by", "this key needs `key`.")
        return self

    def _check_columns(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            raise fault("columns", f"there are over {MAX_COLUMNS:,}, which is the limit. Gather them in list columns.")
        seen: dict[str, str] = {}
        for name, column in self.columns.items():
            if not name.strip() or name.startswith("__") or not name.isprintable():
                raise fault(("columns", name), "give a printable name without a leading __, and use `from`.")
            if seen.setdefault(name.casefold(), name) != name:
                raise fault(("columns", name), f"only case tells it from {seen[name.casefold()]!r}. Rename it.")
            column.check_values(name, self.zone)
        check_image_columns(self.columns, self.source)
        if not self.read_columns:
            raise fault("columns", "every column has `expr` or `lookup`. Declare the source's columns too.")
        if not self.written_columns and not self.preprocess:
            raise fault("columns", "every column is ignored, so there is nothing to write.")

    def _check_references(self) -> None:
        references: dict[tuple[str, ...], list[str]] = {("key",): self.key, ("order_by",): self.order_by}
        if self.partition:
            references["partition", "column"] = [self.partition.column]
        if self.split:
            references["split", "hash"] = [] if self.split.hash == ["all"] else self.split.hash
            references["split", "column"] = [self.split.column] if self.split.column else []
        for key, names in references.items():
            for name in names:
                if name not in self.columns:
                    raise fault(key, f"{name!r} is not in `columns`. {suggest(name, self.columns)}")
        if self.split and self.split.column and self.columns[self.split.column].type != "string":
            raise fault(("split", "column"), "this column must have type string.")
        for name in self.order_by:
            if self.columns[name].is_list:
                raise fault("order_by", f"{name!r} is a list, which has no order.")

    def _check_time(self) -> None:
        if self.partition is None:
            if self.window:
                raise fault("window", "this key needs `partition`.")
            if self.split and self.split.dates:
                raise fault(("split", "dates"), "this key needs `partition`.")
            return
        if self.window and self.window > MAX_PARTITIONS:
            raise fault("window", f"the limit is {MAX_PARTITIONS:,} partitions. To release all, remove this key.")
        if self.columns[self.partition.column].type not in TIMES:
            raise fault(("partition", "column"), "this column must have type date or timestamp.")
        if isinstance(self.source, SqlSource):
            if self.partition.start is None:
                raise fault(("partition", "start"), "a sql source needs the first date to read.")
            if self.columns[self.partition.column].expr:
                raise fault(("partition", "column"), "a sql source must give this column. Derive it in `query`.")

    def _check_lookups(self) -> None:
        for name, column in self.columns.items():
            if column.lookup is not None and column.lookup not in self.lookups:
                advice = suggest(column.lookup, self.lookups) if self.lookups else "Declare it there."
                raise fault(("columns", name, "lookup"), f"{column.lookup!r} is not in `lookups`. {advice}")
        for name, lookup in self.lookups.items():
            if not NAME.fullmatch(name):
                raise fault(("lookups", name), NAME_RULE)
            lookup.check_columns(name, self.columns, self.partition.column if self.partition else None)

    def _check_vocabularies(self) -> None:
        for vocabulary, columns in self.vocabularies.items():
            if not any(column.count or column.tokens for column in columns.values()):
                raise fault(
                    ("columns", next(iter(columns)), "count"),
                    f"no column counts towards vocabulary {vocabulary!r}. Share it with one that does.",
                )
            for key in ("element", "reserved_ids", "min_count", "top_k", "tokens"):
                given = {
                    name: getattr(column, key)
                    for name, column in columns.items()
                    if key in column.model_fields_set or key not in Column.model_fields
                }
                first = next(iter(given), "")
                for name, value in given.items():
                    if value != given[first]:
                        what = {"element": "type", "reserved_ids": "role or oov_buckets"}.get(key, key)
                        raise fault(
                            ("columns", name),
                            f"it shares vocabulary {vocabulary!r} with {first!r}, but not its {what}. Make them agree.",
                        )
