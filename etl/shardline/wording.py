"""How messages spell counts, lists, and the flags and commands that they name."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, Self, TypeVar

T = TypeVar("T")

ControlName = Literal[
    "accept", "accepted", "allow_shrink", "beam_option", "catalog", "catalog_or_variable", "end", "ingest",
    "ingest_or_run", "publish_allowing_shrink", "quarantine", "rebuild", "refit",
    "reset_vocabulary", "root", "root_value", "run", "runner", "start", "verbose",
]  # fmt: skip
Words = Mapping[ControlName, str]
"""One interface's words for each control, with {} for its argument."""

COMMAND_LINE: Words = {
    "accept": "run with --accept {}",
    "accepted": "--accept",
    "allow_shrink": "--allow-shrink",
    "beam_option": "--beam-option {}=...",
    "catalog": "--catalog",
    "catalog_or_variable": "--catalog (or SHARDLINE_CATALOG)",
    "end": "--end",
    "ingest": "run `shardline ingest {}` first",
    "ingest_or_run": "run `shardline ingest {}` first, or `shardline run`",
    "publish_allowing_shrink": "run with --allow-shrink",
    "quarantine": "see `shardline quarantine`",
    "rebuild": "`run --start D --end D`",
    "refit": "run once with --refit",
    "reset_vocabulary": "run with --reset-vocabulary",
    "root": "--root",
    "root_value": "--root {}",
    "run": "run `shardline run`",
    "runner": "--runner, or `runner.name`",
    "start": "--start",
    "verbose": "--verbose",
}


class Control(NamedTuple):
    """Something that a user sets or starts: a flag on the command line, and a form's field or a DAG in Airflow."""

    name: ControlName
    argument: str = ""


class Message(str):
    """A text that keeps its controls as data, so that each interface can word them. Its value is the command line's."""

    parts: tuple[str | Control, ...]

    def __new__(cls, *parts: str | Control) -> Self:
        flat = tuple(one for part in parts for one in (part.parts if isinstance(part, Message) else [part]))
        message = super().__new__(cls, _joined(flat, COMMAND_LINE))
        message.parts = flat
        return message

    @classmethod
    def joined(cls, separator: str, texts: Iterable[str]) -> Self:
        return cls(*[part for text in texts for part in (separator, text)][1:])

    @classmethod
    def loads(cls, stored: str | Iterable[Any]) -> Self:
        return (
            cls(stored) if isinstance(stored, str) else cls(*(p if isinstance(p, str) else Control(*p) for p in stored))
        )

    def dumps(self) -> str | list[Any]:
        """As JSON, which is the text alone unless it has a control."""
        parts = [list(part) if isinstance(part, Control) else part for part in self.parts]
        return parts if any(isinstance(part, list) for part in parts) else str(self)


def worded(text: str, words: Words) -> str:
    return _joined(text.parts, words) if isinstance(text, Message) else text


def _joined(parts: Iterable[str | Control], words: Words) -> str:
    text = ""
    for part in parts:
        if isinstance(part, Control):
            phrase = words[part.name].replace("{}", part.argument)
            part = phrase[0].upper() + phrase[1:] if text.endswith(". ") else phrase
        text += part
    return text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def figure(value: float) -> str:
    """Four significant digits, but a large number in full."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def spans(numbers: list[int]) -> str:
    """Ascending numbers as `1-3, 7`."""
    runs = stretches(numbers, lambda earlier, later: later == earlier + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def ranges(names: Iterable[str], follows: Callable[[str, str], bool], most: int = 4) -> str:
    """Ascending partitions as `2013-01-01 to 2013-01-05, 2013-01-09`."""
    runs = stretches(names, follows)
    shown = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs[:most])
    return shown + (f" and {sum(map(len, runs[most:])):,} more" if runs[most:] else "")


def stretches(values: Iterable[T], follows: Callable[[T, T], bool]) -> list[list[T]]:
    """Groups the values that follow each other without a gap."""
    runs: list[list[T]] = []
    for value in values:
        if runs and follows(runs[-1][-1], value):
            runs[-1].append(value)
        else:
            runs.append([value])
    return runs


def install_extra(extra: str) -> str:
    """Shardline is not on PyPI, so its name would fetch nothing, or a stranger's package."""
    return f"In a checkout of Shardline, run: pip install '.[{extra}]'"
