"""The built-in transforms, as TensorFlow operations on constants from a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from shardline.columns.words import graph_spacing, letter_tables
from shardline.formats.values import NULLS
from shardline.publish import id_table
from shardline.publish.transforms import BUILT_IN, Columns, GraphColumn, RawValue
from shardline.reader.serving.ops.tensors import Tensor, elementwise, is_null, mapped
from shardline.reader.serving.ops.unicode import code_points, encoded, replaced

# `tokenize: words` in the graph.

_ASCII = 128


def words_of(text: Tensor, part: slice) -> tf.RaggedTensor:
    """The words of each row's text, or of all texts of its list."""
    if isinstance(text, tf.RaggedTensor):
        words, rows = _words(text.values), text.row_splits
    else:
        words, rows = _words(tf.reshape(text, [-1])), slice(None, None, text.shape[1:].num_elements())
    if text.shape.rank > 1:
        splits = words.row_splits[rows] if isinstance(rows, slice) else tf.gather(words.row_splits, rows)
        words = tf.RaggedTensor.from_row_splits(words.values, splits, validate=False)
    return words if part == slice(None) else words[:, part]


def _words(text: Tensor) -> tf.RaggedTensor:
    spacing = graph_spacing()
    special = tf.where(tf.strings.regex_full_match(text, f"(?s).*{spacing.needed}.*"))
    some = tf.gather_nd(text, special)
    for pattern, replacement in spacing.replacements:
        some = tf.strings.regex_replace(some, pattern, replacement)
    points = code_points(tf.tensor_scatter_nd_update(text, special, some))
    # Most text is mostly ASCII, for which a plain table spares the two searches.
    others = tf.where(points.values >= _ASCII)
    spaced = tf.gather(_spaced(tf.range(_ASCII)), tf.minimum(points.values, _ASCII - 1))
    spaced = tf.tensor_scatter_nd_update(spaced, others, _spaced(tf.gather_nd(points.values, others)))
    split = tf.raw_ops.StringSplitV2(input=encoded(points.with_values(spaced)), sep="")
    return tf.RaggedTensor.from_value_rowids(split.values, split.indices[:, 0], points.nrows(), validate=False)


def _spaced(points: Tensor) -> Tensor:
    """Letters in lower case, and a space for all else."""
    edges, lower = letter_tables()
    is_letter = tf.equal(tf.searchsorted(edges, points, side="right") % 2, 1)
    return tf.where(is_letter, replaced(points, lower), ord(" "))


_FEWEST_TOGETHER = 32  # fewer run sooner side by side


class BuiltinFeatures:
    def __init__(self, columns: Mapping[str, GraphColumn], ids: Path) -> None:
        """`ids` is the file of the table of ids."""
        self._columns = {name: column for name, column in columns.items() if column.written}
        self._ids = ids

    def features(self, cleaned: Mapping[str, Tensor]) -> dict[str, Tensor]:
        table = self._table() if any(column.id_prefix for column in self._columns.values()) else None
        features: dict[str, Tensor] = {}
        for names in self._groups():
            members = [self._columns[name] for name in names]
            features |= zip(names, self._together([cleaned[name] for name in names], members, table), strict=True)
        for name, column in self._columns.items():
            if name not in features:
                values = words_of(cleaned[name], column.kept) if column.tokenized else cleaned[name]
                alone = Columns([column], lambda constants, dtype: tf.constant(constants[0], dtype))
                features[name] = elementwise(self._feature, values, alone, table)
        return {name: features[name] for name in self._columns}

    def _groups(self) -> list[list[str]]:
        """Many scalar features of one kind. A label stays apart, since TFT lets a caller leave it out."""
        groups: dict[object, list[str]] = {}
        for name, column in self._columns.items():
            kind = BUILT_IN[column.transform].kind(column)
            if kind is not None and column.role == "feature" and not (column.raw.shape or column.tokenized):
                groups.setdefault((column.transform, column.raw.type, kind), []).append(name)
        return [names for names in groups.values() if len(names) >= _FEWEST_TOGETHER]

    def _together(self, tensors: list[Tensor], members: list[GraphColumn], table: Any) -> list[Tensor]:
        """End to end, since a conversion gives each column of text only its distinct values."""
        sizes = tf.concat(tf.shape_n(tensors), 0)
        owners = tf.repeat(tf.range(len(tensors)), sizes)
        columns = Columns(members, lambda constants, dtype: tf.gather(tf.constant(constants, dtype), owners))
        return tf.split(self._feature(tf.concat(tensors, 0), columns, table), sizes, num=len(tensors))

    def _table(self) -> Any:
        def make() -> Any:
            lines = tf.lookup.TextFileInitializer(str(self._ids), tf.string, 0, tf.int64, 1)
            return tf.lookup.StaticHashTable(lines, default_value=-1)

        return tft.make_and_track_object(make, id_table.NAME)

    def _feature(self, values: Tensor, columns: Columns, table: Any) -> Tensor:
        return BUILT_IN[columns.first.transform].graph(tf, values, is_null(values), columns, table)


def cleaned_inputs(columns: Mapping[str, GraphColumn], inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The raw inputs after `max_length`, `map` and `fill`. The first two change no staged value."""
    cleaned = {}
    for name, tensor in inputs.items():
        column = columns[name]
        if column.max_length and column.is_list:
            tensor = tensor[:, column.kept]
        cleaned[name] = elementwise(_cleaned, tensor, column)
    return cleaned


def own_inputs(columns: Mapping[str, GraphColumn], cleaned: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What a user's function gets. Its analyzers would take a null int for a huge number, and NaN would spread."""
    return {
        name: tensor if (value := columns[name].own_null) is None else elementwise(_filled, tensor, value)
        for name, tensor in cleaned.items()
    }


def _filled(values: Tensor, value: RawValue) -> Tensor:
    return tf.where(is_null(values), tf.constant(value, values.dtype), values)


def _cleaned(values: Tensor, column: GraphColumn) -> Tensor:
    null = NULLS[column.raw.dtype]
    values = mapped(values, {key: null if value is None else value for key, value in column.replacements})
    return values if column.fill is None else _filled(values, column.fill)
