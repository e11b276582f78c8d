"""What becomes of the files that were read before, and that the source no longer has."""

import posixpath
from collections.abc import Collection, Mapping

from shardline.dataset.ledger import restamp
from shardline.dataset.runs import RunContext
from shardline.formats.hive import agree, path_values
from shardline.ingest.extract.identity import LedgerWriter
from shardline.sources.base import Source
from shardline.sources.files import Files
from shardline.store.records import Drop
from shardline.wording import counted, listed

_MOST_WARNINGS = 3


def gone_drops(source: Source, known: Mapping[str, Drop]) -> list[Drop]:
    return [drop for drop in known.values() if drop.state == "active" and source.vanished(drop.name)]


def unready_mirror(
    source: Source, before: Mapping[str, Drop], delivered: Collection[str], refused: Collection[str]
) -> str | None:
    """Why a mirror must stay as the ledger had it `before`. Taken in part, a change would lose or repeat rows."""
    gone = [drop.name for drop in gone_drops(source, before)]
    replaced = [name for name in delivered if name in before and before[name].state == "active"]
    folders, jobs = set(map(posixpath.dirname, [*gone, *replaced])), set(map(source.job_of, delivered)) - {None}
    if gone and refused:
        until = f"{listed(sorted(refused), 2)} can be read"
    elif waiting := [
        name for name in source.waiting() if posixpath.dirname(name) in folders or source.job_of(name) in jobs
    ]:
        until = f"{listed(waiting, 2)} is ready"
    elif any(map(source.is_being_replaced, gone)):
        until = "the `marker` is back"
    else:
        return None
    cause = (
        f"{_have_gone(len(gone))}: {listed(gone, 2)}"
        if gone
        else f"{listed(list(delivered), 2)} may be part of a larger change"
    )
    return f"{cause}. All rows stay as they were until {until}."


def remove_gone(source: Source, ledger: LedgerWriter) -> list[str]:
    """For a mirror. Returns notes."""
    if not (gone := gone_drops(source, ledger.known)):
        return []
    for drop in gone:
        ledger.remove(drop)
    rows = counted(sum(drop.rows for drop in gone), "row")
    return [f"{_have_gone(len(gone))}, with {rows}: {listed([drop.name for drop in gone], 2)}."]


def note_gone(context: RunContext, known: Mapping[str, Drop], delivered: Collection[str]) -> list[str]:
    """Says once that a file has gone, and warns of new ones that look like its replacement."""
    source, gone, notes = context.source, gone_drops(context.source, known), []
    if just_gone := [drop for drop in gone if drop.stamp]:
        restamp(context, (drop.model_copy(update={"stamp": ""}) for drop in just_gone))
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
