"""From a source to the files of a first spec."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardline.columns.schema import ROW
from shardline.errors import DataError, UsageError
from shardline.scaffold.columns import ColumnDraft, draft_columns
from shardline.scaffold.images import draft_coco_spec, draft_image_spec
from shardline.scaffold.options import NullGuess, guess_marks, guess_nulls
from shardline.scaffold.partition import draft_partition, with_date, with_features
from shardline.scaffold.reading import Remark, grouped
from shardline.scaffold.roles import find_label, ignore_leaks, ignore_useless, make_label
from shardline.scaffold.sampling import SampledSource, sample_source
from shardline.scaffold.source import dataset_name, portable_keys, source_keys, source_spec
from shardline.scaffold.splits import SplitDraft, draft_split, ignore_unseen
from shardline.scaffold.transforms import choose_transform, is_long_tailed
from shardline.scaffold.writing import InitResult, draft_suite, flow, spec_text, suite_text, write_file
from shardline.sources.csv.checks import DecimalPointCheck
from shardline.sources.sample import Sample
from shardline.spec import Spec, parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.schemas import SPEC_SCHEMA, spec_schema
from shardline.wording import counted, listed

_KEY_ORDER = ("type", "role", "tokenize", "transform")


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
    if keys["kind"] == "coco":
        return draft_coco_spec(name, keys, file)
    return _draft_table_spec(name, sample_source(name, keys, label), file, suite)


def _draft_table_spec(name: str, sampled: SampledSource, file: Path, suite: Path) -> InitResult:
    sample = sampled.sample
    if not sample.rows:
        causes = " ".join([*_unread_notes(sample), *sample.notes]) or "Give one that has."
        raise DataError(f"The source has no rows to draft a spec from. {causes}")
    marks = guess_marks(sample, sampled.keys)
    nulls = guess_nulls(sample, source_spec(name, sampled.keys | marks).source)
    guessed = marks | ({"null_values": nulls.words} if nulls.words and "null_values" not in sampled.keys else {})
    spec = source_spec(name, sampled.keys | guessed)
    drafts, left_out = draft_columns(sample, spec.source, nulls)
    if not drafts:
        raise DataError(f"No column type holds any of the source's columns: {listed(left_out)}. Convert them.")
    if units := sorted({draft.guess.unit for draft in drafts if draft.guess.unit}):
        guessed["currency"] = [*spec.source.currency, *units]
    drafts = with_date(drafts)
    partition = draft_partition(spec, sample, drafts)
    drafts, split = _with_roles(sampled, drafts, nulls, partition)
    source_notes = [*sample.notes, *_unread_notes(sample), *grouped((Remark.NO_TYPE, entry) for entry in left_out)]
    _check_features(drafts, source_notes)

    source, password_notes = portable_keys(sampled.keys | guessed, name, file.parent)
    columns = {d.name: {key: d.keys[key] for key in _KEY_ORDER if key in d.keys} | d.keys for d in drafts}
    refit = "grow" if any(map(is_long_tailed, drafts)) else None
    sections = {"source": source, "partition": partition, "columns": columns, "split": split.keys, "refit": refit}
    raw: SpecKeys = {"name": name} | {key: value for key, value in sections.items() if value}
    raw["expectations"] = os.path.relpath(suite, file.parent)
    _check_points(parse_spec(raw, file), sample, drafts)

    checks, suite_notes = draft_suite(drafts)
    comments = {d.name: "; ".join([*d.facts, *filter(None, [d.guess.doubt])]) for d in drafts}
    write_file(file, spec_text(raw, comments, sample.rows, [*source_notes, split.note, *suite_notes]))
    write_file(suite, suite_text(name, checks))
    write_file(file.parent / SPEC_SCHEMA, spec_schema())
    column_notes = [*_doubt_notes(drafts), *grouped(remark for d in drafts for remark in d.remarks)]
    if not any(draft.role == "label" for draft in drafts):
        column_notes.append("No column is the label. With --label COLUMN, init also looks for those that give it away.")
    notes = [*source_notes, *column_notes, *_option_notes(guessed), split.note, *suite_notes, *password_notes]
    return InitResult(name, str(file), str(suite), sample.rows, columns, partition, notes)


def _with_roles(
    sampled: SampledSource, drafts: list[ColumnDraft], nulls: NullGuess, partition: SpecKeys | None
) -> tuple[list[ColumnDraft], SplitDraft]:
    """The columns with their roles, transforms and derived features, and the split, on which the roles depend."""
    has_images = any(draft.type == "image" for draft in drafts)
    # As in a folder of images.
    wanted = sampled.label or next((d.source for d in drafts if has_images and d.name == "label"), None)
    label = find_label(drafts, wanted) if wanted else None
    if label:
        make_label(label)
    ignore_useless(drafts)
    split = draft_split(sampled, drafts, partition)
    ignore_unseen(drafts, split)
    if label:
        ignore_leaks(drafts, label)
    for draft in drafts:
        if draft.role == "feature":
            choose_transform(draft, beside_images=has_images)
        if draft.role != "ignore" and (words := nulls.kept.get(draft.source or "")):
            remark = Remark.NULL_CLASS if draft is label else Remark.KEPT_WORDS
            draft.remark(remark, f"{listed(words)} is a value here", listed(words))
    drafts = with_features(drafts)
    if label:  # the hour of a return tells that there was one
        ignore_leaks([draft for draft in drafts if draft.source is None], label)
    return drafts, split


def _check_features(drafts: list[ColumnDraft], source_notes: list[str]) -> None:
    if any(draft.role == "feature" for draft in drafts):
        return
    causes = [f"{draft.name} is the label." for draft in drafts if draft.role == "label"]
    causes += [*_doubt_notes(drafts), *grouped(one for d in drafts for one in d.remarks if one[0].ignores)]
    named = {d.name for d in drafts if d.role == "label" or d.guess.doubt or any(r.ignores for r, _ in d.remarks)}
    if others := [draft.name for draft in drafts if draft.name not in named]:
        causes.append(f"These only place or split the rows: {listed(others)}.")
    raise DataError(
        f"No column would be a feature, so nothing was drafted. {' '.join([*causes, *source_notes])} Give a source "
        "with more columns or rows, correct how it is read with --set KEY=VALUE, or write the spec by hand."
    )


def _unread_notes(sample: Sample) -> list[str]:
    if not (count := sample.unread.total()):
        return []
    reasons = "; ".join(reason for reason, _ in sample.unread.most_common(2))
    return [
        f"{count:,} of {counted(count + sample.rows, 'sampled row')} cannot be read, and will be quarantined: "
        f"{reasons}. Over 5% of a file's rows block it."
    ]


def _doubt_notes(drafts: list[ColumnDraft]) -> list[str]:
    doubted: dict[str, list[str]] = {}
    for draft in drafts:
        if draft.guess.doubt:
            doubted.setdefault(draft.guess.doubt, []).append(draft.name)
    return [f"{listed(columns)}: {doubt}." for doubt, columns in doubted.items()]


def _option_notes(guessed: SpecKeys) -> list[str]:
    shown = [f"`{key}: {flow(value)}`" for key, value in guessed.items()]
    return [f"Guessed from the cells: {', '.join(shown)}."] if shown else []


def _check_points(spec: Spec, sample: Sample, drafts: list[ColumnDraft]) -> None:
    """Refuses a sample whose decimal points are ambiguous, as a run would."""
    if sample.delimiter:
        check = DecimalPointCheck(spec.columns, spec.source, sample.delimiter)
        cells = {draft.name: sample.cells[draft.source] for draft in drafts if draft.source}
        check.see(pa.table(cells | {ROW: range(2, sample.rows + 2)}))
        try:
            check.finish()
        except DataError as error:
            raise DataError(f"{error} For init, give each as --set KEY=VALUE.") from None
