"""The types of the columns in a lookup's `where`, which the spec need not declare."""

from collections.abc import Callable, Mapping

from shardline.columns.expression_syntax import Node, parse_expression
from shardline.errors import UsageError

_OF_LITERALS = {"BOOLEAN": "bool", "STRING": "string", "INTEGER": "double", "NUMERIC": "double"}
_OF_CASTS = {"bool": "bool", "boolean": "bool", "varchar": "string", "text": "string", "date": "date", "bigint": "int"}
_ORDERING = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "abs", "round", "floor", "ceil")
_TIME_PARTS = ("year", "month", "day", "hour", "weekday", "dayofweek")


def types_in(condition: str, declared: Callable[[str], str | None], place: str) -> dict[str, str]:
    """Each column that it names. One that is not `declared` has the type of what it is compared with, or is text."""
    nodes = parse_expression(condition)
    names = {_column(node).casefold(): _column(node) for node in nodes if _column(node)}
    types = {key: declared(name) for key, name in names.items()}
    if nodes and _column(nodes[0]):
        types[_column(nodes[0]).casefold()] = declared(_column(nodes[0])) or "bool"
    for node in nodes:
        operands = [
            *node.get("children", []),
            *(argument["expression"] for argument in node.get("arguments", [])),
            *filter(None, map(node.get, ("left", "right", "input", "lower", "upper"))),
        ]
        open_names = [key for one in operands if (key := _column(one).casefold()) and not types[key]]
        if open_names and (kind := _operand_type(node, operands, types)):
            types |= dict.fromkeys(open_names, kind)
        elif open_names and node["type"].startswith(_ORDERING):
            raise UsageError(
                f"{place}: nothing tells whether {names[open_names[0]]!r} is a number, a time or a text. Declare it in "
                "`columns`, with this lookup and `role: ignore`."
            )
    return {name: types[key] or "string" for key, name in names.items()}


def _column(node: Node) -> str:
    return str(node["column_names"][-1]) if node["class"] == "COLUMN_REF" else ""


def _operand_type(node: Node, operands: list[Node], types: Mapping[str, str | None]) -> str | None:
    if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
        return "bool"
    if node["class"] == "FUNCTION":
        function = node["function_name"]
        return "double" if function in _ARITHMETIC else "timestamp" if function in _TIME_PARTS else None
    return next(filter(None, (_type_of(one, types) for one in operands)), None)


def _type_of(node: Node, types: Mapping[str, str | None]) -> str | None:
    if node["class"] == "FUNCTION":
        return "double" if node["function_name"] in _ARITHMETIC else None
    if node["class"] == "CAST":
        name = node["type_expr"]["type_name"].lower()
        return "timestamp" if name.startswith(("timestamp", "datetime")) else _OF_CASTS.get(name, "double")
    if node["class"] != "CONSTANT":
        return types.get(_column(node).casefold())
    kind, text = node["literal"]["kind"], node["literal"]["text"]
    # A whole number of ten digits or more is taken for an id, which a double would round.
    return "int" if kind == "INTEGER" and len(text) > 9 else _OF_LITERALS.get(kind)
