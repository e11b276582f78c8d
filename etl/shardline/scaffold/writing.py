"""What `init` writes and returns: a commented spec, and a suite that fits the sample."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from shardline.errors import cannot_write
from shardline.formats.values import SCALED
from shardline.results import Result
from shardline.scaffold.columns import ColumnDraft
from shardline.spec.base import SpecKeys
from shardline.spec.schemas import SPEC_SCHEMA
from shardline.wording import counted, listed


@dataclass(frozen=True)
class InitResult(Result):
    dataset: str
    spec: str
    suite: str | None
    rows: int
    """How many rows were sampled."""
    columns: dict[str, SpecKeys]
    partition: SpecKeys | None
    notes: list[str]


# Writes a drafted spec as commented YAML, and its suite as JSON.

_COMMENTS = {
    "path": "relative to this spec",
    "pattern": "where the images lie; each {name} is a column",
    "null_values": "these mean null, as the empty cell does, but in a column that has its own list",
    "names": "in place of a header, by position",
    "skip_rows": "lines above the data",
    "files": "paths are relative to this spec",
    "grain": "hour, day, week, month or year",
    "timezone": "where days begin, and the zone of times that carry none",
    "refit": "new tokens keep coming: they get ids, and older shards are not converted again",
    "hash": "a row's split never changes; rows that agree in these columns are in one split",
}
_WIDTH = 120
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off)$)([^\W\d]|\.\./)[\w./*-]*")


def spec_text(raw: SpecKeys, comments: dict[str, str], rows: int, notes: Sequence[str] = ()) -> str:
    """A spec as YAML. `comments` has the remark to put beside each column, and `notes` go at the top."""
    lines = [
        f"# yaml-language-server: $schema={SPEC_SCHEMA}",
        f"# Drafted by `shardline init` from {rows:,} rows. It runs as it is; edit what you know better.",
    ]
    for note in notes:
        lines += textwrap.wrap(_printable(note), _WIDTH, initial_indent="# - ", subsequent_indent="#   ")
    for key, value in raw.items():
        if key == "columns":
            lines.append("columns:  # only these are read; `role: label` marks what a model predicts")
            lines += _columns(value, comments)
        elif isinstance(value, dict):
            lines += [f"{key}:", *(line for entry in value.items() for line in _entry(*entry))]
        else:
            lines.append(_commented(f"{key}: {flow(value)}", _COMMENTS.get(key)))
    lines.append('# schedule: "0 2 * * *"  # when Airflow runs it')
    return "\n".join(lines) + "\n"


def suite_text(name: str, expectations: list[dict[str, Any]]) -> str:
    entries = ",\n".join(f"    {json.dumps(entry, ensure_ascii=False)}" for entry in expectations)
    return f'{{\n  "name": "{name}",\n  "expectations": [\n{entries}\n  ]\n}}\n'


def _entry(key: str, value: Any) -> list[str]:
    if key == "files":
        return [_commented("  files:", _COMMENTS[key]), *(f"    - {flow(entry)}" for entry in value)]
    return [_commented(f"  {key}: {flow(value)}", _COMMENTS.get(key))]


def _columns(columns: SpecKeys, comments: dict[str, str]) -> list[str]:
    width = min(max(map(len, columns)), 30) + 1
    entries = [f"  {flow(name) + ':':<{width}} {flow(keys)}" for name, keys in columns.items()]
    edge = min(max(map(len, entries)), 76)
    return [_commented(entry.ljust(edge), comments.get(name)) for entry, name in zip(entries, columns, strict=True)]


def _commented(line: str, comment: str | None) -> str:
    return f"{line}  # {_printable(comment)}" if comment else line.rstrip()


def _printable(text: str) -> str:
    """A line break in a file's or a column's name would end a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def flow(value: Any) -> str:
    """A value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def write_file(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise cannot_write(file, error) from None


# Drafts the expectations. Those of columns only warn, since a sample shows what is usual and not what is wrong.

_MOST_EXPECTATIONS = 50
_ENOUGH_ROWS = 50  # to set bounds
_FEW_TOKENS = 10


def draft_suite(drafts: list[ColumnDraft]) -> tuple[list[SpecKeys], list[str]]:
    """The expectations, and a note if there were too many."""
    entries = [entry for draft in sorted(drafts, key=lambda d: d.role != "label") for entry in _expectations(draft)]
    kept, cut = entries[:_MOST_EXPECTATIONS], entries[_MOST_EXPECTATIONS:]
    # Where rows are dropped, a partition may rightly have none: the newest, whose labels are not known yet.
    if not any(draft.keys.get("on_null") == "drop" for draft in drafts):
        kept.insert(0, {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}})
    if not cut:
        return kept, []
    columns = listed(list(dict.fromkeys(entry["kwargs"]["column"] for entry in cut)), 3)
    return kept, [f"To stay quick, the suite leaves out {counted(len(cut), 'more expectation')}, on {columns}."]


def _expectations(draft: ColumnDraft) -> list[SpecKeys]:
    if draft.role == "ignore" or draft.keys.keys() & {"optional", "expr"} or draft.is_list or draft.type == "image":
        return []
    found: dict[str, SpecKeys] = {} if draft.nulls else {"not_be_null": {}}
    if len(draft.values) - draft.values.null_count >= _ENOUGH_ROWS:
        if draft.keys.get("transform") in SCALED:
            found["be_between"] = _bounds(*pc.min_max(draft.values).as_py().values())
        # Any other column's values may be names or numbers of people, and a suite goes into version control.
        elif draft.role == "label" and draft.type == "string" and draft.distinct <= _FEW_TOKENS:
            found["be_in_set"] = {"value_set": sorted(draft.values.drop_null().unique().to_pylist())}
    return [
        {"type": f"expect_column_values_to_{name}", "kwargs": {"column": draft.name} | kwargs, "severity": "warning"}
        for name, kwargs in found.items()
    ]


def _bounds(low: float, high: float) -> SpecKeys:
    """The sample's range, and as much again on either side, rounded outwards to the range's second digit."""
    margin = Decimal(high) - Decimal(low)
    step = Decimal(10) ** (margin.adjusted() - 1)
    least = ((Decimal(low) - margin) / step).to_integral_value(ROUND_FLOOR) * step
    most = ((Decimal(high) + margin) / step).to_integral_value(ROUND_CEILING) * step
    return {"min_value": 0.0 if low >= 0 else float(least), "max_value": float(most)}
