"""The table of what the graph can compute exactly as DuckDB does. It needs no TensorFlow, so that a plan can use it.

To add a function, give it a row here, a kernel in `kernels/`, and a template in the property test of expressions.
Then run `python -m shardline.publish.derive.subset docs/reference/expressions.md`.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shardline.publish.derive.tree import Call, Constant, Node, OutsideSubsetError, SqlType, nodes_of

UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond")
DIRECTIVES = "YymdHMSjuwVaAbB%"


@dataclass(frozen=True)
class Function:
    names: str
    """Its names in DuckDB's bound tree, between commas."""
    takes: str
    """The kinds of its arguments, and after `->` of its result. The last may end in `?` or `...`.

    A kind in quotes must be a constant, and reaches the kernel as a Python value.
    """
    kernel: str
    """A function in `kernels/`."""
    written: str | None = None
    """How users write it, between semicolons, where that is not by its names."""
    mode: Literal["strict", "nulls", "lazy"] = "strict"
    """A strict one is null where an argument is. The others see to nulls, and a lazy one to failures as well."""


_WALL = "date|local|timestamp"
_COMPARABLE = f"int|count|float|decimal|bool|text|{_WALL}|time|interval"

SUBSET: dict[str, list[Function]] = {
    "arithmetic": [
        Function("+, -, *", "int, int", "integers.arithmetic"),
        Function("+, -, *, /, //, %, mod, divide", "float, float", "floats.arithmetic", "/; //; %; mod"),
        Function("+, -, *", "decimal, decimal", "decimals.arithmetic"),
        Function("//, %, mod, divide", "int, int", "integers.divide", ""),
        Function("-, abs", "int", "integers.unary"),
        Function("-, abs, trunc, floor, ceil, ceiling", "float", "floats.unary"),
        Function("-, abs", "decimal", "decimals.unary"),
        Function("&, |, xor", "int, int", "integers.bitwise"),
        Function("sign", "int|float", "floats.sign"),
        Function("round, trunc", "int", "integers.rounded"),
        Function("round", "int, 'places'", "integers.rounded"),
        Function("round", "float, 'places'?", "floats.rounded"),
        Function("round", "decimal, 'places'", "decimals.rounded"),
        Function("round, trunc, floor, ceil, ceiling", "decimal", "decimals.rounded"),
    ],
    "maths": [
        Function("isnan, isinf, isfinite", "float", "floats.unary"),
        Function("sqrt, exp, ln, radians, degrees", "float", "floats.unary", "pi(); sqrt; exp; ln; radians; degrees"),
        Function("sin, cos, tan, asin, acos, atan, sinh, cosh, tanh", "float", "floats.unary"),
        Function("pow, power, **, ^, atan2", "float, float", "floats.arithmetic"),
        Function("log, log10, log2", "float, float?", "floats.logarithm"),
    ],
    "comparisons": [
        Function("=, !=, <>", "scalar, scalar", "logic.equality"),
        Function("<, <=, >, >=", f"{_COMPARABLE}, {_COMPARABLE}", "logic.order", "<; <=; >; >=; BETWEEN; IN"),
        Function(
            "is distinct from, is not distinct from",
            "scalar, scalar",
            "logic.distinct",
            "IS DISTINCT FROM; IS TRUE",
            "nulls",
        ),
        Function("greatest, least", "int|float|decimal|text|date|local|timestamp...", "logic.extreme", mode="nulls"),
    ],
    "logic": [
        Function("and, or", "bool...", "logic.connective", "AND; OR", "lazy"),
        Function("not", "bool", "logic.negation", "NOT"),
        Function("is null, is not null", "any", "logic.null_test", "IS NULL; IS NOT NULL", "nulls"),
        Function("case", "any...", "logic.case", "CASE; if; nullif", "lazy"),
        Function("coalesce", "any...", "logic.coalesce", "coalesce; ifnull", "lazy"),
    ],
    "casts": [
        Function("cast, try_cast", "int|count|float|decimal|bool|text -> int", "casts.to_int", "CAST; TRY_CAST; ::"),
        Function("cast, try_cast", "int|count|float|decimal|bool|text -> float", "casts.to_float", ""),
        Function("cast, try_cast", "int|count|decimal|bool -> decimal", "casts.to_decimal", ""),
        Function("cast, try_cast", "float -> short_decimal", "casts.to_decimal", ""),
        Function("cast, try_cast", "int|float|decimal|text -> bool", "casts.to_bool", ""),
        Function("cast, try_cast", "int|count|bool|date -> text", "casts.to_text", ""),
        Function("cast, try_cast", f"{_WALL} -> {_WALL}", "times.cast", ""),
        Function("cast, try_cast", "local -> time", "times.cast", ""),
        Function("cast", "list -> list", "lists.cast", ""),
    ],
    "text": [
        Function("lower, lcase, upper, ucase", "text", "text.letter_case"),
        Function("length, len, char_length, character_length", "text", "text.length"),
        Function("strlen, octet_length", "text|bytes", "text.byte_length"),
        Function("||", "text, text", "text.concat"),
        Function("concat", "text...", "text.concat", mode="nulls"),
        Function("concat_ws", "'text', text...", "text.concat_with", mode="nulls"),
        Function("substr, substring", "text, int, int?", "text.substring"),
        Function("left, right", "text, int", "text.end"),
        Function("array_extract", "text, int", "text.character", "text[i]"),
        Function("array_slice", "text, int, int", "text.sliced", "text[i:j]"),
        Function("trim, ltrim, rtrim", "text, 'text'?", "text.trim"),
        Function("lpad, rpad", "text, 'width', 'word'", "text.pad"),
        Function(
            "prefix, starts_with, ^@, suffix, ends_with",
            "text, text",
            "text.affix",
            "starts_with; ends_with; prefix; suffix",
        ),
        Function("contains", "text, 'text'", "text.contains"),
        Function("contains, position, strpos, instr", "text, text", "text.find"),
        Function("replace", "text, 'text', 'text'", "text.replace"),
        Function(
            "string_split, str_split, split, string_to_array", "text, 'word'", "text.split", "string_split; split_part"
        ),
        Function("~~, ~~*", "text, 'text'", "text.like", "LIKE; ILIKE"),
        Function(
            "regexp_matches, regexp_full_match",
            "text, 'pattern', 'flags'?",
            "text.matches",
            "regexp_matches; regexp_full_match; SIMILAR TO",
        ),
        Function("regexp_extract", "text, 'pattern', 'group'?", "text.extract"),
        Function("regexp_replace", "text, 'pattern', 'text', 'flags'?", "text.regexp_replace"),
    ],
    "lists": [
        Function("list_value", "scalar...", "lists.make", "[a, b]", "nulls"),
        Function("len, length, array_length", "list", "lists.length"),
        Function("array_extract, list_extract, list_element", "list, int", "lists.element", "list[i]; list_extract"),
        Function("array_slice", "list, int, int", "lists.sliced", "list[i:j]; list_slice"),
        Function("list_reverse", "list", "lists.reverse"),
        Function("||", "list, list", "lists.concat", ""),
        Function("list_concat, list_cat, array_concat", "list...", "lists.concat", "list_concat; list_append", "nulls"),
        Function(
            "list_contains, list_has, array_contains, contains",
            "list, scalar",
            "lists.contains",
            "list_contains",
            "nulls",
        ),
        Function(
            "list_position, list_indexof, array_position", "list, scalar", "lists.position", "list_position", "nulls"
        ),
        Function("list_has_any, list_has_all", "list, list", "lists.overlap"),
        Function("list_count, list_unique", "list", "lists.count"),
        Function("list_first, list_last", "list", "lists.end"),
        Function("list_sum, list_avg, list_min, list_max", "numbers", "lists.aggregate"),
        Function("list_string_agg", "texts, 'text'", "lists.joined", "array_to_string"),
    ],
    "date parts": [
        Function("year", _WALL, "times.date_part", "date_part; extract; year"),
        Function("quarter, month, day, dayofmonth, dayofyear", _WALL, "times.date_part"),
        Function("isodow, dayofweek, weekday, week, weekofyear, isoyear, yearweek", _WALL, "times.date_part"),
        Function("hour, minute, second", f"{_WALL}|time", "times.date_part"),
        Function("dayname, monthname", _WALL, "times.name"),
        Function("strftime", f"{_WALL}, 'format'", "times.formatted"),
        Function("epoch, epoch_ms, epoch_us", _WALL, "times.epoch"),
        Function("to_timestamp", "float", "times.from_epoch"),
        Function("epoch_ms", "int", "times.from_epoch", ""),
        Function("make_date", "int, int, int", "times.make_date"),
        Function("last_day", "date|local", "times.last_day", "last_day(date)"),
        Function("date_trunc, datetrunc", f"'unit', {_WALL}", "times.truncated", "date_trunc"),
        Function("timezone", "'text', local|timestamp", "times.in_zone", "AT TIME ZONE"),
    ],
    "differences of times": [
        Function("date_diff, datediff", f"'unit', {_WALL}, {_WALL}", "intervals.boundaries", "date_diff"),
        Function("date_sub, datesub", f"'unit', {_WALL}, {_WALL}", "intervals.whole_units", "date_sub"),
        Function("age", "local|timestamp, local|timestamp", "intervals.age"),
        Function("-", f"{_WALL}, {_WALL}", "intervals.difference", "time - time"),
        Function("+, -", f"{_WALL}, interval|int", "intervals.moved", "time + interval; date + days"),
        Function("+", f"interval|int, {_WALL}", "intervals.moved", ""),
        Function("*", "interval|int, interval|int -> interval", "intervals.scaled", "n * interval"),
        Function(
            "to_years, to_months, to_weeks, to_days, to_hours, to_minutes", "int", "intervals.of", "INTERVAL (n) DAY"
        ),
        Function(
            "epoch, year, month, day, hour, minute, second",
            "interval",
            "intervals.part",
            "epoch(interval); day(interval)",
        ),
    ],
}

