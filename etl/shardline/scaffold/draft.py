"""From a source to the files of a first spec."""

import os
import re
import tempfile
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.parse import parse_cells
from shardline.columns.schema import ROW
from shardline.errors import DataError, UsageError, suggest
from shardline.formats.values import TIMES
from shardline.scaffold.columns import ColumnDraft, column_name, draft_column, expectations
from shardline.scaffold.images import draft_image_spec
from shardline.scaffold.result import InitResult
from shardline.scaffold.source import dataset_name, portable_keys, source_keys, source_spec
from shardline.scaffold.types import guess_options, guess_type
from shardline.scaffold.writing import spec_text, suite_text, write_file
from shardline.sources import open_source
from shardline.sources.csv.decimal_point import DecimalPointCheck
from shardline.sources.header import loose_name
from shardline.sources.sample import Sample, Sampler
from shardline.sources.sql.sample import least_value
from shardline.spec import Column, Spec, parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.schemas import SPEC_SCHEMA, spec_schema
from shardline.spec.source import SqlSource

_MOST_EXPECTATIONS = 50
_ROWS_FOR_A_DAY = 10_000


def draft_spec(
    source: str,
    *,
    name: str | None,
    output: Path | None,
    label: str | None,
    options: Mapping[str, Any] | None,
    force: bool,
) -> InitResult:
    """Writes a spec and a suite. `source` is a path or a database URL, and `options` are keys of `source`."""
    keys = source_keys(source, dict(options or {}))
    name = name or dataset_name(output.stem if output else keys.get("table") or keys.get("path") or "data")
    file = output or Path("schemas", f"{name}.yaml")
    suite = output.with_suffix(".suite.json") if output else Path("expectations", f"{name}.json")
    if not force and (taken := next((path for path in (file, suite) if path.exists()), None)):
        raise UsageError(f"{taken} exists. Choose another --name, or replace it with --force.")

    if keys["kind"] == "images":
        return draft_image_spec(name, keys, label, file)
    spec, sample = _sampled(name, keys)
    if keys["kind"] == "csv" and "names" not in keys and _lacks_header(sample):
        keys["names"] = [f"column_{number + 1}" for number in range(len(sample.header))]
        spec, sample = _sampled(name, keys)
    if not sample.rows:
        raise DataError("The source has no rows to draft a spec from. Give one that has.")
    keys |= {key: value for key, value in guess_options(sample, keys).items() if key not in keys}
    spec = source_spec(name, keys)
    drafts, column_notes = _drafts(spec, sample, label)
    portable, source_notes = portable_keys(keys, name, file.parent)
    raw: SpecKeys = {"name": name, "source": portable}
    if partition := _partition(spec, sample, drafts):
        raw["partition"] = partition
    raw["columns"] = {draft.name: draft.keys for draft in drafts}
    raw["split"] = {
        "hash": next(([draft.name] for draft in drafts if draft.identifies), "all"),
        "weights": {"train": 80, "validation": 10, "test": 10},
    }
    if any(draft.long_tailed for draft in drafts):
        raw["refit"] = "grow"
    raw["expectations"] = os.path.relpath(suite, file.parent)
    _check_points(parse_spec(raw, file), sample, drafts)

    checks = [{"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}}]
    checks += [entry for draft in drafts for entry in expectations(draft)][:_MOST_EXPECTATIONS]
    write_file(file, spec_text(raw, {draft.name: draft.comment for draft in drafts}, sample.rows))
    write_file(suite, suite_text(name, checks))
    write_file(file.parent / SPEC_SCHEMA, spec_schema())
    notes = [*sample.notes, *column_notes, *source_notes]
    return InitResult(name, str(file), str(suite), sample.rows, raw["columns"], partition, notes)


def _sampled(name: str, source: SpecKeys) -> tuple[Spec, Sample]:
    spec = source_spec(name, source)
    with tempfile.TemporaryDirectory() as scratch:
        return spec, cast(Sampler, open_source(spec)).sample(Path(scratch))


def _lacks_header(sample: Sample) -> bool:
    """Whether the first line looks like data. Numbers that count up by one, as years do, pass for a header."""
    numbers = [name for name in sample.header if re.fullmatch(r"-?\d+([.,]\d+)?|\d{4}-\d\d-\d\d[T ].*", name)]
    counts = [int(name) for name in numbers if name.isdigit()]
    return bool(numbers) and not (
        len(counts) == len(numbers) > 1 and counts == list(range(counts[0], counts[0] + len(counts)))
    )


def _drafts(spec: Spec, sample: Sample, label: str | None) -> tuple[list[ColumnDraft], list[str]]:
    """A draft of each column, and notes on those that were left out or are in doubt."""
    drafts: list[ColumnDraft] = []
    notes = []
    for source, cells in sample.cells.items():
        try:
            guess = guess_type(cells, sample.types.get(source), spec.source)
        except TypeError:
            notes.append(f"{source} is left out: no column type holds {sample.types.get(source)}.")
            continue
        name = column_name(source, {draft.name for draft in drafts})
        draft = draft_column(
            name, source, guess, label=label is not None and loose_name(label) in (name, loose_name(source))
        )
        if loose_name(source) != name or sum(loose_name(other) == name for other in sample.cells) > 1:
            draft.keys["from"] = source
        if source in sample.partial:
            draft.keys["optional"] = True
        if guess.doubt:
            notes.append(f"{name}: {guess.doubt}.")
        drafts.append(draft)
    roles = {draft.keys.get("role") for draft in drafts}
    if label and "label" not in roles:
        raise UsageError(f"--label: the source has no column {label!r}. {suggest(label, sample.cells)}")
    if drafts and roles == {"ignore"}:
        del drafts[0].keys["role"]
    return drafts, notes


def _partition(spec: Spec, sample: Sample, drafts: list[ColumnDraft]) -> SpecKeys | None:
    """Partitions by the first time column that is nearly always there. One that spans decades may be a birthday."""
    for draft in drafts:
        if draft.keys["type"] not in TIMES or draft.missing > 0.01 or draft.keys.get("optional"):
            continue
        days = draft.guess.values.cast(pa.date32()).drop_null()
        first, last = pc.min_max(days).as_py().values()
        if (years := last.year - first.year) > 30:
            continue
        keys = {"column": draft.name, "grain": "month" if years <= 10 else "year", "timezone": "UTC"}
        if isinstance(spec.source, SqlSource):
            least = least_value(spec, spec.source, draft.source)
            moment = parse_cells(least, Column(**draft.guess.keys), spec.source, "UTC")[0]
            start = min(first, moment.cast(pa.date32())[0].as_py() or first)
            # A day early, since the zone may be edited to one where the first row falls on the day before.
            return keys | {"grain": "day", "start": str(start - timedelta(days=1)), "lookback": 1}
        count = len(days.unique())
        daily = len(days) / count >= _ROWS_FOR_A_DAY or (sample.files > 1 and count <= 2 * min(sample.files, 10))
        return keys | {"grain": "day"} if daily else keys
    return None


def _check_points(spec: Spec, sample: Sample, drafts: list[ColumnDraft]) -> None:
    """Refuses a sample whose decimal points are ambiguous, as a run would."""
    if sample.delimiter:
        check = DecimalPointCheck(spec.columns, spec.source, sample.delimiter)
        check.see(pa.table({d.name: sample.cells[d.source] for d in drafts} | {ROW: range(2, sample.rows + 2)}))
        try:
            check.finish()
        except DataError as error:
            raise DataError(f"{error} For init, give each as --set KEY=VALUE.") from None
