"""A column of a request, and its way from tensors in the graph's form to expressions and the transform."""

import contextlib
import functools
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from shardline.errors import UsageError
from shardline.formats.values import (
    END_OF_TIME,
    NULL_INT,
    NULLS,
    SECOND,
    TIMES,
    UNICODE_FORM,
    dtype_of,
    element_of,
    exact_value,
    has_null_value,
    kept_part,
    text_of,
)
from shardline.reader.serving.ops.tensors import (
    Tensor,
    any_in_row,
    elementwise,
    int64,
    is_null,
    mapped,
    null_of,
    with_nulls,
)
from shardline.reader.serving.ops.unicode import character_class, composed

_SPACE = character_class(point for point in range(0x3001) if chr(point).isspace())


class Values(NamedTuple):
    """A column as staging would have parsed it, which can be more exact than the graph's form."""

    data: Tensor
    """As `exact_value` gives them, with the graph's markers for null. A list is ragged, even if it has a `shape`."""
    null: Tensor
    """The null rows. Only this tells a null list from an empty one."""


@dataclass(frozen=True)
class RequestColumn:
    name: str
    settings: Mapping[str, Any]
    """Its keys in the spec."""
    timezone: str
    trim: bool
    """Whether staging took the spaces from around its text."""
    null_values: Sequence[str] = ()
    """The cells that staging took for null."""
    precise: bool = False
    """Whether it is a `float` of which expressions need 64 bits."""

    @property
    def type(self) -> str:
        return self.settings["type"]

    @property
    def element(self) -> str:
        return element_of(self.type)

    @property
    def dtype(self) -> str:
        return dtype_of(self.element)

    @property
    def is_wide(self) -> bool:
        """Whether a request gives it in 64-bit floats."""
        return self.element == "double" or self.precise

    @property
    def is_list(self) -> bool:
        return self.type != self.element

    @property
    def is_ragged(self) -> bool:
        return self.is_list and not self.shape

    @property
    def shape(self) -> list[int]:
        """That of a row in the graph's form, unless it is ragged."""
        return self.settings.get("shape", [])

    @property
    def spec(self) -> tf.TypeSpec:
        """The graph's form."""
        if self.is_ragged:
            return tf.RaggedTensorSpec([None, None], tf.as_dtype(self.dtype))
        return tf.TensorSpec([None, *self.shape], tf.as_dtype(self.dtype))

    @functools.cached_property
    def text_map(self) -> dict[str, Any]:
        """The column's `map` and `null_values`, from a source's text to exact values."""
        entries = {}
        for text, value in (self.settings.get("map", {}) | dict.fromkeys(self.null_values)).items():
            with contextlib.suppress(ValueError, OverflowError):  # staging quarantines such rows
                exact = NULLS[self.dtype] if value in (None, "") else self._exact(value)
                entries[unicodedata.normalize(UNICODE_FORM, text)] = exact
        return entries

    @functools.cached_property
    def value_map(self) -> dict[Any, Any]:
        """Those entries whose text is a value of the column's type, by that value."""
        entries: dict[Any, Any] = {}
        by_text_alone = self.null_values if self.element == "bool" and "null_values" not in self.settings else ()
        for text, value in self.text_map.items():
            with contextlib.suppress(ValueError, OverflowError):
                entries |= {} if text in by_text_alone else {self._exact(text): value}
        return entries

    def from_graph_form(self, tensor: Any) -> Values:
        if (tensor.dtype == tf.string) != (self.dtype == "string"):
            raise UsageError(f"Column {self.name!r} is {tensor.dtype.name}. Inside a graph, give it as {self.dtype}.")
        if self.dtype == "float64" and tensor.dtype == tf.float32:
            raise UsageError(f"Column {self.name!r} is a double, and a float32 tensor has lost digits. Give float64.")
        if isinstance(tensor, tf.RaggedTensor):
            tensor = tensor.with_row_splits_dtype(tf.int64)
        elif self.is_ragged:
            tensor = tf.RaggedTensor.from_tensor(tensor)
        elif self.shape:
            tensor = tf.RaggedTensor.from_tensor(tf.reshape(tensor, [-1, math.prod(self.shape)]))
        else:
            tensor = tf.reshape(tensor, [-1])
        tensor = elementwise(self._cast, tensor)
        if self.element in TIMES:
            null = is_null(tensor)
            hint = "it is no time in epoch seconds, which is what a tensor holds whatever `format` says."
            tensor = self.checked(tensor, ~null & (tf.abs(tensor) >= END_OF_TIME), hint)
            tensor = with_nulls(tensor * SECOND, null)
        elif self.element == "bool":
            tensor = self.checked(tensor, ~is_null(tensor) & ((tensor < 0) | (tensor > 1)), "give 0 or 1 for a bool.")
        elif self.element == "string":
            tensor = elementwise(composed, elementwise(self.trimmed, tensor))
        if self.settings.get("role") != "label":
            tensor = elementwise(mapped, tensor, self.value_map)
        return self.values(tensor)

    def values(self, data: Tensor, null: Tensor | None = None) -> Values:
        """Exact data, cut to `max_length`. Unless `null` says otherwise, only a list with a `shape` can be null."""
        if not self.is_list:
            return Values(data, is_null(data))
        if null is None:
            null = ~any_in_row(~elementwise(is_null, data)) if self.shape else tf.fill([data.nrows()], False)
        if "max_length" in self.settings:
            data = data[:, kept_part(self.settings["max_length"], self.settings.get("cut", "end"))]
        return Values(data, null)

    def trimmed(self, text: Tensor) -> Tensor:
        return tf.strings.regex_replace(text, f"^{_SPACE}+|{_SPACE}+$", "") if self.trim else text

    def for_expression(self, values: Values) -> tuple[Tensor, Tensor]:
        return elementwise(as_typed, values.data) if values.data.dtype == tf.float32 else values.data, values.null

    def for_graph(self, values: Values) -> Tensor:
        """The graph's form. It raises on a null that training had no value for."""
        data = tf.cast(values.data, self.dtype) if values.data.dtype.is_floating else values.data
        if self.element in TIMES:
            data = with_nulls(data // SECOND, values.null)
        if self.shape:
            data = data.to_tensor(null_of(data.dtype), shape=[None, math.prod(self.shape)])
            data = tf.reshape(data, [-1, *self.shape])
        if self._takes_null:
            return data
        advice = "it is null, and training had no rule for a null there. Give a value, or set `fill` in the spec."
        return self.checked(data, any_in_row(elementwise(is_null, data)), advice)

    def unneeded(self, rows: Tensor) -> Tensor:
        """Nulls in the graph's form, for an input that the wanted features do not use."""
        dtype = tf.as_dtype(self.dtype)
        if self.is_ragged:
            return tf.RaggedTensor.from_row_splits(tf.zeros([0], dtype), tf.zeros([rows + 1], tf.int64), validate=False)
        return tf.fill([rows, *self.shape], null_of(dtype))

    def checked(self, tensor: Tensor, bad: Tensor, fault: str) -> Tensor:
        """The tensor, unless a row is `bad`. That raises UsageError, or within a graph InvalidArgumentError."""
        if tf.executing_eagerly():
            if bad.numpy().any():
                raise UsageError(f"Column {self.name!r}, row {bad.numpy().argmax()}: {fault}")
            return tensor
        row = tf.argmax(tf.concat([int64(bad), int64([1])], 0))
        sound = tf.equal(row, tf.size(bad, tf.int64))
        # TensorFlow would show quotes with backslashes.
        message = tf.strings.join([f"Column `{self.name}`, row ", tf.strings.as_string(row), f": {fault}"])
        with tf.control_dependencies([tf.raw_ops.Assert(condition=sound, data=[message])]):
            return elementwise(tf.identity, tensor)

    @property
    def _takes_null(self) -> bool:
        role, transform = self.settings.get("role"), self.settings.get("transform", "keep")
        from_zero = role == "label" and "oov_buckets" not in self.settings
        has_rule = role == "ignore" or "fill" in self.settings
        return has_rule or has_null_value(self.element, transform, numbered_from_zero=from_zero)

    def _exact(self, value: Any) -> Any:
        exact = exact_value(text_of(value), self.element, self.timezone, self.settings.get("format", []))
        return exact.encode() if isinstance(exact, str) else exact

    def _cast(self, values: Tensor) -> Tensor:
        if self.dtype == "int64" and values.dtype.is_floating:
            return tf.where(tf.math.is_nan(values), int64(NULL_INT), int64(values))
        if self.dtype == "float32" and values.dtype != tf.float32:
            return tf.cast(values, tf.float64)
        return tf.cast(values, self.dtype)


def as_typed(values: Tensor) -> Tensor:
    """32-bit floats as the shortest decimals that give them, so that 0.1 is what a source's 0.1 was, and no more."""
    wide = tf.cast(values, tf.float64)
    for digits in (9, 8, 7, 6):
        text = tf.strings.as_string(values, precision=digits - 1, scientific=True)
        typed = tf.strings.to_number(text, tf.float64)
        wide = tf.where(tf.equal(tf.cast(typed, tf.float32), values), typed, wide)
    return wide
