"""Rows that were taken back: by `forget`, by `erase`, or because their file left a mirror."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import give_same_cells, new_entry, newest_by_name, record_entries, stored_content
from shardline.dataset.runs import RunContext
from shardline.erasures.records import Erasures, load_erasures
from shardline.formats.names import file_of
from shardline.lookups.state import forgotten_within
from shardline.store.records import Drop, Staging, timestamp

Cause = Literal["forget", "erase", "mirror"]
_STATES: dict[Cause, str] = {"forget": "forgotten", "erase": "erased", "mirror": "removed"}


@dataclass(frozen=True)
class Revocation:
    cause: Cause
    tombstone: Drop | None = None
    """The ledger's entry, where a whole drop is revoked. An erasure of some rows lists their stagings instead."""

    @property
    def is_binding(self) -> bool:
        """Whether no release may hold the rows. What a mirror has lost stays until the gate lets it go."""
        return self.cause != "mirror"


class Revocations:
    """All of a dataset's revocations, and which of them reach a staging."""

    def __init__(self, ledger: Iterable[Drop], tombstones: Sequence[Drop], erasures: Erasures) -> None:
        """`tombstones` is `Catalog.tombstones`: a forgotten drop stays so when its name gets other content."""
        self._tombstones, self._erased = tombstones, frozenset(erasures.pending.stagings)
        self._last_forgotten = {drop.name: drop for drop in tombstones if not drop.lookup}
        self._forgotten_versions = [drop for drop in self._last_forgotten.values() if drop.is_earlier_version]
        causes = {state: cause for cause, state in _STATES.items()}
        newest = newest_by_name(ledger).values()
        self._by_name = {drop.name: Revocation(causes[drop.state], drop) for drop in newest if drop.state in causes}

    @classmethod
    def load(cls, dataset: Dataset) -> Self:
        return cls(dataset.catalog.ledger(), dataset.catalog.tombstones(), load_erasures(dataset.store))

    def of_drops(self, staging: Staging) -> dict[str, Revocation]:
        """By name, those of the staging's own drops that are revoked, or were after it was made."""
        found = {}
        for name in staging.drops:
            if (last := self._last_forgotten.get(name)) and last.recorded_at > staging.created_at:
                found[name] = Revocation("forget", last)
            elif name in self._by_name:
                found[name] = self._by_name[name]
        for version in self._forgotten_versions:  # a staging from before the overwrite has it under the file's name
            is_held = file_of(version.name) in staging.drops and staging.partition in version.fragments
            if is_held and version.recorded_at > staging.created_at:
                found[file_of(version.name)] = Revocation("forget", version)
        return found

    def have_erased_from(self, staging: Staging) -> bool:
        """Whether it holds erased rows."""
        return staging.id in self._erased

    def reaching(self, staging: Staging) -> list[Revocation]:
        """Those of its drops, of its rows, and of the drops in which it may have looked values up."""
        found = [*self.of_drops(staging).values(), *([Revocation("erase")] if self.have_erased_from(staging) else [])]
        for name, join in staging.lookups.items() if self._tombstones else ():
            if not join.own and forgotten_within(own := self.of_lookup(name), join.reach) > join.forgotten:
                found.append(Revocation("forget", own[-1]))
            later = (drop for drop in self._tombstones if not drop.lookup and drop.recorded_at > staging.created_at)
            found += [Revocation("forget", drop) for drop in later if join.reaches_own(drop.fragments)]
        return found

    def causes(self, staging: Staging | None) -> set[Cause]:
        """Why no release may hold a staging."""
        return {one.cause for one in self.reaching(staging) if one.is_binding} if staging else set()

    def of_lookup(self, name: str) -> list[Drop]:
        return [drop for drop in self._tombstones if drop.lookup == name]


def forgotten_in(partition: str, tombstones: Iterable[Drop]) -> list[str]:
    """The names of the source's forgotten drops that had rows in a partition."""
    return list(dict.fromkeys(drop.name for drop in tombstones if not drop.lookup and partition in drop.fragments))


def tombstone(context: RunContext, drop: Drop, cause: Cause, **changes: Any) -> Drop:
    """The ledger's entry that revokes a drop. A forgotten file keeps its stamp, by which it is known again."""
    fields = {"read_at": timestamp()} if cause == "forget" else {"stamp": ""}
    return new_entry(context, drop, state=_STATES[cause], example=None, **fields | changes)


def drops_called(context: RunContext, label: str, ledger: Iterable[Drop]) -> list[Drop]:
    """The entries that a label stands for, in the dataset's own table and in every lookup that reads the same rows."""

    def reads_own_table(lookup: str | None) -> bool:
        place = ("url", "connection", "table", "query")
        section = context.spec.lookups.get(lookup or "")
        return section is not None and section.source.settings(*place) == context.spec.source.settings(*place)

    drops = (drop for drop in ledger if drop.lookup or drop.origin == context.origin)
    return [drop for drop in drops if drop.label == label or (drop.name == label and reads_own_table(drop.lookup))]


def forget_content(context: RunContext, chosen: Drop) -> list[Drop]:
    """Revokes every entry with a drop's content, under earlier names too, which a partition may hold. Returns them."""
    tables = {table.lookup: table for table in context.tables}
    source = tables.get(chosen.lookup, context).source

    def content_of(drop: Drop) -> str | None:
        return stored_content(tables[drop.lookup], drop) if drop.lookup in tables else drop.content

    content = content_of(chosen) or chosen.sha256

    def is_copy(drop: Drop) -> bool:
        same = drop.sha256 == chosen.sha256 or (drop.rows == chosen.rows and content_of(drop) == content)
        return same and give_same_cells(source, drop.name, chosen.name)

    copies = [drop for drop in context.catalog.ledger() if drop.partition == chosen.partition and is_copy(drop)]
    due = (drop for drop in copies if drop.state != "forgotten")
    record_entries(context, [tombstone(context, drop, "forget", content=content) for drop in due])
    return copies


def forgotten_images(dataset: Dataset, staging: Staging, ledger: Mapping[str, Drop]) -> list[str]:
    """The paths of the single images in a staging's rows that were forgotten after it was made."""
    newer = [ledger[name] for name, one in staging.drops.items() if name in ledger and ledger[name].id != one]
    if not (indexed := [drop for drop in newer if drop.images and drop.state == "active"]):
        return []
    from shardline.images.packs import forgotten_among  # Arrow, which an idle run does without

    return forgotten_among(dataset.store, indexed, [part.fingerprint for part in staging.parts])
