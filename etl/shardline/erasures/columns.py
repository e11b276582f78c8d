"""Finds the erased columns in a spec, which may have been edited since."""

from shardline.erasures.records import ErasedColumn, Erasures
from shardline.errors import UsageError
from shardline.spec import Spec
from shardline.spec.column import source_names
from shardline.wording import listed


def declared_as(spec: Spec, erased: ErasedColumn) -> str | None:
    """The column of that name, or else one that is read from the same column of the same table."""
    keys = erased.definitions[erased.name]
    if erased.name in spec.columns:
        return erased.name
    given = set() if "expr" in keys else set(keys.get("from", [erased.name]))
    same_table = ((name, column) for name, column in spec.underived_columns.items() if column.lookup == erased.lookup)
    return next((name for name, column in same_table if given.intersection(source_names(name, column))), None)


def erased_columns(spec: Spec, erasures: Erasures) -> dict[str, frozenset[str]]:
    """By their names in the spec, each with the hashes of its erased values."""
    found: dict[str, frozenset[str]] = {}
    for erased, hashes in erasures.by_column():
        if name := declared_as(spec, erased):
            found[name] = found.get(name, frozenset()) | hashes
    return found


def erased_vocabularies(spec: Spec, erasures: Erasures) -> dict[str, frozenset[str]]:
    """The vocabularies of those columns, each with the hashes of the tokens that may have no id in it."""
    columns = erased_columns(spec, erasures)
    return {
        vocabulary: frozenset[str]().union(*(columns[name] for name in sharing if name in columns))
        for vocabulary, sharing in spec.vocabularies.items()
        if columns.keys() & sharing.keys()
    }


def check_declared(spec: Spec, erasures: Erasures) -> None:
    """A warehouse is asked only for the declared columns, and a lookup is matched only on them."""
    for erased, _ in erasures.by_column():
        name = declared_as(spec, erased)
        if not erased.lookup and (name is None or spec.columns[name].lookup):
            raise UsageError(
                f"{spec.file}: columns: rows have been erased by {erased.name!r}, and without that column they would "
                "come back. Declare it, with `role: ignore` if it is no feature."
            )


def lacking_note(column: str, drops: list[str], lookup: str | None) -> str:
    """For drops in which no row has a value of an erased column."""
    cure = (
        f"Declare a column of {lookup} that reads it, with `role: ignore`"
        if lookup
        else "If it has another name there, add that to `from`"
    )
    place = f"the lookup {lookup} has" if lookup else "there is"
    return (
        f"Warning: {place} no value of {column} in {listed(drops, 2)}, so erased rows cannot be "
        f"told from others there, and stay. {cure}. Then run, and erase again."
    )
