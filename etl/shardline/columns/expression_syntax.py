"""What an expression refers to, as DuckDB's parser and its catalog of functions tell it."""

import json
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

import duckdb

from shardline.columns.engine import open_engine

Node = dict[str, Any]


def used_columns(expression: str, columns: Collection[str]) -> list[str]:
    """Those of `columns` that an expression reads."""
    if reads_all_columns(expression):
        return list(columns)
    nodes = _parse(expression)
    # In `name.upper()`, the parser takes the column for the function's schema.
    names = {name.casefold() for node in nodes for name in [*node.get("column_names", []), node.get("schema", "")]}
    return [name for name in columns if name.casefold() in names]


def reads_all_columns(expression: str) -> bool:
    """Whether it may read columns that it does not name."""
    return any(node["class"] in ("STAR", "POSITIONAL_REFERENCE") for node in _parse(expression))


def clock_reads(expression: str, columns: Collection[str] = ()) -> list[str]:
    """The functions and keywords of an expression whose values depend on when it runs."""
    declared = {name.casefold() for name in columns}
    found = []
    for node in _parse(expression):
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
    names = (node["column_names"][-1] for node in _parse(definition) if node["class"] == "COLUMN_REF")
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
def _parse(expression: str) -> list[Node]:
    """Every node of an expression's tree. One that does not parse has none."""
    [(tree,)] = _ask("SELECT json_serialize_sql(?)", f"SELECT ({expression}\n)")
    return list(_nodes(json.loads(tree)))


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
