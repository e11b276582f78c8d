"""An expression as DuckDB will run it: macros expanded, constants folded, and each node typed, with every cast.

Taking the tree from DuckDB's own binder means that no rule of overloading or coercion is written a second time.
"""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from shardline.columns.expression_syntax import clock_reads, open_engine, reads_all_columns
from shardline.columns.schema import ROW, arrow_type
from shardline.formats.values import DAY
from shardline.reader.core.zones import Times, ZoneTable
from shardline.spec import Column

# What the compiler asks of DuckDB. Its tables of letter case and time zones go into the graph, so the two agree.


def connect(zone: str) -> duckdb.DuckDBPyConnection:
    """A database like staging's, whose optimiser rewrites expressions and knows nothing of the rows."""
    return open_engine(zone, disabled_optimizers=_other_optimizers())


@functools.cache
def _shared_database(zone: str) -> duckdb.DuckDBPyConnection:
    return connect(zone)


@functools.cache
def case_table(function: str) -> dict[int, int]:
    """The code points that `lower` or `upper` changes. Each changes into one other, whatever stands beside it."""
    query = f"""
        SELECT point, unicode({function}(chr(point::INTEGER))) AS changed FROM range(131072) AS points(point)
        WHERE CASE WHEN point BETWEEN 55296 AND 57343 THEN false ELSE changed <> point END
    """
    with open_engine("UTC") as database:
        return dict(database.sql(query).fetchall())


@functools.cache
def engine_zone(name: str) -> ZoneTable:
    """A zone by DuckDB's own time zone database, which may be of another year than the machine's."""
    with open_engine("UTC") as database:

        def offsets_at(instants: Times) -> Times:
            database.register("probes", pa.table({"instant": pa.array(instants, pa.timestamp("us", "UTC"))}))
            query = "SELECT epoch_us(timezone(?, instant)) - epoch_us(instant) AS shift FROM probes"
            return database.sql(query, params=[name]).to_arrow_table()["shift"].to_numpy()

        return ZoneTable.probed(offsets_at)


@functools.cache
def _other_optimizers() -> str:
    with open_engine("UTC") as database:
        names = database.sql("SELECT name FROM duckdb_optimizers() WHERE name <> 'expression_rewriter'").fetchall()
    return ",".join(name for (name,) in names)


Json = dict[str, Any]

LAST_TIME = 2**61
"""The graph computes times up to this many microseconds from the epoch, about 70,000 years, so that none overflows."""

_MOST_DEPTH = 200
_TOO_DEEP = f"more than {_MOST_DEPTH} levels of nesting"
_INT_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
_KINDS = {
    **dict.fromkeys(_INT_BITS, "int"),
    "UBIGINT": "count",
    "FLOAT": "float",
    "DOUBLE": "float",
    "DECIMAL": "decimal",
    "HUGEINT": "decimal",
    "BOOLEAN": "bool",
    "VARCHAR": "text",
    "BLOB": "bytes",
    "DATE": "date",
    "TIMESTAMP": "local",
    "TIMESTAMP WITH TIME ZONE": "timestamp",
    "TIME": "time",
    "INTERVAL": "interval",
    "LIST": "list",
    "NULL": "null",
}
_SYNTAX = {
    "CONJUNCTION_AND": "and",
    "CONJUNCTION_OR": "or",
    "OPERATOR_NOT": "not",
    "OPERATOR_IS_NULL": "is null",
    "OPERATOR_IS_NOT_NULL": "is not null",
    "OPERATOR_COALESCE": "coalesce",
    "COMPARE_IN": "in",
}


class OutsideSubsetError(Exception):
    """The graph cannot compute an expression exactly. The text names the part, in words that follow "uses"."""


@dataclass(frozen=True)
class SqlType:
    name: str
    width: int = 0
    scale: int = 0
    element: "SqlType | None" = None

    @property
    def kind(self) -> str:
        """The family of types that share their code. `local` is a timestamp without a zone."""
        return _KINDS[self.name]

    @property
    def bits(self) -> int:
        return _INT_BITS.get(self.name, 64)

    def __str__(self) -> str:
        return f"{self.element}[]" if self.element else self.name


BOOLEAN, BIGINT = SqlType("BOOLEAN"), SqlType("BIGINT")


@dataclass(frozen=True)
class ColumnRef:
    type: SqlType
    name: str


@dataclass(frozen=True)
class Constant:
    type: SqlType
    value: Any
    """A decimal is a whole number of its last place, a date days, a time microseconds, and an interval a triple."""


@dataclass(frozen=True)
class Call:
    type: SqlType
    name: str
    arguments: tuple["Node", ...]


Node = ColumnRef | Constant | Call


def bind(expression: str, columns: Mapping[str, Column], zone: str) -> Node:
    """The tree of an expression over the `columns` that it reads."""
    if reads := clock_reads(expression, columns):
        raise OutsideSubsetError(f"the clock, through {reads[0]}")
    if reads_all_columns(expression):
        raise OutsideSubsetError("columns by * or by their position")
    return _tree(expression, tuple((name, arrow_type(column)) for name, column in columns.items()), zone)


@functools.cache
def _tree(expression: str, fields: tuple[tuple[str, pa.DataType], ...], zone: str) -> Node:
    schema = pa.schema([*fields, (ROW, pa.int64())])  # DuckDB wants a table to have a column
    with _shared_database(zone).cursor() as database:
        database.register("given", schema.empty_table())
        database.execute("CREATE TEMPORARY TABLE source AS FROM given")
        query = f"SELECT ({expression}\n) FROM source"
        [(text,)] = database.execute("SELECT json_serialize_plan(?, optimize := true)", [query]).fetchall()
    try:
        answer = json.loads(text.replace('"value":NAN', '"value":NaN'))  # quotes inside a text are escaped
    except RecursionError:
        raise OutsideSubsetError(_TOO_DEEP) from None
    if answer["error"]:
        raise OutsideSubsetError(f"what DuckDB cannot describe ({answer['error_message'].splitlines()[0]})")
    [projection] = answer["plans"]
    scanned = projection["children"][0].get("column_indexes", [])
    names = [schema.names[column["index"]] for column in scanned if column["index"] < len(schema)]
    return _node(projection["expressions"][0], names, 0, {})


