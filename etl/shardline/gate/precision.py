"""The guard against numbers that a record's 32-bit floats cannot tell apart, such as times and ids."""

from collections.abc import Iterable, Iterator

from shardline.spec.dataset import Spec
from shardline.store.records import Finding, Staging
from shardline.wording import Control, Message, counted

_CURE = "Declare it `type: double` with a `transform` such as `zscore`, or as `int` or `timestamp` if it is one."


def collapsed_columns(spec: Spec, staging: Staging) -> Iterator[Finding]:
    for name, count in staging.collapsed.items():
        if spec.narrows(name):
            text = f"{name}: its values differ by too little for a 32-bit float, and come to {counted(count, 'value')}."
            remedy = Message(f"{_CURE} If the digits do not matter, ", Control("accept", staging.partition), ".")
            yield Finding(kind="precision", column=name, text=Message(text), remedy=remedy, severe=True)


def narrowed_since(spec: Spec, stagings: Iterable[Staging]) -> Finding | None:
    """Holds a release in which an edit has such a column written, after its partitions were admitted."""
    for staging in (staging for staging in stagings if staging.collapsed):
        accepted = {one.column for one in staging.findings if one.kind == "precision"}
        for found in (one for one in collapsed_columns(spec, staging) if one.column not in accepted):
            return Finding.of("precision", Message("Nothing was published. ", found.text), _CURE)
    return None
