"""Looks in the staged rows for what their profiles do not count."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from shardline.columns.arrays import combined
from shardline.columns.words import needs_spacing
from shardline.publish.staged_rows import StagedRows
from shardline.spec.column import Column
from shardline.store import Store
from shardline.store.records import Part


def nulls_in(store: Store, parts: Sequence[Part], columns: Mapping[str, Column]) -> Iterator[tuple[Part, str, str]]:
    """Each part, split and column in which the graph gets a null, also as an element of a list."""
    for part in parts if columns else ():
        rows, start = StagedRows(store, part.fingerprint, columns, []), 0
        for split, count in part.splits.items():
            table, start = rows.slice(start, count), start + count
            yield from ((part, split, n) for n, column in columns.items() if _has_null(combined(table[n]), column))


def corrected_columns(store: Store, parts: Sequence[Part], columns: Mapping[str, Column]) -> list[str]:
    """Of some floats and tokenized texts, those with a value that a graph without `rules` treats otherwise."""
    found: set[str] = set()
    for part in parts:
        if open_ := {name: column for name, column in columns.items() if name not in found}:
            rows = StagedRows(store, part.fingerprint, open_, [])
            table = rows.slice(0, len(rows))
            found |= {name for name, column in open_.items() if _is_corrected(combined(table[name]), column)}
    return sorted(found)


def _is_corrected(values: pa.Array, column: Column) -> bool:
    return bool(needs_spacing(values).any()) if column.tokenize else _has_null(values, column)


def _has_null(values: pa.Array, column: Column) -> bool:
    """A null list without a `shape` is an empty one."""
    has_null_row = values.null_count > 0 and column.raw_shape != [None]
    return has_null_row or (column.is_list and values.flatten().null_count > 0)
