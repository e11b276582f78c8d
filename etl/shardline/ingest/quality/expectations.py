"""Turns a suite's entries into Great Expectations' objects, strictly: its own loader drops unknown ones."""

import copy
import re
import textwrap
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import pandas as pd
from great_expectations.core.suite_parameters import build_suite_parameters
from great_expectations.exceptions import SuiteParameterError
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations
from great_expectations.expectations.row_conditions import PassThroughCondition

from shardline.errors import UsageError, suggest
from shardline.formats.values import TIMES
from shardline.spec import Spec
from shardline.spec.suite import Suite, parameter_expression

# Turns the text that a suite compares with a date or timestamp column into times. JSON has no way to write one.

_TEXT = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_TEXTS = rf"(?:{_TEXT}|[\[(](?:\s*{_TEXT}\s*,?)+\s*[\])])"
_COMPARES = r"\s*(?:[=!<>]=|[<>]|\b(?:not\s+)?in\b)\s*"
# A name in pandas' query language, with the text on either side of it. Any other text is matched to be passed over.
_COMPARISON = re.compile(
    rf"(?P<before>{_TEXT}{_COMPARES})?(?P<name>`(?:[^`]|``)+`|(?<![.\w])[^\W\d]\w*)"
    rf"(?P<after>{_COMPARES}{_TEXTS}|\.isin\({_TEXTS}|\.between\(\s*{_TEXT}\s*,\s*{_TEXT})?|{_TEXT}"
)


