"""`tokenize: words` in the graph."""

import tensorflow as tf

from shardline.columns.words import letter_tables
from shardline.reader.serving.ops.tensors import Tensor
from shardline.reader.serving.ops.unicode import code_points, encoded, replaced

_ASCII = 128


def words_of(text: Tensor, part: slice) -> tf.RaggedTensor:
    points = code_points(text)
    # Most text is mostly ASCII, for which a plain table spares the two searches.
    others = tf.where(points.values >= _ASCII)
    spaced = tf.gather(_spaced(tf.range(_ASCII)), tf.minimum(points.values, _ASCII - 1))
    spaced = tf.tensor_scatter_nd_update(spaced, others, _spaced(tf.gather_nd(points.values, others)))
    split = tf.raw_ops.StringSplitV2(input=encoded(points.with_values(spaced)), sep="")
    words = tf.RaggedTensor.from_value_rowids(split.values, split.indices[:, 0], points.nrows(), validate=False)
    return words if part == slice(None) else words[:, part]


def _spaced(points: Tensor) -> Tensor:
    """Letters in lower case, and a space for all else."""
    edges, lower = letter_tables()
    is_letter = tf.equal(tf.searchsorted(edges, points, side="right") % 2, 1)
    return tf.where(is_letter, replaced(points, lower), ord(" "))
