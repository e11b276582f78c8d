"""The guards that tell a partition's files apart: on rows that double or vanish, and on one ruined file among many."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import product

from shardline.dataset.status import PartitionStatus
from shardline.formats.names import engine_part, file_of, natural_order
from shardline.formats.values import agree, path_values
from shardline.gate.history import PartitionHistory
from shardline.profiles.anomalies import FEWEST_PEERS
from shardline.profiles.severe import SevereComparison
from shardline.spec import Spec
from shardline.spec.source import FileSource
from shardline.store.records import Drop, Finding, Measurements, Repeat
from shardline.wording import Control, Message, counted

_FEWEST_REPEATED_ROWS = 3
_REPEATED_SHARE = 0.1
_DISTINCT_SHARE = 0.9
_TIMES_CHANCE = 4
_MOST_FINDINGS = 20
_PEER_FILES = 5
_MOST_COMPARED = 32  # files, of which a run may meet thousands. Each has to be read
_NUMBERS = re.compile(r"[-_./0-9]+")


def overwritten(status: PartitionStatus) -> Iterator[Finding]:
    """A new version of a file with rows of another time may correct a mistake, or be the next night's export."""
    present = {drop.name: drop.fragments[status.name].rows for drop in status.drops} if status.overwritten else {}
    for drop in () if status.stray else status.overwritten:
        file, rows = file_of(drop.name), drop.fragments[status.name].rows
        if status.name != min(drop.fragments) and present.get(file, 0) >= rows:
            continue  # an export of the last few days has these rows again
        text = f"{file} was overwritten with rows of another time. Its earlier version had {counted(rows, 'row')} here."
        remedy = "If each version adds rows, set `append: true` under `source`. If the loss is meant, "
        yield Finding.of("overwritten", text, remedy, Control("accept", status.name), ".", seen=rows).about(drop.name)


def replaced(spec: Spec, status: PartitionStatus, history: PartitionHistory) -> Iterator[Finding]:
    """A file that has gone keeps its rows, unless a later one seems to have taken its place."""
    if not isinstance(spec.source, FileSource) or spec.source.mirror is not None:
        return
    if not history.gone or not history.has_new_rows():
        return
    passed = set(history.baseline.copies if history.baseline else ())
    come = [one for one in status.drops if one.stamp and one.fragments[status.name].rows and one.sha256 not in passed]
    for (age, old), new in product(enumerate(history.gone), come):
        if old.is_copy_of(new):
            continue
        if engine_part(old.name) and engine_part(new.name):
            if posixpath.dirname(old.name) != posixpath.dirname(new.name):
                continue
            remedy = Message(
                "If new files replace those that go, set `mirror: true` under `source`. If they add to them, set "
                "`mirror: false`."
            )
        elif _may_correct(spec, history, old, new, by_times=age < _MOST_COMPARED):
            remedy = Message(
                f"If it is a correction, run `shardline forget {spec.file.name} {old.name}`. If not, ",
                *(Control("accept", status.name), ", or set `mirror: false` under `source` for good."),
            )
        else:
            continue
        text = f"{old.name} has gone and {new.name} has come, so the rows of both would count."
        yield Finding.of("replaced", text, remedy).about(old.name, new.name)
        return


def _may_correct(spec: Spec, history: PartitionHistory, old: Drop, new: Drop, *, by_times: bool = False) -> bool:
    """Whether a file may be another's correction, even if every row has changed. Its name or its times tell."""
    if not agree(path_values(old.name), path_values(new.name)):
        return False
    if spec.key and natural_order(new.name) > natural_order(old.name):
        return False
    if spec.partition is None:  # names that differ in their numbers alone are a series, as those with a date are
        return _are_named_alike(old, new) and _NUMBERS.sub("", old.name) != _NUMBERS.sub("", new.name)
    if _are_named_alike(old, new):
        return bool(history.rows.share_time(old, new))
    return by_times and history.rows.have_same_times(old, new)


def _are_named_alike(one: Drop, other: Drop) -> bool:
    """As `01.csv` is like `01_v2.csv`, `01 - Copy.csv` and `fixed/01.csv`."""
    shorter, longer = sorted((posixpath.basename(drop.name).partition(".")[0] for drop in (one, other)), key=len)
    return longer.startswith(shorter) and not longer[len(shorter) :][:1].isalnum()