def _typed_kwargs(kwargs: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """An expectation's arguments, with its bounds and sets in the type of their columns."""

    def typed(value: Any, key: str = "column") -> Any:
        return _typed(value, kwargs.get(key, ""), spec)

    found = dict(kwargs)
    for key in ("min_value", "max_value"):
        if isinstance(bound := typed(kwargs.get(key)), datetime):
            found[key] = bound.isoformat()  # GX would cut a datetime to its date
    if isinstance(values := kwargs.get("value_set"), list):
        found["value_set"] = [typed(value) for value in values]
    if isinstance(pairs := kwargs.get("value_pairs_set"), list):
        found["value_pairs_set"] = [(typed(a, "column_A"), typed(b, "column_B")) for a, b in pairs]
    return found


def _typed_condition(query: str, spec: Spec) -> str:
    """A row condition in pandas' query language, in which times are compared with times.

    To pandas a time never equals a text, so `day == "2024-01-02"` would choose no row, and check nothing.
    """

    def rewrite(match: re.Match[str]) -> str:
        name = (match["name"] or "").removeprefix("`").removesuffix("`").replace("``", "`")
        kind = spec.columns[name].type if name in spec.columns else None
        if kind == "bool" and not re.match(rf"\.|{_COMPARES}", query[match.end("name") :]):
            return f"{match[0]}.astype('boolean')"  # alone, a column with a null is no mask
        if kind not in TIMES:
            return match[0]
        before, after = (
            re.sub(_TEXT, lambda text: f"@Timestamp('{_typed(text[0][1:-1], name, spec).isoformat()}')", side or "")
            for side in match.group("before", "after")
        )
        return before + match["name"] + after

    return _COMPARISON.sub(rewrite, query)


def _typed(value: Any, name: str, spec: Spec) -> Any:
    """A time without a zone is in the dataset's, as any other is. A date column holds midnights without a zone."""
    column = spec.columns.get(name)
    if column is None or column.type not in TIMES or not isinstance(value, str):
        return value
    try:
        moment = pd.Timestamp(value).to_pydatetime()
    except ValueError:
        raise ValueError(f"{value!r} is no {column.type}, which {name} is") from None
    if column.type == "date":
        return moment.astimezone(spec.zone).replace(tzinfo=None) if moment.tzinfo else moment
    return pd.Timestamp(moment if moment.tzinfo else moment.replace(tzinfo=spec.zone)).tz_convert("UTC")


# An expectation as a sentence that has its bounds, in Great Expectations' own words.

_LONGEST = 400


def _rule_in_words(configuration: ExpectationConfiguration) -> str:
    expectation = configuration.to_domain_obj()
    own, expectation.description = expectation.description, None  # it would take the place of the bounds
    expectation.render()
    rendered = expectation.rendered_content[0]
    if rendered.value.template and "$kwargs" not in rendered.value.template:
        template = re.sub(r"(?<=\d) (?=\$)", ", ", rendered.value.template)  # the members of a set or list
        values = rendered.value.params or {}
        sentence = re.sub(r"\$(\w+)", lambda name: _text(values.get(name[1], {}).get("value")), template)
    else:  # GX draws it as a table, or has no words for it
        sentence = ", ".join(f"{key} is {value}" for key, value in configuration.kwargs.items())
    sentences = (textwrap.shorten(text, _LONGEST, placeholder=" ...") for text in (sentence, own) if text)
    return " ".join(text if text.endswith(".") else f"{text}." for text in sentences)


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return f"{value:.15g}"
    wrapped = re.fullmatch(r"PassThrough\(['\"](.*)['\"]\)|<pre>(.*)</pre>", str(value), re.DOTALL)
    return wrapped[1] or wrapped[2] if wrapped else str(value)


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

    @cached_property
    def rule(self) -> str:
        return _rule_in_words(self.configuration)

    @property
    def is_about_type(self) -> bool:
        return bool(self.configuration.kwargs.keys() & {"type_", "type_list"})

    @property
    def reads_text(self) -> bool:
        """Whether it judges how its column's values are spelled."""
        return "regex" in self.configuration.type or "value_lengths" in self.configuration.type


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
        kwargs = _typed_kwargs(_with_parameters(dict(entry.get("kwargs", {})), suite), spec)
        kwargs.pop("result_format", None)
        given = {key: entry[key] for key in ("type", "severity", "description") if entry.get(key)}
        checked = ExpectationConfiguration(**given, kwargs=kwargs, meta={POSITION: position}).to_domain_obj()
        query = _query(getattr(checked, "row_condition", None))
        if (typed := _typed_condition(query, spec)) != query:
            checked.row_condition = PassThroughCondition(pass_through_filter=typed)
    except SuiteParameterError as error:
        cause = " ".join(str(error).split())
        raise UsageError(f'{place}: {cause}. Give each parameter a value under "suite_parameters".') from None
    except Exception as error:  # GX raises pydantic's errors, builtin ones and many of its own
        cause = " ".join(str(error).split())
        raise UsageError(f"{place}: {entry['type']}: {cause}. Correct its kwargs or severity.") from None
    subjects = [kwargs[key] for key in ("column", "column_A", "column_B") if key in kwargs]
    if not entry["type"].startswith("expect_table_"):
        subjects += kwargs.get("column_list", [])
    return Expectation(
        configuration=checked.configuration,
        label=entry["type"] + (f"({', '.join(subjects)})" if subjects else ""),
        severity=checked.severity.value,
        subjects=subjects,
        needs=[name for name in spec.columns if name in subjects or name in query.replace("``", "`")],
    )


def _with_parameters(kwargs: dict[str, Any], suite: Suite) -> dict[str, Any]:
    found, substituted = build_suite_parameters(copy.deepcopy(kwargs), suite.parameters)
    for key, value in substituted.items():
        # GX's now() is this machine's time, without its zone.
        if isinstance(value, str) and "now(" in parameter_expression(kwargs[key]):
            found[key] = datetime.fromisoformat(value).astimezone().isoformat()
    return found


def _query(condition: Any) -> str:
    """A row condition of any form, as GX hands it to pandas."""
    if isinstance(condition, PassThroughCondition):
        return condition.pass_through_filter
    return PandasExecutionEngine().condition_to_filter_clause(condition) if condition else ""
