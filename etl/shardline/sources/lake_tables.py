"""Tells the folder of a Delta, Iceberg or Hudi table from one of plain Parquet files."""

from collections.abc import Iterable, Iterator, Sequence

from shardline.errors import UsageError
from shardline.sources.listing import Listing, normalize_path

_MARKS = {"a Delta": ("_delta_log", ""), "a Hudi": (".hoodie", ""), "an Iceberg": ("metadata", ".metadata.json")}
"""Each format's folder in a table, and what the name of some file in it holds."""


def refuse_lake_tables(place: str, listing: Listing, paths: Sequence[str], names: Iterable[str]) -> None:
    """Raises UsageError if any of the files lies in such a table, unless one of `paths` is that very file."""
    named = set(map(normalize_path, paths))
    for folder, kind in sorted({table for name in names if name not in named for table in _possible_tables(name)}):
        if listing.holds(folder + _MARKS[kind][0], _MARKS[kind][1]):
            cure = "Set `kind: delta`." if kind == "a Delta" else "Export its current rows, or use `kind: sql`."
            raise UsageError(
                f"{place}: {folder.rstrip('/') or '.'} is the folder of {kind} table, whose Parquet files also hold "
                f"deleted and outdated rows. {cure}"
            )


def _possible_tables(name: str) -> Iterator[tuple[str, str]]:
    """The folders above a file that are no partition, each with a format that it may have."""
    parts = name.split("/")
    for end in range(3 if "://" in name else int(name.startswith("/")), len(parts)):
        if not end or "=" not in parts[end - 1]:
            folder = "".join(f"{part}/" for part in parts[:end])
            yield from ((folder, kind) for kind in _MARKS if kind != "an Iceberg" or parts[end] == "data")
