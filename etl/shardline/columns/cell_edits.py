"""Shows an editor every cell that it may want to change, at any depth of an Arrow table or of JSON."""

import re
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, null_unless
from shardline.columns.arrow_types import plain_table
from shardline.columns.texts import as_text

# A text, which may be a key; or any other run, as of a number or of a line that is no JSON.
_JSON_TOKEN = re.compile(rb'"((?:[^"\\]|\\.)*+)"(\s*:)?|[^"\[\]{},:]++', re.DOTALL)


class CellEditor(Protocol):
    has_numbers: bool
    """Whether it may change a typed number."""

    def places(self, data: bytes) -> list[int]:
        """The ascending offsets at which it may want to change something."""

    def edited(self, column: str | None, cell: bytes, count: int = 1) -> bytes:
        """What becomes of `count` equal cells. A column of None is for text that is no column's."""


def edited_table(table: pa.Table, editor: CellEditor) -> pa.Table:
    """With plain types. A number that is changed becomes null."""
    table = plain_table(table)
    for at, field in enumerate(table.schema):
        if (edited := edited_array(cells := combined(table[at]), field.name, editor)) is not cells:
            table = table.set_column(at, field.with_nullable(True), edited)
    return table


def edited_array(cells: pa.Array, column: str | None, editor: CellEditor) -> pa.Array:
    """The very same array if nothing is changed."""
    kind = cells.type
    if not pa.types.is_nested(kind):
        return _edited_leaves(cells, column, editor)
    whole, is_struct = pa.concat_arrays([cells]), pa.types.is_struct(kind)
    children = [whole.field(at) for at in range(kind.num_fields)] if is_struct else [whole.values]
    names = [column and f"{column}.{field.name}" for field in kind] if is_struct else [column]
    edits = [edited_array(child, name, editor) for child, name in zip(children, names, strict=True)]
    if all(edit is child for edit, child in zip(edits, children, strict=True)):
        return cells
    return pa.Array.from_buffers(kind, len(whole), whole.buffers()[: kind.num_buffers], children=edits)


def _edited_leaves(cells: pa.Array, column: str | None, editor: CellEditor) -> pa.Array:
    kind = cells.type
    is_text = str(kind).endswith(("string", "binary"))
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if not (is_text or (is_number and editor.has_numbers and column)):
        return cells
    texts = (cells if is_text else as_text(cells)).cast(pa.large_binary())
    counts = texts.drop_null().value_counts()
    lines = pc.binary_join_element_wise(counts.field(0), *[pa.scalar(b, pa.large_binary()) for b in (b"", b"\n")])
    ends = np.cumsum(pc.binary_length(lines).to_numpy())
    places = editor.places(lines.buffers()[2][: int(ends[-1])].to_pybytes()) if len(lines) else []
    changes = {}
    for entry in counts.take(np.unique(np.searchsorted(ends, places, side="right"))).to_pylist():
        if (edited := editor.edited(column, entry["values"], entry["counts"])) != entry["values"]:
            changes[entry["values"]] = edited
    if not changes:
        return cells
    index = pc.index_in(texts, pa.array(changes, pa.large_binary()))
    if not is_text:
        return null_unless(index.is_null(), cells)
    return pc.coalesce(pa.array(changes.values(), pa.large_binary()).take(index), texts).cast(kind)


def edited_json(text: bytes, editor: CellEditor) -> bytes:
    """A value's column is the last key before it. All that is not changed keeps its bytes."""

    def pieces() -> Iterator[bytes]:
        done, column = 0, None
        for token in _JSON_TOKEN.finditer(text):
            start, stop = token.span(0 if token[1] is None else 1)
            cell = text[start:stop]
            if places and places[-1] < stop:
                edited = editor.edited(None if token[2] else column or "", cell)
                yield text[done:start] + (edited if token[1] is not None or edited.strip(b" -") else b"null")
                done = stop
            while places and places[-1] < stop:
                places.pop()
            column = cell.decode(errors="replace") if token[2] else column
        yield text[done:]

    places = editor.places(text)[::-1]
    return b"".join(pieces()) if places else text
