"""The guards on a drop. One that fails is refused, and the rows that its name had before stay."""

from collections.abc import Iterable, Mapping

from shardline.spec.settings import TableSpec
from shardline.store.records import Check, Finding

RAISE_THE_LIMIT = "Correct the source or the spec, or raise `max_quarantined`."


def over_limit(bad: int, read: int, limit: float | None) -> str | None:
    """Describes a share of bad rows that is over a limit."""
    if limit is None or not bad or bad / read <= limit:
        return None
    return f"{bad:,} of {read:,} rows (the limit is {limit * 100:g}%)"


def too_many_unusable(
    table: TableSpec, limit: float, rows: int, unusable: int, reasons: Mapping[str, int], example: str | None
) -> Finding | None:
    """Counts the rows that reach no partition: those without a time, or a lookup's that do not parse."""
    if not (share := over_limit(unusable, rows, limit)):
        return None
    fault, remedy = "do not parse" if table.lookup else "have no usable time", RAISE_THE_LIMIT
    for key, ours in table.keys.items():
        if max(reasons, key=reasons.__getitem__).startswith(f"{key}: "):
            fault = f"have a key that cannot match our column {ours!r}, of type {table.columns[key].type}"
            remedy = f"Give {ours!r} a type that fits both, or match on a column derived from it."
    return Finding.of("quarantined", f"{share} {fault}, such as {example}.", remedy, seen=unusable / rows, limit=limit)


def too_few_rows(checks: Iterable[Check]) -> Finding | None:
    """A file without rows belongs to no partition, so the suite's row counts judge the file itself."""
    for check in checks:
        if check.failure and check.expectation.startswith("expect_table_row_count"):
            return Finding.of("suite", f"it has no rows, and {check.failure}.", "Deliver it again, or remove it.")
    return None
