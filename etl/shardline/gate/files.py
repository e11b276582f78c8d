"""The guards against rows that double or vanish because of what was done to the source's files."""

import posixpath
import re
from collections.abc import Iterator
from itertools import product

from shardline.dataset.status import PartitionStatus
from shardline.dataset.times import share_time
from shardline.formats.names import engine_part, file_of, natural_order
from shardline.formats.values import agree, path_values
from shardline.gate.history import PartitionHistory
from shardline.spec import Spec
from shardline.spec.source import FileSource
from shardline.store.records import Drop, Finding, Measurements, Repeat
from shardline.wording import Control, Message, counted

_FEWEST_REPEATED_ROWS = 3
_REPEATED_SHARE = 0.1
_DISTINCT_SHARE = 0.9
_TIMES_CHANCE = 4
_MOST_FINDINGS = 20
_MOST_COMPARED = 32  # an inbox may have lost thousands of files, and their times have to be read
_NUMBERS = re.compile(r"[-_./0-9]+")


def overwritten(status: PartitionStatus) -> Iterator[Finding]:
    """A new version of a file with rows of another time may correct a mistake, or be the next night's export."""
    for drop in () if status.stray else status.overwritten:
        rows = drop.fragments[status.name].rows
        text = (
            f"{file_of(drop.name)} was overwritten with rows of another time, so {counted(rows, 'row')} of its earlier "
            "version would go."
        )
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
    shorter, longer = sorted((posixpath.basename(drop.name).partition(".")[0] for drop in (old, new)), key=len)
    named_alike = bool(re.fullmatch(rf"{re.escape(shorter)}([\W_].*)?", longer))
    if spec.partition is None:  # names that differ in their numbers alone are a series, as those with a date are
        return named_alike and _NUMBERS.sub("", old.name) != _NUMBERS.sub("", new.name)
    if named_alike:
        return _overlap(history, old, new)
    times = history.times(old) if by_times and old.rows == new.rows else None
    return times is not None and times[0] < times[1] and times == history.times(new)


def repeats(spec: Spec, status: PartitionStatus, measured: Measurements, history: PartitionHistory) -> list[Finding]:
    """One finding for each pair of files whose rows would count twice."""
    found: dict[tuple[str, ...], Finding] = {}
    accept = Message("If both are right, ", Control("accept", status.name), ".")
    for copy, new in history.outdated_copies() if status.drops[1:] and history.baseline else ():
        if _overlap(history, copy, new) if spec.partition else _may_correct(spec, history, copy, new):
            text = f"{copy.name} has the rows that {new.name} had before it changed, and both would count."
            remedy = f"If it is a backup, run `shardline forget {spec.file.name} {copy.name}`. "
            found[tuple(sorted((copy.name, new.name)))] = Finding.of("repeats", text, remedy, accept)
    for repeat in () if spec.key else filter(_is_telling, measured.repeats):
        text = f"{counted(repeat.shared, 'row')} of {repeat.drops[0]} are in {repeat.drops[1]} too, and count twice."
        remedy = f"Set `key`, or withdraw the outdated one with `shardline forget {spec.file.name} FILE`. "
        finding = Finding.of("repeats", text, remedy, accept, seen=repeat.shared, usual=0)
        found.setdefault(tuple(sorted(repeat.drops)), finding)
    return [finding.about(pair, severe=True) for pair, finding in list(found.items())[:_MOST_FINDINGS]]


def _overlap(history: PartitionHistory, one: Drop, other: Drop) -> bool:
    first, second = history.times(one), history.times(other)
    return bool(first and second and share_time(first, second))


def _is_telling(repeat: Repeat) -> bool:
    """Rows of a few coarse columns repeat by chance, and then do so within each drop too."""
    (own, others), repeating = repeat.rows, sum(repeat.rows) - sum(repeat.distinct)
    parts = [engine_part(name) for name in repeat.drops]
    if (parts[0] and parts[1] and parts[0][1] == parts[1][1]) and parts[0][0] != parts[1][0]:
        return False  # the parts of one job are one table
    by_chance = repeating * own * others / max((own**2 + others**2) / 2, 1)
    least = max(_FEWEST_REPEATED_ROWS - 1, _REPEATED_SHARE * own, _TIMES_CHANCE * by_chance)
    return repeat.distinct[0] >= _DISTINCT_SHARE * own and repeat.shared > least
