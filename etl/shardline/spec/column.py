"""One entry of `columns`."""

import contextlib
import math
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from shardline.formats.manifest import SPLITS, TARGETS
from shardline.formats.values import (
    FLOATS,
    KEEP_NAN,
    NULL_INT,
    NUMBERS,
    SCALED,
    TIMES,
    Dtype,
    dtype_of,
    element_of,
    graph_value,
    has_null_value,
    kept_part,
    text_of,
)
from shardline.spec.base import BUILD, CONVERT, FIT, PARSE, SERVE, Effect, Section, Texts, fault
from shardline.spec.durations import micros_of

Type = Literal[
    "int", "float", "double", "bool", "string", "bytes", "date", "timestamp", "image",
    "list[int]", "list[float]", "list[double]", "list[string]",
]  # fmt: skip
Value = bool | int | float | str
NullRule = Literal["fill", "drop", "quarantine", "quarantine_elements"]

Aggregate = Literal["count", "sum", "mean", "stddev", "min", "max", "distinct", "seconds_since"]
OF_NUMBERS = ("sum", "mean", "stddev", "min", "max")
_TAKES = {
    **dict.fromkeys((*SCALED, "bucketize"), NUMBERS),
    "hash": ("string", "int", "bytes"),
    "vocabulary": ("string", "int"),
}
IMAGE_KEYS = ("path", "mode", "max_side", "max_pixels")
_IDS = ("int", "string", "bytes", *TIMES)
_MODES = {"rgb": "RGB", "rgba": "RGBA", "l": "L", "gray": "L", "grey": "L"}
_YAML_SWITCHES = {"on": True, "off": False}
_NOT_FOR_AGGREGATES = "belongs on the column that `from` names, which you can declare with `role: ignore`"
_LARGEST_FLOAT = 3.4e38


