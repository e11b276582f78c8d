"""What all commands return, and how it becomes the JSON of `--json` and `shardline.run`.

A result's field names are its JSON keys, so they are public: add to them, and never rename one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from shardline.wording import Message

_OPTIONAL, _HIDDEN = "optional", "hidden"


def optional() -> Any:
    """Declares a field whose key is left out of the JSON while its value is None."""
    return field(default=None, metadata={_OPTIONAL: True})


def hidden() -> Any:
    """Declares a field that pages and logs show, and that is no key of the JSON."""
    return field(metadata={_HIDDEN: True})


class Result:
    """The base of each command's result, which is a frozen dataclass."""

    @property
    def problems(self) -> list[str]:
        """Describes the data that was refused or found damaged, although the command ran to its end."""
        return []

    def as_json(self) -> dict[str, Any]:
        return _json_object(self)


AnomalyKind = Literal["rows", "repeats", "nulls", "labels", "values", "tokens"]


@dataclass(frozen=True)
class Anomaly:
    """One way in which a partition is unlike the usual ones, or its own earlier rows, as results report it."""

    partition: str
    column: str | None
    kind: AnomalyKind
    text: str = hidden()
    """A sentence that names the column, with this figure and the usual one."""
    message: str = field(init=False)
    accepted: bool = False
    severe: bool = False
    """Whether no ordinary day has it, so that it blocks by default."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", f"{self.partition}: {self.text}")

    @property
    def summary(self) -> str:
        return self.message + (" It was accepted." if self.accepted else "")


def gravest_first(anomalies: Iterable[Anomaly]) -> list[Anomaly]:
    """The order for a list that may be cut short: the severe, those of labels, the others, and the newest first."""
    return sorted(anomalies, key=lambda one: (one.severe, one.kind == "labels", one.partition), reverse=True)


@dataclass(frozen=True)
class Findings:
    """What a step noticed about the data."""

    notes: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """Why each drop that could not be read was refused."""
    blocked: dict[str, str] = field(default_factory=dict)
    """Why each partition is blocked."""
    anomalies: list[Anomaly] = field(default_factory=list)
    held: str | None = None
    """Why the release that is due is not published."""
    in_vain: str | None = None
    """Why a refit that was asked for made no release. It is among the notes too."""
    waiting: list[str] = field(default_factory=list)
    """The partitions that are left out until their labels can be known."""

    def followed_by(self, later: "Findings") -> "Findings":
        """Joins the findings of two steps. The later step knows best what is still blocked."""
        return Findings(
            notes=list(dict.fromkeys(self.notes + later.notes)),
            refused=self.refused | later.refused,
            blocked=later.blocked,
            anomalies=list(dict.fromkeys(self.anomalies + later.anomalies)),
            held=later.held,
            in_vain=later.in_vain,
            waiting=later.waiting,
        )


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    """The base of the results of commands that take a spec."""

    dataset: str
    findings: Findings

    @property
    def problems(self) -> list[str]:
        held = [self.findings.held] if self.findings.held else []
        refused = [f"{name} was refused: {reason}" for name, reason in self.findings.refused.items()]
        return [*held, *refused, *(Message(f"{name} is blocked: ", why) for name, why in self.findings.blocked.items())]

    def as_json(self) -> dict[str, Any]:
        document = super().as_json()
        del document["findings"]
        return document | {
            "refused": list(self.findings.refused),
            "problems": _json_value(self.problems),
            "notes": _json_value(self.findings.notes),
            "anomalies": _json_value(self.findings.anomalies),
        }


def _json_object(instance: Any) -> dict[str, Any]:
    """A trailing underscore, as in `from_`, is no part of a key."""
    document = {}
    for declared in fields(instance):
        value = getattr(instance, declared.name)
        if _HIDDEN not in declared.metadata and (value is not None or _OPTIONAL not in declared.metadata):
            document[declared.name.removesuffix("_")] = _json_value(value)
    return document


def _json_value(value: Any) -> Any:
    if is_dataclass(value):
        return _json_object(value)
    if hasattr(value, "model_dump"):  # a stored record
        return value.model_dump(exclude={"error_parts"})
    if isinstance(value, dict):
        return {key: _json_value(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(member) for member in value]
    return str(value) if isinstance(value, Message) else value
