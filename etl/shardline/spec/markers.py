"""The cells that mean null in a column, spelled so that staging and serving can both find them by value."""

import contextlib
import struct
from collections.abc import Iterator

from shardline.formats.values import FLOATS, exact_value
from shardline.spec.column import Column
from shardline.spec.dataset import Spec
from shardline.spec.lookup import OwnSource
from shardline.spec.source import CellOptions, FileSource


def null_markers(column: Column, options: CellOptions) -> list[str]:
    """Numbers come without the source's marks, and also as a source of 32-bit floats holds them."""
    markers = filter(None, options.null_values if column.null_values is None else column.null_values)
    if column.element not in ("int", *FLOATS):
        return list(markers)
    return [spelling for marker in markers for spelling in _spellings(marker, column.element, options)]


def request_markers(spec: Spec) -> dict[str, list[str]]:
    """Those of each column that a request may hold as its source did, if it has any."""
    found = {}
    for name, column in (
        spec.read_columns | {n: c for key in spec.lookups for n, c in spec.matched(key).items()}
    ).items():
        source = spec.lookups[column.lookup].source if column.lookup else spec.source
        source = spec.source if isinstance(source, OwnSource) else source
        places = [place.options for place in source.places()] if isinstance(source, FileSource) else [source]
        if column.type != "image" and (markers := {one for own in places for one in null_markers(column, own)}):
            found[name] = sorted(markers)
    return found


def _spellings(marker: str, element: str, options: CellOptions) -> Iterator[str]:
    plain = marker
    for mark in filter(None, [*options.currency, options.thousands]):
        plain = plain.replace(mark, "")
    plain = plain.replace(options.decimal or ".", ".").strip()
    try:
        number = float(exact_value(plain, element, "UTC"))
    except ValueError:
        yield marker
        return
    yield plain
    with contextlib.suppress(OverflowError):
        [narrow] = struct.unpack("<f", struct.pack("<f", number))
        if element in FLOATS and narrow != number and float(f"{narrow:.7g}") == number:
            yield repr(narrow)
