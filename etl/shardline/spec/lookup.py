"""One entry of `lookups`."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from shardline.errors import suggest
from shardline.formats.values import DAY, FLOATS, SECOND, TIMES
from shardline.spec.base import ADMIT, BUILD, FIT, PARSE, SYNC, Effect, RunStep, Section, Texts, fault
from shardline.spec.column import Column
from shardline.spec.kinds import AnySource

_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?(ms|s|m|min|h|d|w)")
_UNITS = {"ms": 1000, "s": SECOND, "m": 60 * SECOND, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}
_LONGEST = 36_500 * DAY


class AsOf(Section):
    column: Annotated[str, BUILD] = Field(
        min_length=1, description="The lookup's column that says when its row became known."
    )
    time: Annotated[str | None, BUILD] = Field(None, description="Our time column. Default: `partition.column`.")
    within: Annotated[str | None, BUILD] = Field(
        None, description="How much older a row may be, as in 3h or 90d. Default: any."
    )
    delay: Annotated[str, BUILD] = Field("0s", description="How long before our time a row must lie.")
    last: Annotated[PositiveInt | None, BUILD] = Field(
        None, le=10_000, description="Gives lists of up to this many newest values."
    )
    ties: Annotated[Literal["refuse", "keep"], BUILD] = Field(
        "refuse", description="With `last`: rows that share a key and a time."
    )

    @property
    def delay_micros(self) -> int:
        return _micros("delay", self.delay)

    @property
    def within_micros(self) -> int | None:
        return None if self.within is None else _micros("within", self.within)

    def only(self, steps: RunStep) -> Self:
        """Spells each duration in seconds, so that `24h` and `1d` are one setting."""
        micros = {"delay": self.delay_micros, "within": self.within_micros}
        spelled = {key: f"{Decimal(value) / SECOND:f}s" for key, value in micros.items() if value is not None}
        return super().only(steps).model_copy(update=spelled)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        delay, within = self.delay_micros, self.within_micros
        if self.last and within is None:
            raise fault("last", "this key needs `within`, such as `within: 90d`.")
        if self.last and not delay:
            raise fault("last", "this key needs a `delay` above zero, such as `delay: 1s`, so that no row sees itself.")
        if self.ties == "keep" and not self.last:
            raise fault("ties", "only a list can keep several rows of one time. Add `last`, or remove this key.")
        return self


class Lookup(Section):
    source: Annotated[AnySource, SYNC | PARSE]
    match: Annotated[dict[str, str], BUILD] = Field(
        {}, description="The columns that must be equal: a list, or {ours: theirs}."
    )
    as_of: Annotated[AsOf | None, BUILD] = Field(
        None, description="Takes the newest row that was known at our row's time."
    )
    format: Annotated[Texts, BUILD] = Field(
        [], description="Of the lookup's times in `match` and `as_of`. The default is ISO 8601."
    )
    max_unmatched: Annotated[float | None, BUILD | ADMIT, Effect.ROWS] = Field(
        None, ge=0, le=1, description="Of a partition's rows read."
    )
    embed: Annotated[bool, FIT] = Field(False, description="The serving graph holds the table.")

    @property
    def last(self) -> int | None:
        return self.as_of.last if self.as_of else None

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
        if not self.match and not self.as_of:
            raise fault("match", "name the columns by which a row finds its match, as in `match: [user]`.")
        theirs = [*self.match.values(), *([self.as_of.column] if self.as_of else [])]
        if repeated := [name for name in theirs if theirs.count(name) > 1]:
            raise fault("match", f"the lookup's column {repeated[0]!r} is matched twice. Name it once.")
        if self.embed and self.as_of:
            raise fault("embed", "a table that changes with time cannot be embedded. Remove `embed` or `as_of`.")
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
        if self.as_of:
            key, time = ("lookups", name, "as_of"), self.as_of.time or partition_column
            if time is None:
                raise fault(key, "without `partition`, name our time column with `time`.")
            if time not in columns:
                raise fault((*key, "time"), f"{time!r} is not in `columns`. {suggest(time, columns)}")
            if columns[time].type not in TIMES:
                raise fault((*key, "time"), "this column must have type date or timestamp.")
        for column_name, column in own.items() if self.last else ():
            if not column.is_list or column.shape or column.separator:
                raise fault(
                    ("columns", column_name),
                    f"with `last`, {name} gives a list of single values. Declare a type such as "
                    '"list[string]", without `shape` or `separator`.',
                )


def _micros(key: str, text: str) -> int:
    if text == "0":
        return 0
    if not (match := _DURATION.fullmatch(text.strip())):
        raise fault(key, "give a number with a unit, such as 500ms, 1s, 15m, 3h, 90d or 2w.")
    if (micros := int(Decimal(match[1]) * _UNITS[match[2]])) > _LONGEST:
        raise fault(key, "this is over 36,500 days, which is the limit.")
    return micros
