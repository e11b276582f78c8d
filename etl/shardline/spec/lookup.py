"""One entry of `lookups`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidatorFunctionWrapHandler, WrapValidator, field_validator, model_validator

from shardline.errors import suggest
from shardline.formats.values import FLOATS, TIMES
from shardline.spec.base import ADMIT, BUILD, FIT, PARSE, SYNC, Effect, RunStep, Section, Texts, fault
from shardline.spec.column import Column
from shardline.spec.durations import in_seconds, micros_of
from shardline.spec.kinds import AnySource
from shardline.spec.source import SourceSection
from shardline.spec.windows import ZoneName


class Timing(Section):
    """How a lookup's times are compared with ours."""

    column: Annotated[str, BUILD] = Field(min_length=1, description="The lookup's time column.")
    time: Annotated[str | None, BUILD] = Field(None, description="Our time column. Default: `partition.column`.")
    within: Annotated[str | None, BUILD] = Field(
        None, description="How much older a row may be, as in 3h or 90d. Default: any."
    )

    @property
    def within_micros(self) -> int | None:
        return None if self.within is None else micros_of("within", self.within)

    def only(self, steps: RunStep) -> Self:
        within = self.within_micros
        return super().only(steps).model_copy(update={"within": None if within is None else in_seconds(within)})


