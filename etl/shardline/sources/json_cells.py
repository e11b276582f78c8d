"""Gives the declared columns their cells from JSON objects, such that they parse as JSON means them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import (
    Mask,
    Offsets,
    combined,
    has_byte,
    list_array,
    list_parts,
    mask_of,
    null_unless,
    segment_sums,
)
from shardline.columns.expression_syntax import open_engine
from shardline.columns.lists import to_lists
from shardline.columns.schema import QUARANTINED_CHARACTERS, reject, with_column, with_traces
from shardline.formats.values import FLOATS
from shardline.sources.header import dotted_parts, loose_name, missing_column
from shardline.spec import Column
from shardline.spec.source import CellOptions

# Takes JSON objects apart, a column of them at a time, with DuckDB's parser.

_KEYS = "CASE WHEN starts_with(text, '{') THEN try(json_keys(text)) END"
# Half of a surrogate pair is left where a program has cut a text within an emoji. It becomes U+FFFD.
_ESCAPES = re.compile(r"(?i)(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}")
_MOST_DEPTH = 4
_MOST_SAMPLED_KEYS = 500  # an object with more is a map, whose keys are data


class JsonObjects:
    """A column of texts, and the keys of those that are JSON objects. Values are given as JSON text."""

    def __init__(self, texts: pa.Array) -> None:
        keys = _select(_KEYS, texts)
        if keys.null_count and (halves := mask_of(keys.is_null()) & mask_of(pc.match_substring(texts, "\\u"))).any():
            mended = [_ESCAPES.sub(lambda found: found[1] or r"\ufffd", t) for t in texts.filter(halves).to_pylist()]
            keys = _select(_KEYS, texts := pc.replace_with_mask(texts, halves, pa.array(mended, pa.string())))
        self.sound: Mask = mask_of(keys.is_valid())
        self._texts = pc.if_else(self.sound, texts, "{}")
        offsets, flat = list_parts(keys)
        encoded = flat.dictionary_encode()
        self.keys: list[str] = encoded.dictionary.to_pylist()
        codes = encoded.indices.to_numpy()
        rows = np.repeat(np.arange(len(texts)), np.diff(offsets))[np.argsort(codes, kind="stable")]
        self._rows = dict(zip(self.keys, np.split(rows, np.cumsum(np.bincount(codes))), strict=False))
        self._spellings: dict[str, list[str]] = {}
        for key in self.keys:
            self._spellings.setdefault(loose_name(key), []).append(key)

    def keys_for(self, wanted: list[str]) -> tuple[list[str], Mask]:
        """The keys that stand for the names, the best first, and the rows that have two equally good ones."""
        exact = [name for name in wanted if name in self._rows]
        has_exact = self._counts(exact) > 0
        # A key that stands beside the exact one is another field, and no other spelling of it.
        spellings = dict.fromkeys(key for name in wanted for key in self._spellings.get(loose_name(name), ()))
        loose = [key for key in spellings if not has_exact[self._rows[key]].any()]
        twice = np.logical_or.reduce([self._counts(keys) > 1 for keys in [loose, *([key] for key in exact)]])
        return exact + loose, twice

    def values(self, keys: list[str]) -> dict[str, pa.Array]:
        """Each key's values. They are null where it is missing, and the text `null` where it says so."""
        if not keys:
            return {}
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        flat = _select("json_extract(text, ?)", self._texts, pointers).flatten()
        return {key: flat.take(np.arange(at, len(flat), len(keys))) for at, key in enumerate(keys)}

    def _counts(self, keys: list[str]) -> NDArray[np.intp]:
        rows = [np.zeros(0, np.intp), *(self._rows[key] for key in keys)]
        return np.bincount(np.concatenate(rows), minlength=len(self.sound))


@dataclass
class Members:
    """What was found of some wanted fields."""

    values: dict[str, pa.Array] = field(default_factory=dict)
    """As `JsonObjects.values` gives them. A field that no object has is left out."""
    faults: list[tuple[Mask, str]] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    """The dotted names that were passed on the way, to suggest one."""


def _members_of(objects: JsonObjects, wanted: Mapping[str, list[str]]) -> Members:
    """Finds each column's value by its names. A dotted name that is no key leads into an inner object."""
    found, direct, inner = Members(keys=objects.keys[:200]), {}, dict[str, dict[str, list[str]]]()
    for name, names in wanted.items():
        direct[name], twice = objects.keys_for(names)
        for outer, rest in dotted_parts(names):
            keys, outer_twice = objects.keys_for([outer])
            twice = twice | outer_twice
            for key in keys:
                inner.setdefault(key, {}).setdefault(name, []).append(rest)
        found.faults.append((twice, f"{name}: the object has its key twice"))
    values = objects.values(list(dict.fromkeys([*(key for keys in direct.values() for key in keys), *inner])))
    choices = {name: [values[key] for key in keys] for name, keys in direct.items()}
    for key, below in inner.items():
        within = _members_within(values[key], key, below)
        found.faults += within.faults
        found.keys += [f"{key}.{own}" for own in within.keys]
        for name, array in within.values.items():
            choices[name].append(array)
    found.values = {name: pc.coalesce(*arrays) for name, arrays in choices.items() if arrays}
    return found


