"""The built-in transforms. Each class has its fit and its part of the graph.

A plan needs the first, so TensorFlow is handed to `graph` and never imported here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

from shardline.formats.transform import GraphInput, Scale
from shardline.formats.values import kept_part
from shardline.spec import Column

if TYPE_CHECKING:
    from shardline.profiles.profile import Moments, Profile


Tensor = Any
RawValue = int | float | str


@dataclass(frozen=True)
class GraphColumn:
    raw: GraphInput
    is_list: bool
    max_length: int | None
    cut: str
    replacements: list[tuple[RawValue, RawValue | None]]
    """The column's `map`, as pairs, since JSON would turn its keys into text."""
    fill: RawValue | None
    null: float | None
    """The training mean, if its built-in feature takes a null for that."""
    own_null: int | float | None
    """What the user's function gets for a null number."""
    written: bool
    """Whether it becomes a feature. An ignored column is an input only for the user's function."""
    role: str
    tokenized: bool
    transform: str
    buckets: int | None
    scale: Scale | None
    id_prefix: str | None
    """What its keys in the table of ids begin with."""
    reserved_ids: int

    @property
    def kept(self) -> slice:
        return kept_part(self.max_length, self.cut)


class Columns(NamedTuple):
    """The columns whose values a tensor holds, one after another."""

    members: Sequence[GraphColumn]
    each: Callable[[Sequence[Any], Any], Tensor]
    """Given a constant for each member and their dtype, it gives every value that of its column."""

    @property
    def first(self) -> GraphColumn:
        return self.members[0]


class BuiltinTransform:
    """By itself it writes values as they are."""

    is_fitted = False
    """Whether its values depend on statistics of the training rows."""
    needs_quantiles = False

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        """The feature's dtype, and how many ids it has."""
        return "float32" if column.raw_dtype == "float64" else column.raw_dtype, None

    def fit(self, name: str, column: Column, zone: ZoneInfo, moments: "Moments", sketches: "Profile") -> Scale:
        """Even without a transform, drift counts from these if a `preprocess` function analyzes the column."""
        return Scale(moments.mean, moments.std, moments.low, moments.high, [], self.unit(column, zone, moments))

    def unit(self, column: Column, zone: ZoneInfo, moments: "Moments") -> float | None:
        """See `Scale.unit`."""
        return None if moments.count else 0.0

    def kind(self, column: GraphColumn) -> Hashable:
        """Columns of one kind, and one type, can go through `graph` together. None is of no kind."""
        return column.null is None

    def graph(self, tf: Any, values: Tensor, null: Tensor, columns: Columns, table: Any) -> Tensor:
        values = _with_means(tf, values, null, columns)
        return tf.cast(values, tf.float32) if values.dtype == tf.float64 else values


class _Scaling(BuiltinTransform, ABC):
    """Gives floats, and takes the training mean for a null."""

    is_fitted = True

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "float32", None

    def graph(self, tf: Any, values: Tensor, null: Tensor, columns: Columns, table: Any) -> Tensor:
        """Works in float64, where results do not depend on the size of the batch as they do in float32."""
        x = _with_means(tf, tf.cast(values, tf.float64), null, columns)
        return tf.cast(self._scaled(tf, x, columns), tf.float32)

    @abstractmethod
    def _scaled(self, tf: Any, x: Tensor, columns: Columns) -> Tensor: ...


class Log(_Scaling):
    def _scaled(self, tf: Any, x: Tensor, columns: Columns) -> Tensor:
        return tf.sign(x) * tf.math.log1p(tf.abs(x))


class _Linear(_Scaling):
    def unit(self, column: Column, zone: ZoneInfo, moments: "Moments") -> float | None:
        if moments.low != moments.high:
            return None
        # A column of 1 or blank, with `fill: 0`, does vary. A profile does not count the nulls inside lists.
        if column.fill is None or column.keeps_nan or not moments.count or not (moments.nulls or column.is_list):
            return 0.0
        import numpy as np

        fill = column.raw_value(column.fill, zone)
        return abs(float(np.float32(fill) if column.element == "float" else fill) - moments.mean)

    @abstractmethod
    def _origin_and_spread(self, scale: Scale) -> tuple[float, float]: ...

    def kind(self, column: GraphColumn) -> Hashable:
        return column.null is None, column.scale and column.scale.unit == 0

    def _scaled(self, tf: Any, x: Tensor, columns: Columns) -> Tensor:
        scales = [column.scale for column in columns.members if column.scale]
        if scales[0].unit == 0:
            return tf.where(tf.math.is_nan(x), x, tf.zeros_like(x))
        origins, spreads = zip(*map(self._origin_and_spread, scales), strict=True)
        units = [spread or scale.unit or 1.0 for spread, scale in zip(spreads, scales, strict=True)]
        return (x - columns.each(origins, tf.float64)) / columns.each(units, tf.float64)


