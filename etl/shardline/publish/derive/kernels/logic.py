"""Three-valued logic, and the choices that leave a branch unevaluated, so that its failure does not count."""

from dataclasses import replace

from shardline.publish.derive.kernels.base import Context, Value, chosen, either, within
from shardline.reader.serving.ops.tensors import Tensor


def connective(context: Context, *values: Value) -> Value:
    """One operand that decides the result hides the others' failures. DuckDB may or may not have evaluated them."""
    deciding = (_sound(value) & (value.data if context.name == "or" else ~value.data) for value in values)
    decided: Tensor = either(*deciding)
    return context.result(
        decided if context.name == "or" else ~decided,
        null=within(either(*(value.null for value in values)), ~decided),
        failed=within(either(*(value.failed for value in values)), ~decided),
    )


def negation(context: Context, value: Value) -> Tensor:
    return ~value.data


def null_test(context: Context, value: Value) -> Tensor:
    return ~value.null if "not" in context.name else value.null


def case(context: Context, *values: Value) -> Value:
    """The values are each condition and its result, and last the result of ELSE."""
    result = values[-1]
    for condition, then in reversed(list(zip(values[:-1:2], values[1::2], strict=True))):
        result = chosen(condition.data & ~condition.null, then, result)
        result = replace(result, failed=either(condition.failed, result.failed))
    return result


def coalesce(context: Context, *values: Value) -> Value:
    result = values[-1]
    for value in reversed(values[:-1]):
        result = chosen(either(~value.null, value.failed), value, result)
    return result


def _sound(value: Value) -> Tensor:
    unsound: Tensor = either(value.null, value.failed)
    return ~unsound