def leaves_of(objects: JsonObjects, depth: int = 1) -> Iterator[tuple[str, pa.Array | None]]:
    """Every field under its dotted name. One that no column can hold has None in place of values."""
    for key, values in objects.values(objects.keys).items():
        present = _without_nulls(values)
        if not pc.any(pc.match_substring_regex(present, r"^\[*\{")).as_py():
            yield key, values
            continue
        if pc.all(pc.match_substring_regex(present, r"^\[(\{|\]$)")).as_py() and depth < _MOST_DEPTH:
            yield from _listed_leaves(key, present, depth)
            continue
        inner = JsonObjects(present)
        mixed = inner.sound.sum() < len(present) - present.null_count
        if mixed or depth == _MOST_DEPTH or len(inner.keys) > _MOST_SAMPLED_KEYS:
            yield key, None
        else:
            yield from ((f"{key}.{name}", leaf) for name, leaf in leaves_of(inner, depth + 1))


def _listed_leaves(key: str, arrays: pa.Array, depth: int) -> Iterator[tuple[str, pa.Array | None]]:
    """Each field of the arrays' objects gives an array."""
    offsets, elements = list_parts(_select("json_extract(text, '$[*]')", arrays))
    items = JsonObjects(elements)
    if not items.sound.all() or len(items.keys) > _MOST_SAMPLED_KEYS:
        yield key, None
        return
    for name, leaf in leaves_of(items, depth + 1):
        is_flat = leaf is not None and not pc.any(pc.starts_with(leaf, "[")).as_py()
        yield f"{key}.{name}", _as_arrays(offsets, leaf, mask_of(arrays.is_valid())) if is_flat else None


def _as_arrays(offsets: Offsets, values: pa.Array, valid: Mask) -> pa.Array:
    lists = list_array(offsets, values.fill_null("null"), valid)
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ","), "]", "")


def _without_nulls(values: pa.Array) -> pa.Array:
    """Makes nulls of `null`, and of the NaN that Python writes."""
    return null_unless(pc.invert(pc.is_in(values, pa.array(["null", "NaN"]))), values)


def as_cells(values: pa.Array) -> pa.Array:
    """Values as a CSV file would have them: strings without their quotes, and all else as it is written."""
    values = _without_nulls(values)
    quoted = mask_of(pc.starts_with(values, '"'))
    if not quoted.any():
        return values
    cells = pc.if_else(quoted, pc.binary_slice(values.cast(pa.binary()), 1, -1), values.cast(pa.binary()))
    cells = cells.view(pa.string())
    if (escaped := quoted & mask_of(pc.match_substring(values, "\\"))).any():
        cells = pc.replace_with_mask(cells, escaped, _select("json_extract_string(text, '$')", values.filter(escaped)))
    return cells


def is_json(texts: pa.Array) -> Mask:
    return mask_of(_select("json_valid(text)", texts))


def _members_within(values: pa.Array, key: str, wanted: Mapping[str, list[str]]) -> Members:
    """The fields of inner objects. Those of an array of objects make an array."""
    values = _without_nulls(values)
    if (encoded := mask_of(pc.starts_with(values, '"{'))).any():  # an object within a string
        values = pc.if_else(encoded, as_cells(values), values)
    arrays = mask_of(pc.starts_with(values, "["))
    objects = JsonObjects(values)
    found = _members_of(objects, wanted)
    found.faults.append((mask_of(values.is_valid()) & ~objects.sound & ~arrays, f"{key}: not a JSON object"))
    if arrays.any():
        offsets, elements = list_parts(_select("json_extract(text, '$[*]')", null_unless(pa.array(arrays), values)))
        each = _members_of(items := JsonObjects(elements), wanted)
        each.faults.append((~items.sound & mask_of(pc.not_equal(elements, "null")), f"{key}: not an array of objects"))
        found.faults += [(segment_sums(bad.view(np.uint8), offsets) > 0, reason) for bad, reason in each.faults]
        found.keys += each.keys
        for name in wanted:
            if name in each.values or not len(elements):
                joined = _as_arrays(offsets, each.values.get(name, elements), arrays)
                found.values[name] = pc.coalesce(joined, found.values.get(name, joined))
    return found