class MinMax(_Linear):
    def _origin_and_spread(self, scale: Scale) -> tuple[float, float]:
        return scale.min, scale.max - scale.min


class ZScore(_Linear):
    def _origin_and_spread(self, scale: Scale) -> tuple[float, float]:
        return scale.mean, scale.std


class Hash(BuiltinTransform):
    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "int64", (column.buckets or 0) + 1

    def graph(self, tf: Any, values: Tensor, null: Tensor, columns: Columns, table: Any) -> Tensor:
        return _with_null_id(tf, 1 + tf.strings.to_hash_bucket_fast(_text(tf, values), columns.first.buckets), null)

    def kind(self, column: GraphColumn) -> Hashable:
        return column.buckets


class Bucketize(BuiltinTransform):
    is_fitted = needs_quantiles = True

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "int64", (column.buckets or 0) + 1

    def fit(self, name: str, column: Column, zone: ZoneInfo, moments: "Moments", sketches: "Profile") -> Scale:
        assert column.buckets
        quantiles = sketches.summary(name).quantiles(index / column.buckets for index in range(1, column.buckets))
        return replace(super().fit(name, column, zone, moments, sketches), boundaries=sorted(set(quantiles)))

    def graph(self, tf: Any, values: Tensor, null: Tensor, columns: Columns, table: Any) -> Tensor:
        assert columns.first.scale
        boundaries = tf.constant([*columns.first.scale.boundaries, math.inf], tf.float64)
        flat = tf.reshape(tf.cast(values, tf.float64), [-1])
        found = tf.minimum(tf.searchsorted(boundaries, flat, side="right"), tf.size(boundaries) - 1)
        return _with_null_id(tf, 1 + tf.cast(tf.reshape(found, tf.shape(values)), tf.int64), null)

    def kind(self, column: GraphColumn) -> Hashable:
        return None


class TokenIds(BuiltinTransform):
    """Its tokens grow by themselves, in `plan/vocabulary.py`, since several columns may share them."""

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "int64", column.reserved_ids + tokens

    def graph(self, tf: Any, values: Tensor, null: Tensor, columns: Columns, table: Any) -> Tensor:
        text, reserved = _text(tf, values), columns.first.reserved_ids
        prefixes = columns.each([column.id_prefix for column in columns.members], tf.string)
        ids = table.lookup(tf.strings.join([prefixes, tf.io.encode_base64(text, pad=True)]))
        if not reserved:
            return tf.ensure_shape(ids, values.shape)
        return _with_null_id(tf, tf.where(ids < 0, unseen_ids(tf, text, reserved), ids), null)

    def kind(self, column: GraphColumn) -> Hashable:
        return column.reserved_ids


BUILT_IN: dict[str, BuiltinTransform] = {
    "keep": BuiltinTransform(),
    "log": Log(),
    "minmax": MinMax(),
    "zscore": ZScore(),
    "hash": Hash(),
    "bucketize": Bucketize(),
    "vocabulary": TokenIds(),
}


def unseen_ids(tf: Any, texts: Tensor, reserved: int) -> Tensor:
    """One of a vocabulary's `reserved` ids for each text, other than the 0 of a null."""
    return 1 + tf.strings.to_hash_bucket_fast(texts, reserved - 1)


def _with_means(tf: Any, values: Tensor, null: Tensor, columns: Columns) -> Tensor:
    if columns.first.null is None:
        return values
    return tf.where(null, columns.each([column.null for column in columns.members], values.dtype), values)


def _with_null_id(tf: Any, ids: Tensor, null: Tensor) -> Tensor:
    return tf.ensure_shape(tf.where(null, tf.constant(0, tf.int64), ids), null.shape)


def _text(tf: Any, values: Tensor) -> Tensor:
    return values if values.dtype == tf.string else tf.strings.as_string(values)
