"""What expressions refer to, as DuckDB parses them, and so the order in which columns are computed."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any, NamedTuple

import duckdb

from shardline.columns.expression_size import MOST_COPIED_TOKENS, argument_copies, copied_tokens
from shardline.errors import UsageError
from shardline.spec import Spec


def open_engine(zone: str, **settings: str) -> duckdb.DuckDBPyConnection:
    """A database that reaches no file or network."""
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False, **settings})
    database.execute("SET GLOBAL TimeZone = ?", [zone])
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database


# What an expression refers to, as DuckDB's parser and its catalog of functions tell it.

Node = dict[str, Any]


def used_columns(expression: str, columns: Collection[str]) -> list[str]:
    """Those of `columns` that an expression reads."""
    if reads_all_columns(expression):
        return list(columns)
    names = _named(expression)
    return [name for name in columns if name.casefold() in names]


def _named(expression: str) -> set[str]:
    # In `name.upper()`, the parser takes the column for the function's schema.
    nodes = parse_expression(expression)
    return {name.casefold() for node in nodes for name in [*node.get("column_names", []), node.get("schema", "")]}


def is_too_large(expression: str) -> bool:
    return expression.count("(") + expression.lower().count("case") > 1 and (
        copied_tokens(expression, _repeating_macros()) > MOST_COPIED_TOKENS
    )


@cache
def _repeating_macros() -> dict[str, list[int]]:
    query = "SELECT function_name, parameters, macro_definition FROM duckdb_functions() WHERE function_type = 'macro'"
    found = sorted((argument_copies(parameters, body), name) for name, parameters, body in _ask(query))
    return {name: copies for copies, name in found if max(copies, default=1) > 1}


def reads_all_columns(expression: str) -> bool:
    """Whether it may read columns that it does not name."""
    return any(node["class"] in ("STAR", "POSITIONAL_REFERENCE") for node in parse_expression(expression))


def clock_reads(expression: str, columns: Collection[str] = ()) -> list[str]:
    """The functions and keywords of an expression whose values depend on when it runs."""
    declared = {name.casefold() for name in columns}
    found = []
    for node in parse_expression(expression):
        if node["class"] == "FUNCTION":
            name = node["function_name"].casefold()
            arguments = len(node.get("arguments") or node.get("children") or [])
            if _reads_clock(name, arguments + (node["schema"].casefold() in declared)):
                found.append(f"{name}()")
        elif node["class"] == "COLUMN_REF":
            name = node["column_names"][-1].casefold()
            if name not in declared and _is_time_keyword(name):
                found.append(name)
    return list(dict.fromkeys(found))


def _reads_clock(function: str, arguments: int) -> bool:
    if (function, arguments) == ("age", 1):  # it counts from today, which the catalog does not tell
        return True
    unstable, macros = _functions()
    if function in unstable and not arguments:
        return True
    return any(_macro_reads_clock(definition) for definition in macros.get(function, []))


@cache
def _macro_reads_clock(definition: str) -> bool:
    # One level is enough, and a macro may call the function of its own name.
    names = (node["column_names"][-1] for node in parse_expression(definition) if node["class"] == "COLUMN_REF")
    return any(map(_is_time_keyword, names))


@cache
def _functions() -> tuple[set[str], dict[str, list[str]]]:
    """The functions that take nothing and yet change between queries, and the definitions of each macro.

    Stability alone says too little: `year(seen)` is unstable too, since it depends on the time zone.
    """
    [(unstable,)] = _ask(
        "SELECT list(function_name) FROM duckdb_functions() "
        "WHERE stability <> 'CONSISTENT' AND len(parameters) = 0 AND return_type <> 'VARCHAR'"
    )
    macros = _ask(
        "SELECT function_name, list(macro_definition) FROM duckdb_functions() WHERE function_type = 'macro' GROUP BY 1"
    )
    return set(unstable), dict(macros)


def _is_time_keyword(name: str) -> bool:
    """Whether a bare name gives a time without any table, as `current_date` does."""
    try:
        return name.isidentifier() and _ask(f'SELECT typeof("{name}")')[0][0].startswith(("DATE", "TIME"))
    except duckdb.BinderException:  # a lambda's or a macro's parameter
        return False


@cache
def parse_expression(expression: str) -> list[Node]:
    """Every node of an expression's tree. One that does not parse, or is too large, has none."""
    if is_too_large(expression):
        return []
    [(tree,)] = _ask("SELECT json_serialize_sql(?)", f"SELECT ({expression}\n)")
    try:
        return list(_nodes(json.loads(tree)))
    except RecursionError:  # a sum of 500 terms is as deep
        return list(_nodes(_deep_json(tree)))


def _deep_json(text: str) -> Any:
    items: dict[int | None, Any] = {None: []}
    for own, parent, key, kind, atom in _ask("SELECT id, parent, key, type, atom FROM json_tree(?) ORDER BY id", text):
        items[own] = {} if kind == "OBJECT" else [] if kind == "ARRAY" else json.loads(atom or "null")
        if isinstance(items[parent], list):
            items[parent].append(items[own])
        else:
            items[parent][key] = items[own]
    return items[None]


