"""Runs a suite on one partition. Verdicts come from pandas; the values that are staged never do."""

import copy
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import great_expectations as gx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from great_expectations.core.batch import Batch
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.validator.validator import Validator

from shardline.columns.arrays import Mask
from shardline.ingest.quality.expectations import POSITION, Expectation, load_expectations
from shardline.ingest.quality.quarantine import Failure
from shardline.runtime import freeing_at_once
from shardline.spec import Spec
from shardline.spec.suite import Suite
from shardline.store.records import Check

# A column as pandas holds it for Great Expectations.


def _as_series(column: pa.ChunkedArray, *, spelled: bool) -> pd.Series:
    """`spelled` says that an expectation reads the values as text."""
    if pa.types.is_integer(column.type) and column.null_count and (spelled or _is_beyond_floats(column)):
        # pandas would make them floats, which spell 7 as 7.0. Its own Int64 has a null that GX cannot compare.
        return column.to_pandas(integer_object_nulls=True).where(lambda values: values.notna(), np.nan)
    return column.to_pandas(date_as_object=False)


def _in_each_dtype(column: pa.ChunkedArray) -> Iterator[pd.Series]:
    """A value of the column in each dtype that pandas has for its type.

    Which one a suite names depends on the frame that it was written for: one null turns int64 into float64 there.
    """
    present = column.drop_null()[:1]
    yield present.to_pandas()
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        yield present.to_pandas().convert_dtypes()
        if column.null_count:
            yield column.to_pandas()
    elif pa.types.is_temporal(column.type):
        yield pd.Series([], dtype="datetime64[ns]")
    elif not pa.types.is_floating(column.type):
        yield pd.Series(present.to_pylist(), dtype=object)


def _is_beyond_floats(column: pa.ChunkedArray) -> bool:
    return (pc.max(pc.abs(column)).as_py() or 0) > 2**53


Load = Callable[[Sequence[str]], pa.Table]

# Above this, each expectation gets its own columns alone. Chunks of rows would give wrong verdicts.
_TOGETHER_CELLS = 5_000_000
_ONE_AT_A_TIME = threading.Lock()  # GX keeps its project in a global, and a runner may give a process several threads


@dataclass
class SuiteResult:
    checks: list[Check] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    """The rows that fail a critical expectation, whether it passes by `mostly` or blocks the partition."""
    results: list[dict[str, Any]] = field(default_factory=list)
    """Each expectation's result, in Great Expectations' own JSON."""


