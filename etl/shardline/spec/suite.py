"""Reads a suite's JSON. Great Expectations itself is not imported until there are rows to check."""

import json
from dataclasses import dataclass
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

    @property
    def fingerprint(self) -> str:
        """Covers only what decides a verdict, so that editing a note or description restages nothing."""
        return digest([[e["type"], e.get("kwargs", {}), e.get("severity", "critical")] for e in self.expectations])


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
    return Suite(file, str(raw.get("name", file.stem)), raw["expectations"])
