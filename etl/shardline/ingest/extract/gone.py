"""What becomes of the files that were read before, and that the source no longer has."""

import posixpath
from collections.abc import Collection, Mapping

from shardline.dataset.runs import RunContext
from shardline.formats.hive import agree, path_values
from shardline.ingest.extract.identity import LedgerKeeper
from shardline.sources.base import Source
from shardline.sources.files import Files
from shardline.store.records import Drop
from shardline.wording import counted, listed

_MOST_WARNINGS = 3


def gone_drops(source: Source, known: Mapping[str, Drop]) -> list[Drop]:
    return [drop for drop in known.values() if drop.state == "active" and source.vanished(drop.name)]


def remove_gone(source: Source, ledger: LedgerKeeper, delivered: Collection[str]) -> list[str]:
    """For a mirror. A file stays while all that may replace it in its folder is waiting or refused. Returns notes."""
    if not (gone := gone_drops(source, ledger.known)):
        return []
    settled = set(map(posixpath.dirname, delivered))
    unread = {posixpath.dirname(name) for name in source.pending(ledger.known)} - settled
    staying = [drop.name for drop in gone if posixpath.dirname(drop.name) in unread]
    removed = [drop for drop in gone if posixpath.dirname(drop.name) not in unread]
    notes = []
    for drop in removed:
        ledger.remove(drop)
    if removed:
        rows = counted(sum(drop.rows for drop in removed), "row")
        notes.append(f"{_have_gone(len(removed))}, with {rows}: {listed([drop.name for drop in removed], 2)}.")
    if staying:
        notes.append(
            f"{_have_gone(len(staying))}: {listed(staying, 2)}. The rows stay until the new files there are read."
        )
    return notes


def note_gone(context: RunContext, known: Mapping[str, Drop], delivered: Collection[str]) -> list[str]:
    """Says once that a file has gone, and warns of new ones that look like its replacement."""
    source, gone, notes = context.source, gone_drops(context.source, known), []
    if just_gone := [drop for drop in gone if drop.stamp]:
        context.catalog.restamp(*(drop.model_copy(update={"stamp": ""}) for drop in just_gone))
        notes.append(
            f"{_have_gone(len(just_gone))}: {listed([drop.name for drop in just_gone])}. The rows stay, unless "
            "`shardline forget` withdraws them."
        )
    pairs = _replacements(source, gone, [known[name] for name in delivered if name in known])
    mirror = ", or set `mirror: true`" if isinstance(source, Files) else ""
    notes += [
        f"Warning: {new} may be a correction of {old}, which has gone. Both count. If it is, run "
        f"`shardline forget {context.spec.file} {old}`{mirror}."
        for new, old in list(pairs.items())[:_MOST_WARNINGS]
    ]
    if len(pairs) > _MOST_WARNINGS:
        notes.append(f"Warning: the same holds for {counted(len(pairs) - _MOST_WARNINGS, 'more file')}.")
    return notes


def _replacements(source: Source, gone: list[Drop], delivered: list[Drop]) -> dict[str, str]:
    """For each new file, a gone one that has rows of the same partitions, and may be its earlier version."""
    alike: dict[object, list[Drop]] = {}
    for drop in (drop for drop in gone if drop.rows):
        for likeness in _likenesses(source, drop, recent=bool(drop.stamp)):
            alike.setdefault(likeness, []).append(drop)
    pairs = {}
    for new in delivered:
        for old in (old for likeness in _likenesses(source, new, recent=True) for old in alike.get(likeness, ())):
            placed_alike = agree(path_values(old.name), path_values(new.name))
            if placed_alike and old.identity != new.identity and old.fragments.keys() & new.fragments.keys():
                pairs[new.name] = old.name
                break
    return pairs


def _likenesses(source: Source, drop: Drop, *, recent: bool) -> list[object]:
    """Its name's stem, the folder that an engine wrote it to, and, if it came or went just now, its partitions."""
    found: list[object] = [posixpath.basename(drop.name).partition(".")[0]]
    if source.is_part(drop.name):
        found.append((posixpath.dirname(drop.name),))
    return [*found, frozenset(drop.fragments)] if recent else found


def _have_gone(count: int) -> str:
    return f"{counted(count, 'file')} that had been read {'has' if count == 1 else 'have'} gone"