class SuiteValidator:
    def __init__(self, suite: Suite, spec: Spec) -> None:
        self._spec = spec
        self._expectations = load_expectations(suite, spec)
        self._spelled = {name for one in self._expectations if one.reads_text for name in one.subjects}
        with _ONE_AT_A_TIME:
            self._context = gx.get_context(mode="ephemeral")
        self._context.variables.progress_bars = ProgressBarsConfig(globally=False)

    def check(self, rows: int, load: Load) -> SuiteResult:
        """Judges a partition of `rows` rows. `load` gives whole columns of it."""
        verdict = SuiteResult()
        together = rows * len(_needs(self._expectations)) <= _TOGETHER_CELLS
        for group in [self._expectations] if together else [[one] for one in self._expectations]:
            with _ONE_AT_A_TIME, nullcontext() if together else freeing_at_once():
                self._check_group(verdict, group, self._frame(rows, _needs(group), load), load)
            if not together:
                gc.collect()  # GX keeps each frame in a cycle of references
        # A row keeps its first reason. So that the rules that block have rows to show, they go first, by rarity.
        blocking = {check.reason for check in verdict.checks if check.blocks}
        verdict.failures.sort(key=lambda failure: failure.rows.sum() if failure.reason in blocking else np.inf)
        return verdict

    def _check_group(self, verdict: SuiteResult, group: list[Expectation], frame: pd.DataFrame, load: Load) -> None:
        for expectation, result in zip(group, self._validate(frame, group, "BASIC"), strict=True):
            if expectation.is_about_type and not result.success:
                result = self._in_another_dtype(expectation, load) or result
            raised = _raised(result)
            unexpected = result.result.get("unexpected_count") or 0
            detail = self._explain(expectation, raised) if raised else _detail(result.result)
            verdict.results.append(result.to_json_dict())
            check = Check(
                expectation=expectation.label,
                severity=expectation.severity,
                success=bool(result.success),
                unexpected=unexpected,
                detail=detail,
                rule=expectation.rule if unexpected or not result.success else "",
                raised=bool(raised),
            )
            verdict.checks.append(check)
            if expectation.severity == "critical" and unexpected and expectation.subjects and not raised:
                failing = self._failing(frame, expectation)
                verdict.failures.append(Failure(check.reason, failing, expectation.subjects[0]))

    def _failing(self, frame: pd.DataFrame, expectation: Expectation) -> Mask:
        """Validates again, since only a complete result lists every failing row."""
        [complete] = self._validate(frame, [expectation], "COMPLETE")
        failed = np.zeros(len(frame), bool)
        failed[complete.result.get("unexpected_index_list") or []] = True
        return failed

    def _in_another_dtype(self, expectation: Expectation, load: Load) -> Any:
        """A type expectation's result in a dtype of its column that passes, if there is one."""
        name = expectation.subjects[0]
        if name not in self._spec.columns:
            return None
        whole = replace(expectation, configuration=copy.deepcopy(expectation.configuration))
        whole.configuration.kwargs.pop("row_condition", None)  # a column has one type in all its rows
        frames = (pd.DataFrame({name: series}) for series in _in_each_dtype(load([name])[name]))
        results = (self._validate(frame, [whole], "BASIC")[0] for frame in frames)
        return next((result for result in results if result.success), None)

    def _validate(self, frame: pd.DataFrame, group: list[Expectation], detail: str) -> list[Any]:
        validator = Validator(PandasExecutionEngine(), batches=[Batch(data=frame)], data_context=self._context)
        options = {
            "result_format": detail,
            "partial_unexpected_count": 5,
            "return_unexpected_index_query": False,
        }
        results = validator.graph_validate(
            [expectation.configuration for expectation in group],
            runtime_configuration={"catch_exceptions": True, "result_format": options},
        )
        return sorted(results, key=lambda result: result.expectation_config.meta[POSITION])

    def _frame(self, rows: int, needs: list[str], load: Load) -> pd.DataFrame:
        # Expectations about the table's columns need their names alone.
        columns: dict[str, Any] = dict.fromkeys(self._spec.columns, np.broadcast_to(np.int8(0), rows))
        if needs:
            table = load(needs)
            columns |= {name: _as_series(table[name], spelled=name in self._spelled) for name in needs}
        return pd.DataFrame(columns, copy=False)

    def _explain(self, expectation: Expectation, message: str) -> str:
        for name in expectation.subjects:
            if name not in self._spec.columns:
                return f"the spec has no column {name!r}; declare it, with `role: ignore` if it is no feature"
        return " ".join(message.split())[:300]


def _needs(group: list[Expectation]) -> list[str]:
    return list(dict.fromkeys(name for expectation in group for name in expectation.needs))


def _raised(result: Any) -> str | None:
    info = result.exception_info or {}
    for entry in [info] if "raised_exception" in info else info.values():
        if entry["raised_exception"]:
            return entry["exception_message"] or "an error"
    return None


def _detail(result: dict[str, Any]) -> str:
    if count := result.get("unexpected_count"):
        examples = dict.fromkeys(_text(value)[:60] for value in result.get("partial_unexpected_list") or [])
        return f"{count:,} of {result.get('element_count', 0):,} rows" + (
            f", such as {', '.join(list(examples)[:3])}" if examples else ""
        )
    return f"observed {_brief(result['observed_value'])}" if "observed_value" in result else ""


def _brief(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else _text(value)[:200]


def _text(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "null"
    is_date = isinstance(value, pd.Timestamp) and value.tzinfo is None
    return str(value.date() if is_date else value)
