"""Turns a suite's entries into Great Expectations' objects, strictly: its own loader drops unknown ones."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations

from shardline.errors import UsageError, suggest
from shardline.spec import Spec
from shardline.spec.suite import Suite

POSITION = "shardline_position"
_KEYS = ("type", "kwargs", "severity", "meta", "notes", "description", "id", "rendered_content")


@dataclass(frozen=True)
class Expectation:
    configuration: ExpectationConfiguration
    label: str
    severity: str
    subjects: list[str]
    """The columns that it is about."""
    needs: list[str]
    """The declared columns whose values it reads."""


def load_expectations(suite: Suite, spec: Spec) -> list[Expectation]:
    return [_load(entry, position, suite, spec) for position, entry in enumerate(suite.expectations)]


def _load(entry: dict[str, Any], position: int, suite: Suite, spec: Spec) -> Expectation:
    place = f"{suite.file}: expectations[{position}]"
    known = list_registered_expectation_implementations()
    if entry["type"] not in known:
        raise UsageError(f"{place}: unknown expectation {entry['type']!r}. {suggest(entry['type'], known)}")
    for key in entry:
        if key not in _KEYS:
            raise UsageError(f"{place}: unknown key {key!r}. {suggest(key, _KEYS)}")
    try:
        kwargs = _with_zoned_bounds(dict(entry.get("kwargs", {})), spec)
        kwargs.pop("result_format", None)
        given = {key: entry[key] for key in ("type", "severity", "description") if entry.get(key)}
        checked = ExpectationConfiguration(**given, kwargs=kwargs, meta={POSITION: position}).to_domain_obj()
    except Exception as error:  # GX raises pydantic's errors, builtin ones and many of its own
        cause = " ".join(str(error).split())
        raise UsageError(f"{place}: {entry['type']}: {cause}. Correct its kwargs or severity.") from None
    subjects = [kwargs[key] for key in ("column", "column_A", "column_B") if key in kwargs]
    if not entry["type"].startswith("expect_table_"):
        subjects += kwargs.get("column_list", [])
    condition = json.dumps(kwargs.get("row_condition") or "", ensure_ascii=False, default=str)
    return Expectation(
        configuration=checked.configuration,
        label=entry["type"] + (f"({', '.join(subjects)})" if subjects else ""),
        severity=checked.severity.value,
        subjects=subjects,
        needs=[name for name in spec.columns if name in subjects or name in condition],
    )


def _with_zoned_bounds(kwargs: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """Gives a time bound without a zone the dataset's zone, as any other time has."""
    column = spec.columns.get(kwargs.get("column", ""))
    for key in ("min_value", "max_value"):
        if column and column.type == "timestamp" and isinstance(kwargs.get(key), str):
            moment = datetime.fromisoformat(kwargs[key])
            kwargs[key] = (moment if moment.tzinfo else moment.replace(tzinfo=spec.zone)).isoformat()
    return kwargs
