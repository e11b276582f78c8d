"""The `split` section."""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from shardline.formats.manifest import SPLITS, SplitName
from shardline.spec.base import BUILD, Section, Texts, fault
from shardline.spec.windows import Partitioning

_RELATIVE = re.compile(r"-(\d{1,5})([hdw])")
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class Splitting(Section):
    hash: Annotated[Texts, BUILD] = Field([], description="The columns whose hash decides a row's split, or `all`.")
    weights: Annotated[dict[SplitName, NonNegativeFloat], BUILD] = Field({"train": 80, "validation": 10, "test": 10})
    column: Annotated[str | None, BUILD] = Field(None, description="A column that holds train, validation or test.")
    dates: Annotated[dict[Literal["validation", "test"], Annotated[str, BeforeValidator(str)]], BUILD] = Field(
        {}, description="Where each split begins: a date, or a distance such as `-14d`."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.hash, self.column, self.dates))) != 1:
            raise fault((), "give one of `hash`, `column` and `dates`.")
        if "weights" in self.model_fields_set and not self.hash:
            raise fault("weights", "this key needs `hash`.")
        if not self.weights.get("train") or sum(self.weights.values()) == float("inf"):
            raise fault("weights", "give `train` a weight above 0, and keep all weights finite.")
        order = [_position(name, self.dates[name]) for name in ("validation", "test") if name in self.dates]
        if len(order) == 2 and type(order[0]) is type(order[1]) and order[0] >= order[1]:  # type: ignore[operator]
            raise fault("dates", "validation must begin before test.")
        return self

    @property
    def is_relative(self) -> bool:
        """Whether a split begins at a distance from the newest partition."""
        return any(map(_RELATIVE.fullmatch, self.dates.values()))

    def boundaries(self, partitioning: Partitioning, anchor: datetime | None) -> dict[str, datetime]:
        """Where the dated splits begin. Relative ones count back from `anchor`, and wait for one."""
        found: dict[str, datetime] = {}
        for name, text in self.dates.items():
            position = _position(name, text)
            if isinstance(position, date):
                found[name] = partitioning.midnight(position)
            elif anchor:
                # Days are counted on the wall clock, so that they end at midnight across a clock change.
                found[name] = (anchor if text[-1] == "h" else anchor.astimezone(partitioning.zone)) + position
        return {name: found[name] for name in SPLITS if name in found}


def _position(name: str, text: str) -> date | timedelta:
    if match := _RELATIVE.fullmatch(text):
        return -timedelta(**{_UNITS[match[2]]: int(match[1])})
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise fault(("dates", name), "give a date such as 2013-11-01, or -14d, -2w or -6h.") from None