def _select(expression: str, texts: pa.Array, *parameters: object) -> pa.Array:
    with _engine().cursor() as cursor:
        cursor.register("texts", pa.table({"text": texts}))
        return combined(cursor.sql(f"SELECT {expression} FROM texts", params=parameters).to_arrow_table()[0])


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    return open_engine("UTC")


_NUMBERS = ("int", *FLOATS)


class JsonCells:
    """Reads one file's objects, block after block. `wanted` has each column's names within them."""

    def __init__(self, wanted: Mapping[str, list[str]], columns: Mapping[str, Column], options: CellOptions) -> None:
        self._wanted, self._columns, self._options = wanted, columns, options
        self.found: set[str] = set()
        self.keys: list[str] = []
        """Some of the names that the objects have."""

    def fill(self, table: pa.Table, texts: pa.Array, objects: JsonObjects) -> pa.Table:
        """Adds the columns that some object has."""
        members = _members_of(objects, self._wanted)
        self.found.update(members.values)
        self.keys = list(dict.fromkeys([*self.keys, *members.keys]))[:1000]
        for name, values in members.values.items():
            cells, bad = _cells(values, self._columns[name], self._options)
            table = with_column(table, name, cells)
            if self._columns[name].element == "int":
                reason = f"{name}: not a valid int (it is written as a float, so its last digits may be lost)"
                members.faults.append((_has_inexact_float(values), reason))
            if bad is not None:
                members.faults.append((bad, f"{name}: not a valid {self._columns[name].type}"))
        for bad, reason in members.faults:
            table = rejected(table, bad, reason, texts)
        return table

    def finish(self, prefix: str = "") -> None:
        """Raises DataError for a required column that no object had, since its name is likely mistyped."""
        for name, names in self._wanted.items():
            if self.keys and name not in self.found and not self._columns[name].optional:
                raise missing_column([prefix + own for own in names], [prefix + key for key in self.keys])


def rejected(table: pa.Table, bad: Mask, reason: str | pa.Array, texts: pa.Array) -> pa.Table:
    if not bad.any():
        return table
    return reject(with_traces(table), bad, reason, pc.utf8_slice_codeunits(texts, 0, QUARANTINED_CHARACTERS))


def _has_inexact_float(values: pa.Array) -> Mask:
    """Finds floats from 9e15 on, near which they begin to skip integers. The parser spells them out, up to 1e21."""
    if not has_byte(values, b"."):
        return np.zeros(len(values), bool)
    return mask_of(pc.match_substring_regex(values, r"(^|[\[,])-?(9[0-9]{15}|[0-9]{17,})\.0"))


def _cells(values: pa.Array, column: Column, options: CellOptions) -> tuple[pa.Array, Mask | None]:
    """The cells, and those that are already known not to parse. The spec's marks are for strings alone."""
    cells = as_cells(values)
    if column.is_list:
        return _list_cells(cells, mask_of(pc.starts_with(values, "[")), column, options)
    if column.type not in _NUMBERS:
        return cells, None
    if not column.map and (truths := mask_of(pc.is_in(values, pa.array(["true", "false"])))).any():
        cells = pc.if_else(truths, pc.if_else(pc.equal(values, "true"), "1", "0"), cells)
    cells = _without_nulls(cells) if pc.any(pc.equal(values, '"NaN"')).as_py() else cells  # as Spark writes it
    if options.decimal == ",":
        cells = pc.if_else(pc.starts_with(values, '"'), cells, pc.replace_substring(cells, ".", ","))
    return cells, None


def _list_cells(cells: pa.Array, arrays: Mask, column: Column, options: CellOptions) -> tuple[pa.Array, Mask | None]:
    numbers = column.element in _NUMBERS
    if numbers:  # BigQuery writes integers as strings, and Spark NaN
        number = "-?[0-9]+" if options.thousands == "." else "-?[0-9][0-9.eE+-]*"
        plain = pc.replace_substring_regex(pc.replace_substring(cells, "NaN", "null"), f'"({number}|null)"', r"\1")
        cells = pc.if_else(arrays, plain, cells)
    if not arrays.any() or not (column.separator or (numbers and (options.decimal == "," or options.thousands))):
        return cells, None
    texts = null_unless(pc.and_(pa.array(~arrays), pc.not_equal(cells, "")), cells)
    as_json = column.model_copy(update={"separator": None})
    lists = pc.coalesce(
        to_lists(null_unless(pa.array(arrays), cells), as_json, CellOptions()).cast(pa.list_(pa.string())),
        to_lists(texts, column, options).cast(pa.list_(pa.string())),
    )
    return lists, (arrays | mask_of(texts.is_valid())) & mask_of(lists.is_null())
