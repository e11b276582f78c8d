"""Reads a suite's JSON. Great Expectations itself is not imported until there are rows to check."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardline.errors import UsageError
from shardline.formats.digest import digest
from shardline.spec import Spec


@dataclass(frozen=True)
class Suite:
    file: Path
    name: str
    expectations: list[dict[str, Any]]
    parameters: dict[str, Any] = field(default_factory=dict)
    """Those of its `suite_parameters` that an expectation uses."""

    @classmethod
    def described(cls, file: Path, keys: dict[str, Any]) -> "Suite":
        """The inverse of `describe`. `file` names it in errors."""
        return cls(file, keys["name"], keys["expectations"], keys.get("suite_parameters", {}))

    @property
    def fingerprint(self) -> str:
        """Covers only what decides a verdict, so that editing a note or description restages nothing."""
        rules = [[e["type"], e.get("kwargs", {}), e.get("severity", "critical")] for e in self.expectations]
        return digest(rules, self.parameters) if self.parameters else digest(rules)

    def describe(self) -> dict[str, Any]:
        """The suite as lineage keeps it."""
        described = {"name": self.name, "expectations": self.expectations}
        return described | ({"suite_parameters": self.parameters} if self.parameters else {})


def parameter_expression(argument: Any) -> str:
    """The expression of an argument such as `{"$PARAMETER": "limit * 2"}`. It is empty for any other argument."""
    return str(argument.get("$PARAMETER", "")) if isinstance(argument, dict) else ""


def load_suite(spec: Spec) -> Suite | None:
    if spec.expectations is None:
        return None
    file = spec.path_of(spec.expectations)
    try:
        raw = json.loads(file.read_bytes())
    except OSError as error:
        raise UsageError(
            f"{spec.file}: expectations: cannot read {file} ({error.strerror}). The path is relative to the spec."
        ) from None
    except ValueError as error:
        raise UsageError(f"{file}: not valid JSON ({error}). Correct it.") from None
    if not isinstance(raw, dict) or not isinstance(raw.get("expectations"), list):
        raise UsageError(f'{file}: a suite is a JSON object with a list under "expectations".')
    for index, entry in enumerate(raw["expectations"]):
        if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
            raise UsageError(f'{file}: expectations[{index}]: give it a "type" and "kwargs", as GX 1.x does.')
    parameters = raw.get("suite_parameters") or {}
    if not isinstance(parameters, dict):
        raise UsageError(f'{file}: "suite_parameters" is a JSON object from names to values, such as {{"limit": 5}}.')
    return Suite(file, str(raw.get("name", file.stem)), raw["expectations"], _used(parameters, raw["expectations"]))


def _used(parameters: dict[str, Any], entries: list[dict[str, Any]]) -> dict[str, Any]:
    arguments = [value for e in entries if isinstance(e.get("kwargs"), dict) for value in e["kwargs"].values()]
    names = {name for argument in arguments for name in re.findall(r"[\w$]+", parameter_expression(argument))}
    return {name: value for name, value in parameters.items() if name in names}
