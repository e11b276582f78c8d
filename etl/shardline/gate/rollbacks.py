"""What a rollback holds back: each partition that it undid and, across an edit of the spec, every release."""

from collections.abc import Iterable, Iterator

from shardline.dataset.dataset import Dataset
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus
from shardline.formats.digest import digest
from shardline.gate.approvals import Approvals
from shardline.spec import ALL, Spec
from shardline.spec.base import BUILD, CONVERT, FIT, PARSE
from shardline.store.records import Drop, Finding, SpecDocument, Staging
from shardline.wording import Control, Message


def rolled_back(partition: str, version: int, by: str, drops: Iterable[Drop], *, for_lookups: bool) -> Finding:
    """`drops` are those whose rows are undone. With `for_lookups`, it was a lookup that changed them."""
    remedy = Message("Correct the source, or ", Control("accept", partition), " if its present rows are right.")
    numbers = {"release": version, "drops": _content(drops), "lookups": for_lookups}
    finding = Finding.of("rollback", f"{by} rolled it back to release {version}.", remedy, **numbers)
    return finding.model_copy(update={"partition": partition})


def still_rolled_back(status: PartitionStatus, staging: Staging) -> Iterator[Finding]:
    """The last attempt's rollback, unless the partition's source rows have changed since."""
    if status.state is None:
        return
    attempt = status.state.attempt
    for finding in (one for one in attempt.findings if one.kind == "rollback" and one.blocks):
        is_edit = attempt.settings != staging.settings
        is_corrected = finding.numbers["lookups"] and status.changed_lookups and not is_edit
        has_same_drops = finding.numbers["drops"] == _content(status.drops)
        if (has_same_drops and not is_corrected) or attempt.fingerprint == staging.fingerprint != "":
            yield finding.model_copy(update={"numbers": finding.numbers | {"drops": _content(status.drops)}})


def _content(drops: Iterable[Drop]) -> int:
    return int(digest(sorted(drop.sha256 for drop in drops))[:12], 16)


# The hold on releases, after a rollback across an edit of the spec.


def shaping(document: SpecDocument, preprocess: str | None) -> str:
    """A hash of all in a spec that shapes a release. `preprocess` is its recipe's."""
    keys = {key: document.spec.get(key) for key in (*Spec.keys_of(PARSE | BUILD | FIT | CONVERT), "window")}
    reading = {"source": ("settle", "marker", "mirror", "append"), "partition": ("start", "end", "lookback")}
    for section, ignored in reading.items():
        keys[section] = {key: value for key, value in (keys[section] or {}).items() if key not in ignored}
    return digest(sorted(keys.items()), document.suite, preprocess)


def hold_releases(dataset: Dataset, undone: str | None, version: int = 0, by: str = "") -> None:
    """`undone` is the `shaping` of the spec under which nothing is to be published. None ends the hold."""
    dataset.update_state("rollback", {"hold": {"spec": undone, "release": version, "by": by} if undone else None})


def rollback_hold(context: RunContext, preprocess: str | None) -> Finding | None:
    hold = context.catalog.state.of("rollback").get("hold")
    if not hold or hold["spec"] != shaping(context.writer.document, preprocess):
        return None
    text = f"Nothing was published: {hold['by']} rolled back to release {hold['release']}, which had another spec."
    return Finding.of("rollback", text, "Undo or correct the edit. If it is right, ", Control("accept", ALL), ".")


def lifts_hold(approvals: Approvals, status: DatasetStatus) -> bool:
    """Whether an acceptance is meant for the rollback, and not for something else that blocks its partition."""
    named = (one.state.attempt for one in status.partitions if one.state and one.name in approvals.accept)
    return ALL in approvals.accept or any(not one.reason or one.is_blocked_by("rollback") for one in named)
