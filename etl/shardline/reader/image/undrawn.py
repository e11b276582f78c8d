"""Takes the randomness out of a user's function while it is traced."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

# Each draws from its standard distribution, which later operations shift and scale.
_MIDDLES = {"RandomUniform": 0.5, "RandomStandardNormal": 0.0, "RandomNormal": 0.0, "TruncatedNormal": 0.0}


@contextmanager
def without_draws() -> Iterator[None]:
    op_callbacks.add_op_callback(_undrawn)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_undrawn)


def _undrawn(op_type: str, inputs: Sequence[Any], attrs: Any, outputs: Sequence[Any], **place: Any) -> Any:
    """Other outputs for an operation that has been added to a graph, or None to keep its own."""
    kind = op_type.removeprefix("Stateless").removesuffix("V2")
    if place["graph"] is None or kind not in (*_MIDDLES, "RandomUniformInt"):
        return None
    zeros = tf.zeros_like(outputs[0])
    return [zeros + _MIDDLES[kind] if kind in _MIDDLES else tf.clip_by_value(zeros, inputs[-2], inputs[-1] - 1)]