def nodes_of(tree: Node) -> list[Node]:
    """Each once, after its arguments. A part that an expression repeats is one node, which several calls share."""
    found: dict[int, Node] = {}

    def visit(node: Node) -> None:
        for argument in node.arguments if isinstance(node, Call) else ():
            if id(argument) not in found:
                visit(argument)
        found[id(node)] = node

    visit(tree)
    return list(found.values())


def columns_of(tree: Node) -> list[ColumnRef]:
    """The columns that a tree reads, each once."""
    return list(dict.fromkeys(node for node in nodes_of(tree) if isinstance(node, ColumnRef)))


def _node(raw: Json, names: list[str], depth: int, known: dict[Any, Node]) -> Node:
    """`known` has the nodes so far, so that equal ones are shared."""
    if depth > _MOST_DEPTH:
        raise OutsideSubsetError(_TOO_DEEP)
    if raw["expression_class"] == "BOUND_CONSTANT":
        constant = Constant(kind := _type(raw["value"]["type"]), _value(raw["value"], kind))
        return known.setdefault(repr(constant), constant)
    children = raw.get("children", [])
    match raw["expression_class"]:
        case "BOUND_REF":
            return known.setdefault(raw["index"], ColumnRef(_type(raw["return_type"]), names[raw["index"]]))
        case "BOUND_CASE":
            checks = (check[part] for check in raw["case_checks"] for part in ("when_expr", "then_expr"))
            name, children = "case", [*checks, raw["else_expr"]]
        case "BOUND_FUNCTION":
            name = raw["qname"]["path"][-1].lower()
            if name == "__cast":
                name = "try_cast" if raw["function_data"]["try_cast"] else "cast"
        case _:
            if (name := _SYNTAX.get(raw["type"], "")) == "":
                raise OutsideSubsetError(raw["type"].removeprefix("OPERATOR_"))
    arguments = tuple([_node(child, names, depth + 1, known) for child in children])
    result = _type(raw["return_type"]) if "return_type" in raw else BOOLEAN
    options = raw.get("function_data", {})
    if (key := (result, name, repr(options), *map(id, arguments))) not in known:
        known[key] = _simplified(Call(result, name, arguments), options)
    return known[key]


def _simplified(call: Call, options: Json) -> Node:
    """Writes a call in terms of others, where that spares it code of its own."""

    def test(name: str, *arguments: Node) -> Call:
        return Call(BOOLEAN, name, arguments)

    match call.name, call.arguments:
        case "__between", (value, low, high):
            above, below = ("<=" if options[key] else "<" for key in ("lower_inclusive", "upper_inclusive"))
            return test("and", test(above, low, value), test(below, value, high))
        case "in", (value, *choices):
            constants = [choice.value for choice in choices if isinstance(choice, Constant)]
            if len(constants) == len(choices) and None not in constants:
                return test("list_contains", Constant(SqlType("LIST", element=value.type), constants), value)
            return test("or", *(test("=", value, choice) for choice in choices))
        case "!~~" | "!~~*", _:
            return test("not", test(call.name[1:], *call.arguments))
        case "constant_or_null", (constant, *values):
            any_null = test("or", *(test("is null", value) for value in values))
            return Call(call.type, "case", (any_null, Constant(call.type, None), constant))
        case "normalized_interval" | "+", (value,):
            return value
        case "list_aggr" | "list_aggregate", (values, Constant(value=str(aggregate)), *rest):
            return Call(call.type, f"list_{aggregate.lower()}", (values, *rest))
        case "array_slice" | "list_slice", (values, first, last, *step):
            if first.type.element and last.type.element and step == [Constant(BIGINT, -1)]:
                return Call(call.type, "list_reverse", (values,))
            return Call(call.type, "array_slice", (values, _bound(first, 1), _bound(last, -1), *step))
    return call


def _bound(node: Node, default: int) -> Node:
    """DuckDB writes an empty list for a slice's bound that is left out."""
    return Constant(BIGINT, default) if node.type.element else node


def _type(raw: Json) -> SqlType:
    details = raw["type_info"] or {}
    if raw["id"] not in _KINDS or details.get("alias"):
        raise OutsideSubsetError(f"the type {details.get('alias') or raw['id']}")
    if details.get("collation"):
        raise OutsideSubsetError("COLLATE")
    element = _type(details["child_type"]) if raw["id"] == "LIST" else None
    if element and element.element:
        raise OutsideSubsetError("a list of lists")
    return SqlType(raw["id"], details.get("width", 0), details.get("scale", 0), element)


def _value(raw: Json, kind: SqlType) -> Any:
    if raw["is_null"]:
        return None
    value = raw["value"]
    if kind.element:
        return [_value(child, kind.element) for child in value["children"]]
    if kind.kind == "interval":
        return value["months"], value["days"], value["micros"]
    if kind.kind == "bytes":
        raise OutsideSubsetError("a BLOB constant")
    if kind.kind in ("date", "local", "timestamp") and abs(value) * (DAY if kind.kind == "date" else 1) >= LAST_TIME:
        raise OutsideSubsetError("an infinite or very distant time")
    return value["upper"] * 2**64 + value["lower"] if isinstance(value, dict) else value
