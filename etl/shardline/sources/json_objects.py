"""Takes JSON objects apart, a column of them at a time, with DuckDB's parser."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, list_array, list_parts, mask_of, null_unless, segment_sums
from shardline.columns.engine import open_engine
from shardline.sources.header import dotted_parts, loose_name

_MOST_DEPTH = 4
_MOST_SAMPLED_KEYS = 500  # an object with more is a map, whose keys are data


class JsonObjects:
    """A column of texts, and the keys of those that are JSON objects. Values are given as JSON text."""

    def __init__(self, texts: pa.Array) -> None:
        keys = _select("CASE WHEN starts_with(text, '{') THEN try(json_keys(text)) END", texts)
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


def members_of(objects: JsonObjects, wanted: Mapping[str, list[str]]) -> Members:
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
        present = without_nulls(values)
        if not pc.any(pc.match_substring_regex(present, r"^\[*\{")).as_py():
            yield key, values
            continue
        inner = JsonObjects(present)
        mixed = inner.sound.sum() < len(present) - present.null_count
        if mixed or depth == _MOST_DEPTH or len(inner.keys) > _MOST_SAMPLED_KEYS:
            yield key, None
        else:
            yield from ((f"{key}.{name}", leaf) for name, leaf in leaves_of(inner, depth + 1))


def without_nulls(values: pa.Array) -> pa.Array:
    """Makes nulls of `null`, and of the NaN that Python writes."""
    return null_unless(pc.invert(pc.is_in(values, pa.array(["null", "NaN"]))), values)


def as_cells(values: pa.Array) -> pa.Array:
    """Values as a CSV file would have them: strings without their quotes, and all else as it is written."""
    values = without_nulls(values)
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
    values = without_nulls(values)
    if (encoded := mask_of(pc.starts_with(values, '"{'))).any():  # an object within a string
        values = pc.if_else(encoded, as_cells(values), values)
    arrays = mask_of(pc.starts_with(values, "["))
    objects = JsonObjects(values)
    found = members_of(objects, wanted)
    found.faults.append((mask_of(values.is_valid()) & ~objects.sound & ~arrays, f"{key}: not a JSON object"))
    if arrays.any():
        offsets, elements = list_parts(_select("json_extract(text, '$[*]')", null_unless(pa.array(arrays), values)))
        each = members_of(items := JsonObjects(elements), wanted)
        each.faults.append((~items.sound & mask_of(pc.not_equal(elements, "null")), f"{key}: not an array of objects"))
        found.faults += [(segment_sums(bad.view(np.uint8), offsets) > 0, reason) for bad, reason in each.faults]
        found.keys += each.keys
        for name in wanted:
            if name in each.values or not len(elements):
                texts = each.values.get(name, elements).fill_null("null")
                joined = pc.binary_join_element_wise(
                    "[", pc.binary_join(list_array(offsets, texts, arrays), ","), "]", ""
                )
                found.values[name] = pc.coalesce(joined, found.values.get(name, joined))
    return found


def _select(expression: str, texts: pa.Array, *parameters: object) -> pa.Array:
    with _engine().cursor() as cursor:
        cursor.register("texts", pa.table({"text": texts}))
        return combined(cursor.sql(f"SELECT {expression} FROM texts", params=parameters).to_arrow_table()[0])


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    return open_engine("UTC")
