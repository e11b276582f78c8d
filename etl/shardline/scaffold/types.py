"""Guesses types and the marks in numbers. The parser that a run uses is the judge."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import is_list
from shardline.columns.parse import can_hold, parse_cells
from shardline.sources.sample import Sample
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions

_NULL_WORDS = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NaT", r"\N", "?", "-"]
_CURRENCIES = "$€£¥₹"
_MARKS: list[SpecKeys] = [
    {},
    *({"thousands": mark} for mark in ", '"),
    {"decimal": ","},
    *({"decimal": ",", "thousands": mark} for mark in ". "),
]
_DAYS = [f"%{a}{mark}%{b}{mark}%{year}" for year in "Yy" for mark in "/.-" for a, b in ("dm", "md")]
_DAYS += ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE = r"^([0-9]{1,2}[-/. ]([0-9]{1,2}|[A-Za-z]{3,9})[-/. ]|[A-Za-z]{3,9} [0-9]{1,2}, )[0-9]{2,4}( |$)"
_CODE = r"^[+-]?(0[0-9]+|[0-9]{19,})$"  # 00501 would lose its zeros, and a longer number its digits
_TOLERANCE = 0.01
_PROBE_ROWS = 2000


@dataclass(frozen=True)
class TypeGuess:
    keys: SpecKeys
    values: pa.Array
    doubt: str | None = None


def guess_options(sample: Sample, given: SpecKeys) -> SpecKeys:
    """The options for cells under which the most columns are numbers, unless they leave a choice."""
    if sample.types:
        return {}
    texts = [_words(cells, CellOptions(null_values=_NULL_WORDS))[:_PROBE_ROWS] for cells in sample.cells.values()]
    symbols = [s for s in _CURRENCIES if any(_share(text, rf"^-?[{s}] ?[-0-9]|[0-9] ?[{s}]$") > 0.5 for text in texts)]
    found: SpecKeys = {"currency": symbols} if symbols else {}
    if not given.keys() & {"decimal", "thousands"}:
        readings = [[_read(text, {"type": "float"}, CellOptions(**found | m)) for text in texts] for m in _MARKS]
        counts = [sum(len(v) - v.null_count for v in reading if v is not None) for reading in readings]
        best = [index for index, count in enumerate(counts) if count == max(counts)]
        if all(readings[index] == readings[best[0]] for index in best):
            found |= _MARKS[best[0]]
    options = CellOptions(**found | {key: given[key] for key in CellOptions.model_fields if key in given})
    lenient = options.model_copy(update={"null_values": _NULL_WORDS})
    nulls: set[str] = set()
    for cells in sample.cells.values():
        words = set(cells.filter(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(_NULL_WORDS))).unique().to_pylist())
        if words and (len(_words(cells, lenient)) == 0 or guess_type(cells, None, lenient).keys["type"] != "string"):
            nulls |= {word.strip() for word in words}
    return found | ({"null_values": sorted(nulls)} if nulls else {})


def guess_type(cells: pa.Array, kind: pa.DataType | None, options: CellOptions) -> TypeGuess:
    """Guesses a column's type. `kind` is the source's own, if any. Raises TypeError if no type can hold that."""
    doubt = None
    if kind is None or ("string" in str(kind) and not pa.types.is_nested(kind)) or pa.types.is_null(kind):
        candidates, doubt = _for_text(_words(cells, options), options, numbers=kind is None or pa.types.is_null(kind))
    else:
        candidates = [keys for keys in _for_type(kind) if can_hold(Column(**keys), kind)]
    for keys in candidates:
        if keys["type"].startswith("list"):
            keys = keys | _nested_shape(cells)
        probed = _read(cells[:_PROBE_ROWS], keys, options, 0.2) is not None
        if probed and (values := _read(cells, keys, options, 0 if keys["type"] == "int" else _TOLERANCE)) is not None:
            return TypeGuess(keys, values, doubt)
    raise TypeError(kind)


def _nested_shape(cells: pa.Array) -> SpecKeys:
    """The `shape` of the first cell, if that is a list of lists."""
    value, sizes = next(iter(cells.drop_null()[:1].to_pylist()), None), []
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    while isinstance(value, list) and value:
        sizes.append(len(value))
        value = value[0]
    return {"shape": sizes} if len(sizes) > 1 else {}


def _for_type(kind: pa.DataType) -> list[SpecKeys]:
    if isinstance(kind, pa.FixedShapeTensorType):
        return [keys | {"shape": kind.shape} for keys in _for_type(kind.storage_type)]
    if is_list(kind):
        shape = {"shape": [kind.list_size]} if pa.types.is_fixed_size_list(kind) else {}
        elements = ["float"] if pa.types.is_floating(kind.value_type) else ["int", "float", "string"]
        return [{"type": f"list[{element}]"} | shape for element in elements]
    tests = {
        "bool": pa.types.is_boolean(kind),
        "int": pa.types.is_integer(kind) or getattr(kind, "scale", None) == 0,
        "float": pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        "date": pa.types.is_date(kind),
        "timestamp": pa.types.is_timestamp(kind),
        "bytes": "binary" in str(kind),
        "string": True,
    }
    return [{"type": name} for name, fits in tests.items() if fits]


def _for_text(text: pa.Array, options: CellOptions, *, numbers: bool) -> tuple[list[SpecKeys], str | None]:
    """What to try, in order, and why the column stays text though it looks like more."""
    formatted: list[SpecKeys] = []
    names, doubt = [], None
    if not len(text):
        doubt = "empty in the sample, so set its type"
    elif _share(text, r"(?i)^(true|false|yes|no)$") == 1:
        names = ["bool"]
    elif _share(text, r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}($|[T ])") > 0.9:
        names = ["timestamp" if _share(text, ":") else "date"]
    elif _share(text, r"^\[.*\]$") == 1:
        names = ["list[int]", "list[float]", "list[string]"]
    elif _share(text, _DATE) > 0.9:
        formatted, doubt = _dates(text, options)
    elif numbers and not _share(text, _CODE):
        fraction = _share(text, f"[{options.decimal or '.'}]")
        names = ["float"] if fraction else ["int", "float"]
        if _share(text, r"^[^\pL]*[0-9],[0-9]{3}$") > 0.1 and _read(text, {"type": "float"}, options) is None:
            doubt = "numbers? Then set `decimal` and `thousands` in `source`, and its type"
    return [*formatted, *({"type": name} for name in [*names, "string"])], doubt


def _dates(text: pa.Array, options: CellOptions) -> tuple[list[SpecKeys], str | None]:
    fitting = []
    for day, clock in ((day, clock) for day in _DAYS for clock in _CLOCKS):
        keys = {"type": "timestamp" if clock else "date", "format": day + clock}
        if _read(text[:20], keys, options, 0.5) is not None and (values := _read(text, keys, options, 0)) is not None:
            fitting.append((keys, values))
    if fitting and all(values == fitting[0][1] for _, values in fitting):
        return [fitting[0][0]], None
    patterns = " or ".join(f'"{keys["format"]}"' for keys, _ in fitting) or "pattern"
    return [], f"dates? Then give its type, and the `format` {patterns}"


def _read(cells: pa.Array, keys: SpecKeys, options: CellOptions, tolerance: float = _TOLERANCE) -> Any:
    """The values, or None if too many cells fail."""
    values, bad = parse_cells(cells, Column(**keys), options, "UTC")
    return values if bad.sum() <= tolerance * (len(values) - values.null_count) else None


def _words(cells: pa.Array, options: CellOptions) -> pa.Array:
    return parse_cells(cells, Column(type="string"), options, "UTC")[0].drop_null().unique()


def _share(text: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(text, pattern).cast(pa.int8())).as_py() or 0.0