class Column(Section):
    type: Annotated[Type, PARSE | FIT | SERVE | CONVERT]
    role: Annotated[Literal["feature", "label", "weight", "id", "ignore"], FIT | CONVERT, Effect.ROWS] = Field(
        "feature", description="`weight` weighs a row's loss. `id` names a row. `ignore` is checked, but not written."
    )
    from_: Annotated[Texts, PARSE] = Field([], alias="from", description="The source's name or names for it.")
    optional: Annotated[bool, PARSE, Effect.ROWS] = Field(False, description="A file may lack the column.")
    null_values: Annotated[Texts | None, PARSE | FIT | CONVERT] = Field(
        None, description="Cells that mean null here, in place of the source's list."
    )
    format: Annotated[Texts, PARSE | FIT | SERVE] = Field(
        [], description="`epoch`, `epoch_ms` or strptime patterns. The default is ISO 8601."
    )
    map: Annotated[dict[str, Value | None], PARSE | FIT | SERVE | CONVERT] = Field(
        {}, description="Values to replace before parsing."
    )
    expr: Annotated[str | None, BUILD | FIT | SERVE] = Field(
        None, description="A SQL expression over the other columns."
    )
    lookup: Annotated[str | None, BUILD | FIT | SERVE] = Field(
        None, description="The entry of `lookups` that gives the column."
    )
    aggregate: Annotated[Aggregate | None, BUILD | FIT] = Field(
        None, description="Sums up the lookup's rows within `over`."
    )
    over: Annotated[str | None, BUILD | FIT] = Field(
        None, description="An aggregate's window, as in 7d. Default: the lookup's `within`."
    )
    shape: Annotated[list[PositiveInt] | None, PARSE | FIT | SERVE | CONVERT] = Field(
        None, min_length=1, description="Fixes a list's shape."
    )
    max_length: Annotated[PositiveInt | None, PARSE | FIT | SERVE | CONVERT] = Field(
        None, description="Cuts longer lists, and the words of `tokenize`."
    )
    cut: Annotated[Literal["end", "start"], PARSE | FIT | SERVE | CONVERT] = Field(
        "end", description="The side at which `max_length` and the reader cut a list. Default for a history: start."
    )
    tokenize: Annotated[Literal["words"] | None, FIT | SERVE | CONVERT] = Field(
        None, description="Makes a list of a text's words, in lower case."
    )
    separator: Annotated[str | None, PARSE | FIT] = Field(
        None, min_length=1, description="Splits text into a list, in place of JSON."
    )
    path: Annotated[str, PARSE] = Field("{}", description="An image's path, with {} for the cell: `photos/{}.jpg`.")
    mode: Annotated[Literal["RGB", "L", "RGBA", "keep", "values"], PARSE | FIT | CONVERT] = Field(
        "RGB", description="L is gray. `keep` is L or RGB, as each is. `values` keeps a mask's ids, or 16-bit depths."
    )
    max_side: Annotated[PositiveInt | None, PARSE | FIT | CONVERT] = Field(
        None, description="Larger images are scaled down to this many pixels."
    )
    # TensorFlow decodes no JPEG of 2**29 bytes or more.
    max_pixels: Annotated[PositiveInt, PARSE, Effect.ROWS] = Field(
        100_000_000, le=2**29 // 3, description="Larger images are quarantined."
    )
    on_null: Annotated[Literal["fill", "drop", "quarantine"] | None, BUILD, Effect.ROWS] = None
    fill: Annotated[Value | None, FIT | CONVERT] = Field(
        None, description="The value that stands in for a null. With `.nan`, a float's stays NaN."
    )
    transform: Annotated[
        Literal["keep", "zscore", "minmax", "log", "bucketize", "hash", "vocabulary"], FIT | CONVERT
    ] = "keep"
    buckets: Annotated[PositiveInt | None, FIT | CONVERT] = Field(
        None, lt=2**62, description="For `bucketize` and `hash`."
    )
    min_count: Annotated[PositiveInt, FIT, Effect.IDS] = Field(
        1, description="How often a token must occur to get an id."
    )
    top_k: Annotated[PositiveInt | None, FIT, Effect.IDS] = Field(
        None, description="A lifetime cap on the number of tokens."
    )
    oov_buckets: Annotated[PositiveInt | None, FIT | CONVERT, Effect.IDS] = Field(
        None, lt=2**31, description="Ids for unseen tokens. Default 1."
    )
    tokens: Annotated[list[str], FIT, Effect.IDS] = Field(
        [], description="Tokens that take the first ids, in this order."
    )
    vocabulary: Annotated[str | None, FIT, Effect.IDS] = Field(
        None, description="A name, to share one vocabulary among columns."
    )
    count: Annotated[bool, FIT, Effect.IDS] = Field(
        True, description="Whether its values count towards the vocabulary's tokens."
    )

    @property
    def element(self) -> str:
        """The type of a list's elements, or of the scalar itself."""
        return element_of(self.type)

    @property
    def is_list(self) -> bool:
        return self.type != self.element

    @property
    def reads_no_column(self) -> bool:
        """Whether it is an aggregate of the lookup's rows as such."""
        return self.aggregate in ("count", "seconds_since") and not self.from_

    @property
    def raw_dtype(self) -> Dtype:
        """The type in which the graph takes it."""
        return dtype_of(self.element)

    @property
    def raw_shape(self) -> list[int | None]:
        if self.shape:
            return [*self.shape]
        return [None] if self.is_list else []

    @property
    def feature_shape(self) -> list[int | None]:
        return [None] if self.tokenize else self.raw_shape

    @property
    def kept(self) -> slice:
        """The part of a list, or of a text's words, that `max_length` leaves."""
        return kept_part(self.max_length, self.cut)

    @property
    def null_rule(self) -> NullRule:
        """What becomes of a row with a null. Several keys decide that, so a build is given this in their place."""
        if self.on_null:
            return self.on_null
        if self.fill is not None or self.role == "ignore" or (self._has_null_value and self.role not in TARGETS):
            return "fill"
        # A null ragged list is an empty one, so only its null elements lack a value.
        return "quarantine_elements" if self.raw_shape == [None] and self.role != "label" else "quarantine"

    @property
    def takes_null(self) -> bool:
        """Whether the transform has a value for a null, whatever `on_null` does with the row."""
        return self.model_copy(update={"on_null": None}).null_rule == "fill"

    @property
    def may_be_mask(self) -> bool:
        """Whether it is an image label that does not say if its pixels are colours or classes."""
        return self.type == "image" and self.role == "label" and "mode" not in self.model_fields_set

    @property
    def keeps_nan(self) -> bool:
        return self.element in FLOATS and self.fill == KEEP_NAN

    @property
    def reserved_ids(self) -> int:
        """How many ids come before the vocabulary's first token."""
        return 0 if self.role == "label" and self.oov_buckets is None else 1 + (self.oov_buckets or 1)

    @property
    def counted_splits(self) -> tuple[str, ...]:
        """The splits whose tokens get ids. Where there is no id for unseen ones, all must."""
        return ("train",) if self.reserved_ids else SPLITS

    @property
    def _has_null_value(self) -> bool:
        return has_null_value(self.element, self.transform, numbered_from_zero=not self.reserved_ids)

    def raw_value(self, value: Value, zone: ZoneInfo) -> int | float | str:
        """A value from the spec, as the graph takes it. Raises ValueError if it is not of this type."""
        if self.raw_dtype == "string":
            value = text_of(value)
        elif self.element == "bool" and isinstance(value, str):
            value = _YAML_SWITCHES.get(value.lower(), value)
        raw = graph_value(value, self.element, zone.key)
        is_null_marker = isinstance(raw, int) and raw == NULL_INT
        is_beyond_float32 = isinstance(raw, float) and not abs(raw) < _LARGEST_FLOAT
        if is_null_marker or is_beyond_float32:
            raise ValueError(value)
        return raw

    def raw_fill(self, zone: ZoneInfo) -> int | float | str | None:
        if self.keeps_nan:
            return math.nan
        return None if self.fill is None else self.raw_value(self.fill, zone)

    def served_map(self, zone: ZoneInfo) -> dict[Any, Any]:
        """The entries of `map` that a serving request can hit: those whose key is of this type."""
        if self.role == "label" or self.element in (*TIMES, "image"):
            return {}
        entries = {}
        for key, value in self.map.items():
            with contextlib.suppress(ValueError):
                entries[self.raw_value(key, zone)] = None if value is None else self.raw_value(value, zone)
        return entries

    @model_validator(mode="before")
    @classmethod
    def _type_alone(cls, raw: Any) -> Any:
        return {"type": raw} if isinstance(raw, str) else raw

    @field_validator("mode", mode="before")
    @classmethod
    def _any_spelling(cls, raw: Any) -> Any:
        return _MODES.get(raw.lower(), raw) if isinstance(raw, str) else raw

    @field_validator("fill", mode="before")
    @classmethod
    def _one_nan(cls, raw: Any, info: ValidationInfo) -> Any:
        is_nan = str(raw).lower() in ("nan", KEEP_NAN) and element_of(info.data.get("type", "")) in FLOATS
        return KEEP_NAN if is_nan else raw

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.settings()
        if self.element not in _TAKES.get(self.transform, (self.element,)):
            takes = ", ".join(_TAKES[self.transform])
            raise fault("transform", f"{self.transform} takes {takes}, not {self.type}. Change one of them.")
        if (self.buckets is None) == (self.transform in ("bucketize", "hash")):
            raise fault("buckets", "`bucketize` and `hash` need `buckets`, and no other transform takes it.")
        if self.transform == "bucketize" and not 2 <= (self.buckets or 0) <= 1000:
            raise fault("buckets", "`bucketize` takes from 2 to 1000 buckets.")
        rules = [
            (sorted(self.keys_with(Effect.IDS)), self.transform == "vocabulary", "needs `transform: vocabulary`"),
            (("shape", "separator"), self.is_list, "is for list types"),
            (("max_length",), self.is_list or self.tokenize, "is for list types and `tokenize`"),
            (("tokenize",), self.element == "string", "is for `string` and `list[string]`"),
            (("max_length",), not self.shape, "cannot go with `shape`"),
            (("cut",), self.feature_shape == [None], "is for `tokenize`, and lists without `shape`"),
            (("format",), self.type in TIMES, "is for dates and timestamps"),
            (IMAGE_KEYS, self.type == "image", "is for images"),
            (("fill", "expr", "lookup"), self.type != "image", "is not for images (to build a path, use `path`)"),
            (("from_", "optional", "null_values", "map", "format", "lookup"), not self.expr, "cannot go with `expr`"),
            (("min_count", "top_k", "count"), self.reserved_ids > 0, "needs `oov_buckets` on a label"),
            (("aggregate",), self.lookup, "needs `lookup`"),
            (("over",), self.aggregate, "needs `aggregate`"),
            (("optional", "null_values", "map"), not self.aggregate, _NOT_FOR_AGGREGATES),
            (("fill",), self.on_null in (None, "fill"), f"cannot go with `on_null: {self.on_null}`"),
        ]
        for keys, allowed, message in rules:
            for key in keys:
                if key in given and not allowed:
                    raise fault(key.rstrip("_"), f"this key {message}. Remove it, or change the column.")
        if self.role == "weight":
            self._check_weight()
        if self.role == "id" and (self.type not in _IDS or self.transform != "keep" or self.tokenize):
            raise fault("role", "an id is written as it is: an int, text, bytes or time without a `transform`.")
        if self.aggregate:
            self._check_aggregate()
        if "{}" not in self.path:
            raise fault("path", "put {} where the cell goes, as in `photos/{}.jpg`.")
        if self.on_null == "fill" and self.type == "image" and self.role != "ignore":
            raise fault("on_null", "nothing can stand in for an image. Give `drop` or `quarantine`.")
        if self.on_null == "fill" and self.fill is None and not self._has_null_value and self.role != "ignore":
            raise fault("on_null", "this column has no value that means null. Give one with `fill:`.")
        if len(set(self.tokens)) < len(self.tokens) or "" in self.tokens:
            raise fault("tokens", "a token is empty or listed twice. Remove it.")
        if self.top_k and len(self.tokens) > self.top_k:
            raise fault("top_k", f"`tokens` alone has {len(self.tokens)} entries. Raise `top_k`.")
        return self

    def _check_weight(self) -> None:
        if self.type not in ("int", *FLOATS) or self.transform != "keep":
            raise fault("role", "a weight is an int, float or double without a `transform`.")
        if self.keeps_nan or (self.on_null == "fill" and self.fill is None):
            raise fault(
                "fill" if self.keeps_nan else "on_null",
                "a null weight would spoil the loss. Give a value with `fill:`.",
            )
        if str(self.fill).startswith("-"):
            raise fault("fill", "a weight cannot be negative.")

    def _check_aggregate(self) -> None:
        types = FLOATS if self.aggregate in ("mean", "stddev") else ("int", *FLOATS)
        if self.type not in types:
            raise fault("type", f"`aggregate: {self.aggregate}` gives a number. Declare {' or '.join(types)}.")
        if len(self.from_) > 1:
            raise fault("from", "an aggregate takes one column. Declare that with these names, and name it here.")
        if self.over is not None and not micros_of("over", self.over):
            raise fault("over", "give a time above zero, such as 7d.")

    def check_values(self, name: str, zone: ZoneInfo) -> None:
        """Checks the values that the spec gives for this column. Times need the dataset's zone."""
        for key, values in (
            ("fill", [] if self.keeps_nan else [self.fill]),
            ("tokens", self.tokens),
            ("map", self.map.values()),
        ):
            for value in values:
                try:
                    if value is not None and not (key == "map" and self.format):
                        self.raw_value(value, zone)
                except (ValueError, OverflowError):
                    raise fault(("columns", name, key), f"{value!r} is not a valid {self.element}.") from None
        served = self.served_map(zone)
        for value in served.values():
            if served.get(value, value) != value:
                raise fault(
                    ("columns", name, "map"),
                    f"{value!r} is both a replacement and replaced. Map each value straight to its "
                    "final one, or use `expr`.",
                )


def source_names(name: str, column: Column) -> list[str]:
    """What the source may call a column of the spec."""
    return column.from_ or [name]