_KINDS: dict[str, Callable[[SqlType], bool]] = {
    "any": lambda given: given.kind != "null",
    "scalar": lambda given: given.kind not in ("list", "null"),
    "short_decimal": lambda given: given.name == "DECIMAL" and given.width <= 18,
    "numbers": lambda given: given.element is not None and given.element.kind in ("int", "float"),
    "texts": lambda given: given.element is not None and given.element.kind == "text",
}
_CONSTANTS: dict[str, tuple[type, Callable[[Any], object], str]] = {
    "'text'": (str, lambda _: True, "a constant"),
    "'word'": (str, bool, "a constant that is not empty"),
    "'places'": (int, lambda places: abs(places) <= 18, "a constant from -18 to 18"),
    "'width'": (int, lambda width: 0 <= width <= 1000, "a constant up to 1000"),
    "'group'": (int, lambda group: 0 <= group <= 8, "a constant up to 8"),
    # What \p matches depends on the version of Unicode, which DuckDB and a model server need not share.
    "'pattern'": (str, lambda text: not re.search(r"\\[pPQC]", text), r"a constant without \p, \P, \Q and \C"),
    "'flags'": (str, lambda flags: set(flags) <= set("gis"), "a constant of the flags g, i and s"),
    "'unit'": (str, lambda unit: unit_of(unit) in UNITS, f"one of {', '.join(UNITS)}"),
    "'format'": (
        str,
        lambda text: "%" not in re.sub(f"%[{DIRECTIVES}]", "", text),
        f"a constant with {' '.join('%' + letter for letter in DIRECTIVES)}",
    ),
}
_SPELLINGS = {"~~": "LIKE", "~~*": "ILIKE", "array_slice": "a slice"}


