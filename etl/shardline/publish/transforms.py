"""The built-in transforms. Each class has its fit and its part of the graph.

A plan needs the first, so TensorFlow is handed to `graph` and never imported here.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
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

    def graph(self, tf: Any, values: Tensor, null: Tensor, column: GraphColumn, table: Any) -> Tensor:
        if column.null is not None:
            values = tf.where(null, tf.constant(column.null, values.dtype), values)
        return tf.cast(values, tf.float32) if values.dtype == tf.float64 else values


class _Scaling(BuiltinTransform, ABC):
    """Gives floats, and takes the training mean for a null."""

    is_fitted = True

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "float32", None

    def graph(self, tf: Any, values: Tensor, null: Tensor, column: GraphColumn, table: Any) -> Tensor:
        """Works in float64, where results do not depend on the size of the batch as they do in float32."""
        assert column.scale
        x = tf.cast(values, tf.float64)
        if column.null is not None:
            x = tf.where(null, tf.constant(column.null, tf.float64), x)
        return tf.cast(self._scaled(tf, x, column.scale), tf.float32)

    @abstractmethod
    def _scaled(self, tf: Any, x: Tensor, scale: Scale) -> Tensor: ...


class Log(_Scaling):
    def _scaled(self, tf: Any, x: Tensor, scale: Scale) -> Tensor:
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

    def _scaled(self, tf: Any, x: Tensor, scale: Scale) -> Tensor:
        if scale.unit == 0:
            return tf.where(tf.math.is_nan(x), x, tf.zeros_like(x))
        origin, spread = self._origin_and_spread(scale)
        return (x - tf.constant(origin, tf.float64)) / tf.constant(spread or scale.unit or 1.0, tf.float64)


class MinMax(_Linear):
    def _origin_and_spread(self, scale: Scale) -> tuple[float, float]:
        return scale.min, scale.max - scale.min


class ZScore(_Linear):
    def _origin_and_spread(self, scale: Scale) -> tuple[float, float]:
        return scale.mean, scale.std


class Hash(BuiltinTransform):
    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "int64", (column.buckets or 0) + 1

    def graph(self, tf: Any, values: Tensor, null: Tensor, column: GraphColumn, table: Any) -> Tensor:
        return _with_null_id(tf, 1 + tf.strings.to_hash_bucket_fast(_text(tf, values), column.buckets), null)


class Bucketize(BuiltinTransform):
    is_fitted = needs_quantiles = True

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "int64", (column.buckets or 0) + 1

    def fit(self, name: str, column: Column, zone: ZoneInfo, moments: "Moments", sketches: "Profile") -> Scale:
        assert column.buckets
        quantiles = sketches.summary(name).quantiles(index / column.buckets for index in range(1, column.buckets))
        return replace(super().fit(name, column, zone, moments, sketches), boundaries=sorted(set(quantiles)))

    def graph(self, tf: Any, values: Tensor, null: Tensor, column: GraphColumn, table: Any) -> Tensor:
        assert column.scale
        boundaries = tf.constant([*column.scale.boundaries, math.inf], tf.float64)
        flat = tf.reshape(tf.cast(values, tf.float64), [-1])
        found = tf.minimum(tf.searchsorted(boundaries, flat, side="right"), tf.size(boundaries) - 1)
        return _with_null_id(tf, 1 + tf.cast(tf.reshape(found, tf.shape(values)), tf.int64), null)


class TokenIds(BuiltinTransform):
    """Its tokens grow by themselves, in `plan/vocabulary.py`, since several columns may share them."""

    def output(self, column: Column, tokens: int) -> tuple[Any, int | None]:
        return "int64", column.reserved_ids + tokens

    def graph(self, tf: Any, values: Tensor, null: Tensor, column: GraphColumn, table: Any) -> Tensor:
        text = _text(tf, values)
        ids = table.lookup(tf.strings.join([column.id_prefix, tf.io.encode_base64(text, pad=True)]))
        if not column.reserved_ids:
            return tf.ensure_shape(ids, values.shape)
        return _with_null_id(tf, tf.where(ids < 0, unseen_ids(tf, text, column.reserved_ids), ids), null)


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


def _with_null_id(tf: Any, ids: Tensor, null: Tensor) -> Tensor:
    return tf.ensure_shape(tf.where(null, tf.constant(0, tf.int64), ids), null.shape)


def _text(tf: Any, values: Tensor) -> Tensor:
    return values if values.dtype == tf.string else tf.strings.as_string(values)