def _nodes(tree: Any) -> Iterator[Node]:
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            if "class" in item:
                yield item
            waiting.extend(reversed(item.values()))
        elif isinstance(item, list):
            waiting.extend(reversed(item))


def _ask(query: str, *parameters: str) -> list[Any]:
    with _database().cursor() as cursor:
        return cursor.execute(query, parameters).fetchall()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return open_engine("UTC")


# The order in which a spec's derived and looked-up columns are computed.


class ColumnStep(NamedTuple):
    """One `expr`, or one lookup, which gives all its columns at once."""

    name: str
    is_lookup: bool = False


def visible_to(spec: Spec, name: str) -> list[str]:
    """The columns that an `expr` may use: the source's, the looked-up ones, and those derived above it."""
    derived = [other for other, column in spec.columns.items() if column.expr]
    return [*spec.underived_columns, *derived[: derived.index(name)]]


def columns_read(spec: Spec) -> dict[str, list[str]]:
    """For each `expr`, those of the columns `visible_to` it that it reads. It takes one pass over the spec."""
    visible, reads = dict[str, list[tuple[int, str]]](), {}
    derived = [name for name, column in spec.columns.items() if column.expr]
    for at, name in enumerate([*spec.underived_columns, *derived]):
        if (expression := spec.columns[name].expr) and reads_all_columns(expression):
            reads[name] = visible_to(spec, name)
        elif expression:
            reads[name] = [own for _, own in sorted(one for key in _named(expression) for one in visible.get(key, ()))]
        visible.setdefault(name.casefold(), []).append((at, name))
    return reads


def computing_order(spec: Spec) -> list[ColumnStep]:
    """Each step after those whose columns it reads. Raises UsageError where there is no such order."""
    derived = [ColumnStep(name) for name, column in spec.columns.items() if column.expr]
    if not spec.lookups:
        return derived
    if spec.partition and (lookups := lookups_behind(spec, spec.partition.column)):
        raise UsageError(
            f"{spec.file}: partition.column: rows are placed before any lookup, but this column needs the lookup "
            f"{lookups[0]}. Use a time of the source itself."
        )
    steps = [*derived, *(ColumnStep(name, is_lookup=True) for name in spec.lookups)]
    reads = columns_read(spec)
    needs = {step: [maker for name in _reads(spec, step, reads) if (maker := _maker(spec, name))] for step in steps}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = ", which needs ".join(_described(step) for step in reversed(error.args[1]))
        raise UsageError(
            f"{spec.file}: columns: there is a circle: {circle}. Match on columns that do not depend on the lookup."
        ) from None


def lookups_behind(spec: Spec, column: str) -> list[str]:
    """The lookups that a column's values depend on."""
    names = columns_behind(spec, [column]) if spec.lookups else []
    return list(dict.fromkeys(filter(None, (spec.columns[name].lookup for name in names))))


def columns_behind(spec: Spec, columns: Iterable[str]) -> list[str]:
    """The columns, and all that they are derived from or looked up by."""
    names = list(columns)
    seen, reads = set(names), columns_read(spec)
    for name in names:
        if maker := _maker(spec, name):
            names += (fresh := [read for read in dict.fromkeys(_reads(spec, maker, reads)) if read not in seen])
            seen.update(fresh)
    return names


def only_for_labels(spec: Spec, lookup: str) -> list[str]:
    """Those of the lookup's columns that go into a label, and into no feature."""
    labels, features = (
        set(columns_behind(spec, (name for name, column in spec.columns.items() if column.role == role)))
        for role in ("label", "feature")
    )
    return sorted((labels - features).intersection(spec.looked_up(lookup)))


def check_foresight(spec: Spec, outputs: Mapping[str, list[str]] | None = None) -> None:
    """Raises UsageError for a feature that depends on what comes after its row.

    `outputs` has the columns of each feature that is no column itself, by its place in the spec.
    """
    ahead = {name for name, lookup in spec.lookups.items() if lookup.after}
    columns = {f"columns.{name}": [name] for name, column in spec.columns.items() if column.role == "feature"}
    places = outputs or columns
    if not (ahead and any(spec.columns[one].lookup in ahead for one in columns_behind(spec, chain(*places.values())))):
        return
    for place, names in places.items():
        for source in (one for one in columns_behind(spec, names) if spec.columns[one].lookup in ahead):
            through = "" if place == f"columns.{source}" else f", through {source}"
            raise UsageError(
                f"{spec.file}: {place}: this feature would see the future, since it depends on the `after` "
                f"lookup {spec.columns[source].lookup}{through}. Make it a label, a weight or an ignored column, or "
                "look it up with `as_of`."
            )


def _reads(spec: Spec, step: ColumnStep, reads: Mapping[str, list[str]]) -> list[str]:
    if step.is_lookup:
        time = spec.time_of(step.name) or (spec.partition.column if spec.partition else None)
        return [*spec.lookups[step.name].match, *filter(None, [time])]
    return reads[step.name]


def _maker(spec: Spec, name: str) -> ColumnStep | None:
    column = spec.columns[name]
    if column.lookup:
        return ColumnStep(column.lookup, is_lookup=True)
    return ColumnStep(name) if column.expr else None


def _described(step: ColumnStep) -> str:
    return f"the lookup {step.name}" if step.is_lookup else step.name
