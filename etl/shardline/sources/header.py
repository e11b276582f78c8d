"""Finds the declared columns among a source's."""

from collections.abc import Mapping, Sequence

from shardline.errors import DataError, suggest
from shardline.spec import Column


def match_columns(header: Sequence[str], columns: Mapping[str, Column]) -> dict[str, int]:
    """Each declared column's position. An exact name wins over one that differs in case or spaces."""
    positions = {}
    for name, column in columns.items():
        wanted = column.from_ or [name]
        for spell in (str, _loosely):
            found = next(filter(None, ([i for i, h in enumerate(header) if spell(h) == spell(w)] for w in wanted)), [])
            if len(found) > 1:
                raise DataError(f"it has {len(found)} columns named {header[found[0]]!r}. Rename all but one.")
            if found:
                positions[name] = found[0]
                break
        if name not in positions and not column.optional:
            raise DataError(
                f"it has no column {' or '.join(map(repr, wanted))}. {suggest(wanted[0], header)} "
                "Give the source's name with `from`, or set `optional: true`."
            )
    return positions


def _loosely(name: str) -> str:
    return "_".join(name.casefold().split())
