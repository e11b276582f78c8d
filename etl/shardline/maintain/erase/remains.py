"""Says where an erased value stays, and the step that takes it out. No message quotes the value."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import redactor_of
from shardline.erasures.names import is_named_after
from shardline.erasures.records import Erasure, lacking_fault
from shardline.errors import DataError
from shardline.maintain.erase.copies import SearchedDrop
from shardline.wording import counted, listed

_AGAIN = "Erase again with --blank, which takes it out of those cells, in later deliveries too."
_OR_CHANCE = " If it is there by chance, erase that value again with --exact."


def elsewhere(drops: Iterable[SearchedDrop]) -> dict[str, int]:
    """For each column, how many cells of the rows that stay have a value."""
    cells = sum((Counter(one.mentions) for one in drops if one.is_active), Counter[str]())
    return {column or "(no column)": count for column, count in cells.items()}


def foreseen_remains(context: RunContext, drops: list[SearchedDrop], requests: list[Erasure]) -> list[str]:
    """What the search of the copies has found. Nothing else in the store has a value that they and their names lack."""
    staying = [one for one in drops if one.is_active and not one.holds_only_erased_rows]
    return [
        *_of_cells(context, [one for one in drops if one.mentions], requests),
        *_of_forms(staying),
        *_of_names(context, staying),
        *_of_lookups(staying),
    ]


def check_forms(drops: Iterable[SearchedDrop], unfound: Collection[str]) -> None:
    """Raises DataError if a value is stored only in another form. `unfound` has the forms of such values."""
    if forms := sorted({form for one in drops for form in one.forms if form in unfound}):
        raise DataError(
            f"No row has the value as it was given, but some have {listed(list(map(repr, forms)))}, so nothing was "
            "erased. If that is the person, give that form. If not, erase with --exact."
        )


def check_lines(drops: Iterable[SearchedDrop]) -> None:
    """Raises DataError where a stray quote may have joined the person's line with other people's."""
    merged = (one for one in drops if one.is_active and one.found and one.found.has_merged_lines)
    if names := [one.drop.label for one in merged if one.holds_rows or one.mentions]:
        raise DataError(
            f"In {listed(names, 2)}, quotes make one row of lines that look like several, so nothing was erased. Set "
            "`quote: none` if the quotes are text, or else `quote: double`. Then run, and erase again."
        )


def _of_cells(context: RunContext, drops: list[SearchedDrop], requests: list[Erasure]) -> Iterator[str]:
    if not drops:
        return
    redactor, cells = (
        redactor_of(context.spec, context.erasures),
        sum((Counter(one.mentions) for one in drops), Counter[str]()),
    )
    columns = [f"{column or 'a title or a broken line'} ({count:,})" for column, count in cells.most_common()]
    names = sorted({redactor.text(one.drop.label) for one in drops})
    places = f"{counted(cells.total(), 'cell')} of other rows: {listed(columns, 8)}, in {listed(names, 2)}"
    value = "A value of this erasure, or of an earlier one that is not purged," if requests[1:] else "An erased value"
    yield f"{value} stays in {places}. {_AGAIN}{_OR_CHANCE * any(not one.exact for one in requests)}"


def _of_forms(drops: list[SearchedDrop]) -> Iterator[str]:
    if forms := sorted({form for one in drops for form in one.forms}):
        yield (
            f"Rows stay that have an erased value in another form: {listed(list(map(repr, forms)))}. If that is the "
            "person, erase that form too. If not, erase again with --exact."
        )


def _of_names(context: RunContext, drops: list[SearchedDrop]) -> Iterator[str]:
    named = [one.drop for one in drops if is_named_after(one.drop.name, context.erasures, by_number=False)]
    if named:
        yield (
            f"An erased value stays in the name of {counted(len(named), 'file')} with other people's rows, read at "
            f"{listed([drop.read_at[:16] for drop in named], 2)} UTC. Rename each, run, and erase again."
        )


def _of_lookups(drops: list[SearchedDrop]) -> Iterator[str]:
    """A file's undeclared columns have been searched, but a warehouse's were never read."""
    lacking: dict[tuple[str, str], list[str]] = {}
    for one in (one for one in drops if one.drop.query):
        for column in sorted(one.found.lacking) if one.found and one.drop.lookup else ():
            lacking.setdefault((column, one.drop.lookup or ""), []).append(one.drop.name)
    yield from (lacking_fault(column, names, lookup) for (column, lookup), names in lacking.items())


def foreseen_notes(context: RunContext, drops: list[SearchedDrop], holding: Iterable[str]) -> Iterator[str]:
    """What else goes with an erasure. `holding` has the ids of the stagings with erased rows."""
    if unread := [one.drop.label for one in drops if one.is_active and one.found is None]:
        yield f"{listed(unread, 2)}, which the spec no longer reads, cannot be searched, and is given up."
    states, holding = context.catalog.partitions().items(), set(holding)
    if blocked := [n for n, s in states if s.attempt.reason and s.good and s.good.id in holding]:
        yield (
            f"The newest delivery of {listed(sorted(blocked))} is blocked, and the last good rows hold erased ones. "
            "Releases lack all those rows until a delivery passes."
        )