def unit_of(word: str) -> str:
    return word.lower().removesuffix("s")


def resolve(call: Call) -> tuple[Function, list[bool]]:
    """A call's row of the table, and which arguments it takes as constants. Raises OutsideSubsetError."""
    name, arguments = _SPELLINGS.get(call.name, call.name), call.arguments
    functions = [row for rows in SUBSET.values() for row in rows if call.name in row.names.split(", ")]
    types = " and ".join(dict.fromkeys(str(argument.type) for argument in arguments))
    fault = f"{name} of {types}" if functions else f"{name}()"
    for function in functions:
        takes, _, gives = function.takes.partition(" -> ")
        kinds = _spread(takes.split(", "), len(arguments))
        if kinds is None or (gives and not _is_of(call.type, gives)):
            continue
        misfits = [(place, kind) for place, kind in enumerate(kinds) if not _fits(arguments[place], kind)]
        if not misfits:
            return function, [kind in _CONSTANTS for kind in kinds]
        if all(kind in _CONSTANTS for _, kind in misfits):
            fault = f"{name} with an argument {misfits[0][0] + 1} that is not {_CONSTANTS[misfits[0][1]][2]}"
    raise OutsideSubsetError(f"a cast from {arguments[0].type} to {call.type}" if name.endswith("cast") else fault)


def check(tree: Node) -> None:
    """Raises OutsideSubsetError for the innermost part of a tree that the table lacks."""
    for node in (node for node in nodes_of(tree) if isinstance(node, Call)):
        if node.name == "cast" and node.type.element and (element := node.arguments[0].type.element):
            resolve(element_cast(element, node.type.element))
        resolve(node)


def element_cast(given: SqlType, wanted: SqlType) -> Call:
    """The call that a list's cast makes for each element."""
    return Call(wanted, "cast", (Constant(given, None),))


def _spread(kinds: list[str], count: int) -> list[str] | None:
    """A kind for each of `count` arguments, or None if the function does not take so many."""
    *leading, last = kinds
    if last.endswith("..."):
        return [*leading, *[last[:-3]] * (count - len(leading))] if count >= len(kinds) else None
    if last.endswith("?") and count == len(leading):
        return leading
    return [*leading, last.removesuffix("?")] if count == len(kinds) else None


def _fits(argument: Node, kind: str) -> bool:
    if kind not in _CONSTANTS:
        return _is_of(argument.type, kind)
    python_type, allowed, _ = _CONSTANTS[kind]
    return isinstance(argument, Constant) and isinstance(argument.value, python_type) and bool(allowed(argument.value))


def _is_of(given: SqlType, kinds: str) -> bool:
    return _KINDS[kinds](given) if kinds in _KINDS else given.kind in kinds.split("|")


# The manual's table of the subset.

_HEAD = "| group | served |\n| --- | --- |\n"


def listing() -> str:
    rows = []
    for group, functions in SUBSET.items():
        names = dict.fromkeys(name for function in functions for name in _written(function))
        rows.append(f"| {group} | " + ", ".join(f"`{name}`" for name in names).replace("|", r"\|") + " |\n")
    return _HEAD + "".join(rows)


def _written(function: Function) -> list[str]:
    if function.written is None:
        return function.names.split(", ")
    return function.written.split("; ") if function.written else []


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(re.sub(re.escape(_HEAD) + r"(\|.*\n)*", lambda _: listing(), page.read_text()))
