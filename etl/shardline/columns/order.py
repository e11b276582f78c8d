"""The order in which a spec's derived and looked-up columns are computed."""

from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from shardline.columns.expression_syntax import used_columns
from shardline.errors import UsageError
from shardline.spec import Spec


class ColumnStep(NamedTuple):
    """One `expr`, or one lookup, which gives all its columns at once."""

    name: str
    is_lookup: bool = False


def visible_to(spec: Spec, name: str) -> list[str]:
    """The columns that an `expr` may use: the source's, the looked-up ones, and those derived above it."""
    derived = [other for other, column in spec.columns.items() if column.expr]
    return [*spec.underived_columns, *derived[: derived.index(name)]]


def computing_order(spec: Spec) -> list[ColumnStep]:
    """Each step after those whose columns it reads. Raises UsageError where there is no such order."""
    derived = [ColumnStep(name) for name, column in spec.columns.items() if column.expr]
    if not spec.lookups:
        return derived
    steps = [*derived, *(ColumnStep(name, is_lookup=True) for name in spec.lookups)]
    needs = {step: [maker for name in _reads(spec, step) if (maker := _maker(spec, name))] for step in steps}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = ", which needs ".join(_described(step) for step in reversed(error.args[1]))
        raise UsageError(
            f"{spec.file}: columns: there is a circle: {circle}. Match on columns that do not depend on the lookup."
        ) from None
    if spec.partition and (lookups := lookups_behind(spec, spec.partition.column)):
        raise UsageError(
            f"{spec.file}: partition.column: rows are placed before any lookup, but this column needs the lookup "
            f"{lookups[0]}. Use a time of the source itself."
        )
    return order


def lookups_behind(spec: Spec, column: str) -> list[str]:
    """The lookups that a column's values depend on."""
    steps = list(filter(None, [_maker(spec, column)])) if spec.lookups else []
    for step in steps:
        steps += [maker for name in _reads(spec, step) if (maker := _maker(spec, name)) and maker not in steps]
    return list(dict.fromkeys(step.name for step in steps if step.is_lookup))


def _reads(spec: Spec, step: ColumnStep) -> list[str]:
    if step.is_lookup:
        return [*spec.lookups[step.name].match, *filter(None, [spec.time_of(step.name)])]
    return used_columns(spec.columns[step.name].expr or "", visible_to(spec, step.name))


def _maker(spec: Spec, name: str) -> ColumnStep | None:
    column = spec.columns[name]
    if column.lookup:
        return ColumnStep(column.lookup, is_lookup=True)
    return ColumnStep(name) if column.expr else None


def _described(step: ColumnStep) -> str:
    return f"the lookup {step.name}" if step.is_lookup else step.name
