"""Functions that search text for a constant. DuckDB and TensorFlow both use RE2."""

import tensorflow as tf

from shardline.publish.derive.engine import case_table
from shardline.publish.derive.kernels.base import Context, Value
from shardline.publish.derive.kernels.text import recased
from shardline.reader.serving.ops.tensors import Tensor

_ANYTHING = "(?s:.*)"
_WILDCARDS = {"%": _ANYTHING, "_": "(?s:.)"}
_SPACES = r"[ \x{a0}\x{1680}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}]"


def contains(context: Context, value: Value, part: str) -> Tensor:
    return tf.strings.regex_full_match(value.data, _ANYTHING + _literal(part) + _ANYTHING)


def like(context: Context, value: Value, pattern: str) -> Tensor:
    text = value.data
    if context.name.endswith("*"):
        text, pattern = recased(text, "lower"), pattern.translate(case_table("lower"))
    return tf.strings.regex_full_match(text, "".join(_WILDCARDS.get(letter, _literal(letter)) for letter in pattern))


def trim(context: Context, value: Value, characters: str | None = None) -> Tensor:
    if characters == "":
        return value.data
    run = (_SPACES if characters is None else f"[{_literal(characters)}]") + "+"
    pattern = {"ltrim": f"^{run}", "rtrim": f"{run}$", "trim": f"^{run}|{run}$"}[context.name]
    return tf.strings.regex_replace(value.data, pattern, "")


def replace(context: Context, value: Value, old: str, new: str) -> Tensor:
    return tf.strings.regex_replace(value.data, _literal(old), new.replace("\\", r"\\")) if old else value.data


def matches(context: Context, value: Value, pattern: str, flags: str = "") -> Tensor:
    around = "" if context.name == "regexp_full_match" else _ANYTHING
    return tf.strings.regex_full_match(value.data, around + _flagged(pattern, flags) + around)


def extract(context: Context, value: Value, pattern: str, group: int = 0) -> Tensor:
    # The empty groups stand in for those that the pattern lacks, and the last branch for a text without a match.
    whole = f"^(?:(?s:.*?)({pattern}){'()' * group}{_ANYTHING}|{_ANYTHING})$"
    return tf.strings.regex_replace(value.data, whole, rf"\{group + 1}", replace_global=False)


def regexp_replace(context: Context, value: Value, pattern: str, new: str, flags: str = "") -> Tensor:
    return tf.strings.regex_replace(value.data, _flagged(pattern, flags), new, replace_global="g" in flags)


def _literal(text: str) -> str:
    return "".join(rf"\x{{{ord(letter):x}}}" for letter in text)


def _flagged(pattern: str, flags: str) -> str:
    return f"(?{flags.replace('g', '')}:{pattern})"
