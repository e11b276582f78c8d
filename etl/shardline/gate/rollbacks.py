"""What a rollback holds back: each partition that it undid and, across an edit of the spec, every release."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from shardline.dataset.dataset import Dataset
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus
from shardline.formats.digest import digest
from shardline.gate.approvals import Approvals
from shardline.spec import ALL, Spec
from shardline.spec.base import BUILD, CONVERT, FIT, PARSE
from shardline.store.records import Drop, Finding, SpecDocument, Staging
from shardline.wording import Control, Message, listed

if TYPE_CHECKING:
    from shardline.gate.history import PartitionHistory


def rolled_back(partition: str, version: int, by: str, drops: list[Drop], *, for_lookups: bool) -> Finding:
    """`drops` brought the rows that it undoes. With `for_lookups`, it was a lookup that changed them."""
    finding = Finding.of(
        "rollback", f"it was rolled back to release {version} by {by}.", release=version, lookups=for_lookups
    )
    return _held_by(finding, partition, drops)


def _held_by(finding: Finding, partition: str, drops: list[Drop]) -> Finding:
    files = [drop.name for drop in drops if drop.query is None]
    what = f"or `forget` {listed(files, 2)}" if files else "the source"
    remedy = Message(
        f"Correct {'the lookup' if finding.numbers['lookups'] else what}. If its present rows are right, ",
        *(Control("accept", partition), "."),
    )
    return finding.model_copy(update={"partition": partition, "remedy": remedy, "drops": [one.sha256 for one in drops]})


def still_rolled_back(status: PartitionStatus, staging: Staging, history: "PartitionHistory") -> Iterator[Finding]:
    """A rollback holds until the rows that it undid have changed. Another file beside theirs corrects nothing."""
    if (finding := history.rollback) is None or (status.good and status.good.fingerprint == staging.fingerprint):
        return
    attempt, present = status.state.attempt if status.state else staging, {drop.sha256: drop for drop in status.drops}
    is_corrected = finding.numbers["lookups"] and status.changed_lookups and attempt.settings == staging.settings
    if set(finding.drops).issubset(present) and not is_corrected:
        yield _held_by(finding, status.name, [present[one] for one in finding.drops])
    elif (attempt is not staging and attempt.fingerprint == staging.fingerprint) or _has_late_rows(status, history):
        yield _held_by(finding, status.name, status.drops)


def _has_late_rows(status: PartitionStatus, history: "PartitionHistory") -> bool:
    """A warehouse is read again unasked, so a few more rows do not say that anyone has seen to the others."""
    earlier = history.attempted() if len(status.drops) == 1 and status.drops[0].query else []
    return any(
        old.id != status.drops[0].id and history.rows.has_only_gained_a_few(old, status.drops[0]) for old in earlier
    )


# The hold on releases, after a rollback across an edit of the spec.

Edits = dict[str, str | None]
"""The entries of a `shaping` that an edit changed. None stands for one that it removed."""


def shaping(document: SpecDocument, preprocess: str | None) -> dict[str, str]:
    """A hash of each key, column and lookup of a spec that shapes a release. `preprocess` is its recipe's."""
    keys = {key: document.spec.get(key) for key in (*Spec.keys_of(PARSE | BUILD | FIT | CONVERT), "window")}
    reading = {"source": ("settle", "marker", "mirror", "append"), "partition": ("start", "end", "lookback")}
    for section, ignored in reading.items():
        keys[section] = {key: value for key, value in (keys[section] or {}).items() if key not in ignored}
    for section in ("columns", "lookups"):
        keys |= {f"{section}.{name}": value for name, value in (keys.pop(section) or {}).items()}
    keys |= {"expectations": document.suite, "preprocess": preprocess}
    return {key: digest(value) for key, value in keys.items()}


def edits_between(earlier: Mapping[str, str], later: Mapping[str, str]) -> Edits:
    return {key: later.get(key) for key in sorted({*earlier, *later}) if earlier.get(key) != later.get(key)}


def hold_releases(dataset: Dataset, undone: Edits, version: int = 0, by: str = "") -> None:
    """Nothing is published while the spec has all the `undone` edits. Without any, the hold ends."""
    dataset.update_state("rollback", {"hold": {"edits": undone, "release": version, "by": by} if undone else None})


def rollback_hold(context: RunContext, preprocess: str | None) -> Finding | None:
    if not (hold := context.catalog.state.of("rollback").get("hold")):
        return None
    present = shaping(context.writer.document, preprocess)
    if any(present.get(key) != value for key, value in hold["edits"].items()):
        return None
    text = (
        f"Nothing was published: the dataset was rolled back to release {hold['release']} by {hold['by']}, from before "
        f"the edit of {listed(list(hold['edits']))}."
    )
    return Finding.of("rollback", text, "Undo or correct the edit. If it is right, ", Control("accept", ALL), ".")


def lifts_hold(approvals: Approvals, status: DatasetStatus) -> bool:
    """Whether an acceptance is meant for the rollback, and not for something else that blocks its partition."""
    named = (one.state.attempt for one in status.partitions if one.state and one.name in approvals.accept)
    return ALL in approvals.accept or any(not one.reason or one.rollback for one in named)
