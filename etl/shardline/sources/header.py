"""Finds the declared columns among a source's."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from shardline.errors import DataError, suggest
from shardline.spec import Column
from shardline.spec.column import source_names


def match_columns(header: Sequence[str], columns: Mapping[str, Column]) -> dict[str, int]:
    """Each declared column's position. An exact name wins over one that differs in case or spaces."""
    positions = {}
    for name, found in find_columns(header, columns).items():
        if len(found) > 1:
            raise DataError(f"it has {len(found)} columns named {header[found[0]]!r}. Rename all but one.")
        if found:
            positions[name] = found[0]
        elif not columns[name].optional:
            raise missing_column(source_names(name, columns[name]), header)
    if not positions:
        raise no_columns(header)
    return positions


def find_columns(header: Sequence[str], columns: Mapping[str, Column]) -> dict[str, list[int]]:
    """The positions that each column may have. Where none is named `address.city`, it is that of `address`."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        exact.setdefault(name, []).append(position)
        loose.setdefault(loose_name(name), []).append(position)

    def positions(wanted: list[str]) -> list[int]:
        return next(filter(None, [*map(exact.get, wanted), *(loose.get(loose_name(w)) for w in wanted)]), [])

    found = {}
    for name, column in columns.items():
        wanted = source_names(name, column)
        found[name] = positions(wanted) or positions([outer for outer, _ in dotted_parts(wanted)])
    return found


def dotted_parts(names: Iterable[str]) -> list[tuple[str, str]]:
    """Each way to read the names as a column and a field of it, the longest column first."""
    return [(name[:at], name[at + 1 :]) for name in names for at in range(len(name) - 2, 0, -1) if name[at] == "."]


def field_names(given: str, wanted: list[str]) -> list[str]:
    """What is left to find within the source's column `given`. It is nothing if that is the wanted column itself."""
    own = loose_name(given)
    if own in map(loose_name, wanted):
        return []
    return [inner for outer, inner in dotted_parts(wanted) if loose_name(outer) == own]


def missing_column(wanted: Sequence[str], header: Iterable[str]) -> DataError:
    return DataError(
        f"it has no column {' or '.join(map(repr, wanted))}. {suggest(wanted[0], (h[:80] for h in header))} "
        "Give the source's name with `from`, or set `optional: true`."
    )


def no_columns(header: Sequence[str]) -> DataError:
    return DataError(f"it has none of the declared columns, but {', '.join(header[:20])[:400]}. Check `columns`.")


def loose_name(name: str) -> str:
    plain = unicodedata.normalize("NFC", name).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", plain.casefold().strip())