def _twins(spec: Spec, status: PartitionStatus, history: PartitionHistory) -> Iterator[tuple[Drop, Drop]]:
    """Each new file that has the records of one with a like name, as a correction beside its original does."""
    if spec.key or not isinstance(spec.source, FileSource):
        return
    passed, by_rows = set(history.baseline.copies if history.baseline else ()), dict[int, list[Drop]]()
    for drop in (drop for drop in status.drops if not engine_part(drop.name)):
        by_rows.setdefault(drop.rows, []).append(drop)
    new = [drop for drop in status.drops if drop.sha256 not in passed][-_MOST_COMPARED:]
    for drop in new:
        alike = [one for one in by_rows.get(drop.rows, ()) if one is not drop and _are_named_alike(one, drop)]
        for other in (one for one in alike[-_PEER_FILES:] if agree(path_values(one.name), path_values(drop.name))):
            is_series = spec.partition is None and _NUMBERS.sub("", drop.name) == _NUMBERS.sub("", other.name)
            if not is_series and history.rows.have_same_records(drop, other):
                first, second = sorted((drop, other), key=lambda one: (one.read_at, one.name))
                yield first, second


def repeats(spec: Spec, status: PartitionStatus, measured: Measurements, history: PartitionHistory) -> list[Finding]:
    """One finding for each pair of files whose rows would count twice."""
    found: dict[tuple[str, ...], Finding] = {}
    accept = Message("If both are right, ", Control("accept", status.name), ".")
    for copy, new in history.outdated_copies() if status.drops[1:] and history.baseline else ():
        if history.rows.share_time(copy, new) if spec.partition else _may_correct(spec, history, copy, new):
            text = f"{copy.name} has the rows that {new.name} had before it changed, and both would count."
            remedy = f"If it is a backup, run `shardline forget {spec.file.name} {copy.name}`. "
            found[tuple(sorted((copy.name, new.name)))] = Finding.of("repeats", text, remedy, accept)
    for repeat in () if spec.key else filter(_is_telling, measured.repeats):
        text = f"{counted(repeat.shared, 'row')} of {repeat.drops[0]} are in {repeat.drops[1]} too, and count twice."
        remedy = f"Set `key`, or withdraw the outdated one with `shardline forget {spec.file.name} FILE`. "
        finding = Finding.of("repeats", text, remedy, accept, seen=repeat.shared, usual=0)
        found.setdefault(tuple(sorted(repeat.drops)), finding)
    for old, new in _twins(spec, status, history) if status.drops[1:] else ():
        text = f"{new.name} has the records of {old.name} with other values, and both would count."
        remedy = f"If it corrects that one, run `shardline forget {spec.file.name} {old.name}`. "
        found.setdefault(tuple(sorted((old.name, new.name))), Finding.of("repeats", text, remedy, accept))
    return [finding.about(pair, severe=True) for pair, finding in list(found.items())[:_MOST_FINDINGS]]


def _is_telling(repeat: Repeat) -> bool:
    """Rows of a few coarse columns repeat by chance, and then do so within each drop too."""
    (own, others), repeating = repeat.rows, sum(repeat.rows) - sum(repeat.distinct)
    parts = [engine_part(name) for name in repeat.drops]
    if (parts[0] and parts[1] and parts[0][1] == parts[1][1]) and parts[0][0] != parts[1][0]:
        return False  # the parts of one job are one table
    by_chance = repeating * own * others / max((own**2 + others**2) / 2, 1)
    least = max(_FEWEST_REPEATED_ROWS - 1, _REPEATED_SHARE * own, _TIMES_CHANCE * by_chance)
    return repeat.distinct[0] >= _DISTINCT_SHARE * own and repeat.shared > least


def ruined_files(spec: Spec, status: PartitionStatus, history: PartitionHistory) -> Iterator[Finding]:
    """In a partition of many nights, one night's file is a small part. So each new one is judged by those before it."""
    if not isinstance(spec.source, FileSource) or spec.images or not status.drops[1:]:
        return
    if spec.partition and spec.partition.grain in ("hour", "day"):
        return
    # An engine may sort its rows into parts, so that one part is unlike another.
    passed = [drop for drop in history.passed_files() if drop.rows and not engine_part(drop.name)]
    if len(passed) < FEWEST_PEERS:
        return
    known, order = {drop.sha256 for drop in passed}, [natural_order(drop.name) for drop in passed]
    new = [drop for drop in status.drops if drop.sha256 not in known and not engine_part(drop.name)]
    for drop in new[-_MOST_COMPARED:]:
        at = max(bisect_left(order, natural_order(drop.name)), _PEER_FILES)
        peers = [history.file_sketches(peer) for peer in passed[at - _PEER_FILES : at]]
        for name, own in history.file_sketches(drop).items():
            usual, column = [peer[name] for peer in peers if name in peer], spec.columns[name]
            if found := SevereComparison(name, column, own, usual, neighbours=usual[-1:]).of_file():
                text = Message(f"in {drop.name}, ", found.text)
                yield found.about(drop.name, found.subject, severe=True).model_copy(update={"text": text})