class After(Timing):
    within: Annotated[str, BUILD] = Field(
        description="How much later a row may be, as in 30d. Partitions wait as long."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.within_micros:
            raise fault("within", "give a time above zero, such as 30d.")
        return self


class AsOf(Timing):
    delay: Annotated[str | None, BUILD] = Field(
        None, description="How long before our time a row must lie. Default: 0, and a date counts from its end."
    )
    known: Annotated[str | None, BUILD] = Field(
        None, min_length=1, description="The lookup's column that says when its row was written."
    )
    last: Annotated[PositiveInt | None, BUILD] = Field(
        None, le=10_000, description="Gives lists of up to this many newest values."
    )
    ties: Annotated[Literal["refuse", "keep"], BUILD] = Field(
        "refuse", description="With `last`: rows that share a key and a time."
    )

    @property
    def delay_micros(self) -> int:
        return micros_of("delay", self.delay)

    def only(self, steps: RunStep) -> Self:
        """What `delay: 0s` says of a date is in the lookup's stored times, so a build need not know it."""
        delay = in_seconds(self.delay_micros) if self.delay_micros else None
        return super().only(steps).model_copy(update={"delay": delay})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        micros_of("delay", self.delay)
        if self.within_micros is None and self.last:
            raise fault("last", "this key needs `within`, such as `within: 90d`.")
        return self


class OwnSource(SourceSection):
    """`source: self`."""


def _or_own(raw: Any, other: ValidatorFunctionWrapHandler) -> Any:
    return OwnSource(kind="self") if raw in ("self", {"kind": "self"}) else other(raw)


class Lookup(Section):
    source: Annotated[AnySource, WrapValidator(_or_own), SYNC | PARSE]
    match: Annotated[dict[str, str], BUILD] = Field(
        {}, description="The columns that must be equal: a list, or {ours: theirs}."
    )
    as_of: Annotated[AsOf | None, BUILD] = Field(
        None, description="Takes the newest row that was known at our row's time."
    )
    after: Annotated[After | None, BUILD] = Field(None, description="Takes the first row after ours, for a label.")
    on_change: Annotated[Literal["remember", "rewrite"], BUILD] = Field(
        "remember", description="Without a time: whether earlier rows keep the values that the table had then."
    )
    where: Annotated[str | None, BUILD] = Field(None, description="A SQL condition on the lookup's columns.")
    key: Annotated[Texts, BUILD] = Field([], description="Of the lookup's rows with one key, one is kept.")
    order_by: Annotated[Texts, BUILD] = Field([], description="Among rows of one key, the greatest wins.")
    format: Annotated[Texts, BUILD] = Field([], description="Of the lookup's times. The default is ISO 8601.")
    timezone: Annotated[ZoneName | None, BUILD] = Field(
        None, description="Of the lookup's times that carry none. Default: `partition.timezone`."
    )
    max_unmatched: Annotated[float | None, BUILD | ADMIT, Effect.ROWS] = Field(
        None, ge=0, le=1, description="Of a partition's rows read."
    )
    embed: Annotated[bool, FIT] = Field(False, description="The serving graph holds the table.")

    @property
    def last(self) -> int | None:
        return self.as_of.last if self.as_of else None

    @property
    def timing(self) -> Timing | None:
        return self.as_of or self.after

    @property
    def known(self) -> str | None:
        return self.as_of.known if self.as_of else None

    @property
    def has_dates_at_their_end(self) -> bool:
        return bool(self.after or (self.as_of and self.as_of.delay is None))

    @field_validator("match", mode="before", json_schema_input_type=dict[str, str] | list[str | dict[str, str]] | str)
    @classmethod
    def _as_pairs(cls, raw: Any) -> Any:
        entries = raw if isinstance(raw, list | tuple) else [raw]
        pairs = (entry if isinstance(entry, Mapping) else {str(entry): entry} for entry in entries)
        return {ours: theirs for pair in pairs for ours, theirs in pair.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.source.kind in ("images", "coco"):
            raise fault(("source", "kind"), "a lookup reads a table, such as csv, parquet or sql.")
        if self.as_of and self.after:
            raise fault("after", "a lookup looks back or ahead. Keep one of `as_of` and `after`.")
        if self.order_by and not self.key:
            raise fault("order_by", "this key needs `key`.")
        if self.timing and "on_change" in self.model_fields_set:
            raise fault("on_change", "this key is for a lookup without a time. Remove it.")
        if isinstance(self.source, OwnSource):
            if not self.timing:
                raise fault("source", "`self` needs `as_of` or `after`, which say which other rows a row sees.")
            for key in self.model_fields_set & {"format", "timezone"}:
                raise fault(key, "`source: self` takes times as the dataset's columns read them. Remove this key.")
        if not self.match and not self.timing:
            raise fault("match", "name the columns by which a row finds its match, as in `match: [user]`.")
        theirs = [*self.match.values(), *([self.timing.column] if self.timing else [])]
        if repeated := [name for name in theirs if theirs.count(name) > 1]:
            raise fault("match", f"the lookup's column {repeated[0]!r} is matched twice. Name it once.")
        if self.embed and self.timing:
            key = "as_of" if self.as_of else "after"
            raise fault("embed", f"a table that changes with time cannot be embedded. Remove `embed` or `{key}`.")
        return self

    def check_columns(self, name: str, columns: Mapping[str, Column], partition_column: str | None) -> None:
        """Checks the lookup against the spec's columns."""
        own = {key: column for key, column in columns.items() if column.lookup == name}
        if not own:
            raise fault(("lookups", name), f"no column uses it. Give one `lookup: {name}`, or remove it.")
        for ours in self.match:
            key = ("lookups", name, "match")
            if ours not in columns:
                raise fault(key, f"{ours!r} is not in `columns`. {suggest(ours, columns)}")
            if columns[ours].is_list or columns[ours].type in (*FLOATS, "image"):
                raise fault(
                    key,
                    f"{ours!r} has type {columns[ours].type}, which cannot be matched. "
                    "Use an int, a text or a time, if need be one derived with `expr`.",
                )
        if self.after and partition_column is None:
            raise fault(("lookups", name, "after"), "this key needs `partition`, so that rows can wait for it.")
        if self.after and self.after.time not in (None, partition_column):
            raise fault(("lookups", name, "after", "time"), "rows wait by `partition.column`. Remove this key.")
        if self.timing:
            key, time = ("lookups", name, "as_of" if self.as_of else "after"), self.timing.time or partition_column
            if time is None:
                raise fault(key, "without `partition`, name our time column with `time`.")
            if time not in columns:
                raise fault((*key, "time"), f"{time!r} is not in `columns`. {suggest(time, columns)}")
            if columns[time].type not in TIMES:
                raise fault((*key, "time"), "this column must have type date or timestamp.")
        for column_name, column in own.items():
            if column.aggregate:
                self._check_window(name, column_name, column)
        if self.as_of and self.as_of.ties == "keep" and not (self.last or any(one.aggregate for one in own.values())):
            raise fault(
                ("lookups", name, "as_of", "ties"),
                "only a list or an aggregate can keep several rows of one time. Add `last`, or remove this key.",
            )
        for column_name, column in own.items() if self.last else ():
            if column.aggregate:
                continue
            if not column.is_list or column.shape or column.separator:
                raise fault(
                    ("columns", column_name),
                    f"with `last`, {name} gives a list of single values. Declare a type such as "
                    '"list[string]", without `shape` or `separator`.',
                )

    def window_of(self, aggregate: Column) -> int:
        """In microseconds."""
        assert self.timing
        return micros_of("over", aggregate.over or self.timing.within)

    def _check_window(self, name: str, column_name: str, column: Column) -> None:
        if self.timing is None:
            raise fault(
                ("columns", column_name, "aggregate"),
                f"an aggregate takes the rows of a window in time. Give the lookup {name} `as_of` or `after`.",
            )
        if not (window := self.window_of(column)):
            raise fault(
                ("columns", column_name, "aggregate"), "an aggregate needs a window. Add one, as in `over: 7d`."
            )
        if self.after and window > (self.after.within_micros or 0):
            raise fault(("columns", column_name, "over"), f"rows wait only for `after.within` of {name}. Raise that.")
