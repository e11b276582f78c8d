"""Calls a function's kernel, and applies SQL's rules for nulls and failures around it."""

import importlib
from typing import Any

from shardline.publish.derive.kernels.base import Context, Value, either, sealed, within
from shardline.publish.derive.subset import Function


def applied(function: Function, context: Context, arguments: list[Any]) -> Value:
    module, _, name = function.kernel.partition(".")
    result = getattr(importlib.import_module(f"{__package__}.{module}"), name)(context, *arguments)
    if not isinstance(result, Value):
        result = context.result(result)
    values = [argument for argument in arguments if isinstance(argument, Value)]
    null, failed = result.null, result.failed
    if function.mode == "strict":
        null = either(null, *(value.null for value in values))
    if function.mode != "lazy":
        failed = either(within(failed, ~null), *(value.failed for value in values))
    return sealed(context.result(result.data, null=null, failed=failed))
