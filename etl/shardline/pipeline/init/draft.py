"""From a source to the files of a first spec."""

import os
import re
import tempfile
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from shardline.buckets import is_url
from shardline.errors import DataError, UsageError, suggest
from shardline.pipeline.init.columns import Draft, column_name, draft_column, expectations
from shardline.pipeline.init.images import draft_images, is_image_folder
from shardline.pipeline.init.types import guess_options, guess_type
from shardline.pipeline.init.writing import spec_text, suite_text
from shardline.sources.csv.marks import PointCheck
from shardline.sources.header import loosely
from shardline.sources.sample import Sample, file_kind, least, take_sample
from shardline.spec import Column, Spec, parse_spec
from shardline.spec.column import TIMES
from shardline.spec.schemas import SPEC_SCHEMA, spec_schema
from shardline.staging.parse import parse_cells
from shardline.staging.schema import ROW

_MOST_EXPECTATIONS = 50
_ROWS_FOR_A_DAY = 10_000


def init(
    source: str,
    *,
    name: str | None = None,
    output: Path | None = None,
    label: str | None = None,
    options: Mapping[str, Any] | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """`source` is a path or a database URL, and `options` are keys of the spec's `source`."""
    keys = _source(source, dict(options or {}))
    name = name or _dataset_name(output.stem if output else keys.get("table") or keys.get("path") or "data")
    file = output or Path("schemas", f"{name}.yaml")
    suite = output.with_suffix(".suite.json") if output else Path("expectations", f"{name}.json")
    if not force and (taken := next((path for path in (file, suite) if path.exists()), None)):
        raise UsageError(f"{taken} exists. Choose another --name, or replace it with --force.")

    if keys["kind"] == "images":
        return _init_images(name, keys, label, file)
    spec, sample = _sampled(name, keys)
    if keys["kind"] == "csv" and "names" not in keys and _lacks_header(sample):
        keys["names"] = [f"column_{number + 1}" for number in range(len(sample.header))]
        spec, sample = _sampled(name, keys)
    if not sample.rows:
        raise DataError("The source has no rows to draft a spec from. Give one that has.")
    keys |= {key: value for key, value in guess_options(sample, keys).items() if key not in keys}
    spec = _stub(name, keys)
    drafts = _drafts(spec, sample, label)
    raw = {"name": name, "source": _portable(keys, name, file.parent, sample.notes)}
    if partition := _partition(spec, sample, drafts):
        raw["partition"] = partition
    raw["columns"] = {draft.name: draft.keys for draft in drafts}
    raw["split"] = {
        "hash": next(([draft.name] for draft in drafts if draft.identifies), "all"),
        "weights": {"train": 80, "validation": 10, "test": 10},
    }
    raw["expectations"] = os.path.relpath(suite, file.parent)
    _check_points(parse_spec(raw, file), sample, drafts)

    checks = [{"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}}]
    checks += [entry for draft in drafts for entry in expectations(draft)][:_MOST_EXPECTATIONS]
    _write(file, spec_text(raw, {draft.name: draft.comment for draft in drafts}, sample.rows))
    _write(suite, suite_text(name, checks))
    _write(file.parent / SPEC_SCHEMA, spec_schema())
    files = {"spec": str(file), "suite": str(suite)}
    found = {"rows": sample.rows, "columns": raw["columns"], "partition": partition, "notes": sample.notes}
    return {"dataset": name} | files | found


def _init_images(name: str, source: dict[str, Any], label: str | None, file: Path) -> dict[str, Any]:
    """There is no suite, since paths say nothing of what to expect."""
    _stub(name, source)
    keys, rows = draft_images(source, label)
    raw = {"name": name} | keys | {"source": _portable(keys["source"], name, file.parent, [])}
    parse_spec(raw, file)
    comments = {"image": "stored upright and RGB; `max_side: 512` would scale large ones down"}
    _write(file, spec_text(raw, comments, rows))
    _write(file.parent / SPEC_SCHEMA, spec_schema())
    notes = [f"Images are read as {keys['source']['pattern']}. Give another layout with --set pattern=..."]
    found = {"rows": rows, "columns": raw["columns"], "partition": None, "notes": notes}
    return {"dataset": name, "spec": str(file), "suite": None} | found


def _source(source: str, options: dict[str, Any]) -> dict[str, Any]:
    if source.startswith(("gs://", "s3://")) or not (is_url(source) or options.keys() & {"table", "query"}):
        kind = options.get("kind") or ("images" if is_image_folder(source) else file_kind(source))
        return {"kind": kind, "path": source} | options
    if not options.keys() & {"table", "query"}:
        raise UsageError("A database needs --table or --query.")
    if not is_url(source) and Path(source).is_file():
        with open(source, "rb") as file:
            source = f"{'sqlite' if file.read(6) == b'SQLite' else 'duckdb'}:///{source}"
    return {"kind": "sql", "url": source} | options


def _dataset_name(origin: str) -> str:
    """From a table's name, or from the last part of a path that is no pattern."""
    if "/" in origin or "*" in origin or os.path.exists(origin):
        parts = [part for part in Path(os.path.abspath(origin)).parts if not re.search("[*?]", part)]
        origin = parts[-1].split(".")[0]
    plain = unicodedata.normalize("NFKD", origin.rpartition(".")[2]).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_")[:100] or "data"


def _stub(name: str, source: dict[str, Any]) -> Spec:
    if source["kind"] not in ("csv", "parquet", "sql", "images"):
        raise UsageError(
            f"init drafts from csv, parquet, sql and images sources, not {source['kind']}. Write this spec by hand."
        )
    return parse_spec({"name": name, "source": source, "columns": {"any": "string"}}, Path("init"))


def _sampled(name: str, source: dict[str, Any]) -> tuple[Spec, Sample]:
    spec = _stub(name, source)
    with tempfile.TemporaryDirectory() as scratch:
        return spec, take_sample(spec, Path(scratch))


def _lacks_header(sample: Sample) -> bool:
    """A header may have numbers too, but they are years or positions."""
    numbers = [name for name in sample.header if re.fullmatch(r"-?\d+([.,]\d+)?|\d{4}-\d\d-\d\d[T ].*", name)]
    counts = [int(name) for name in numbers if name.isdigit()]
    return bool(numbers) and not (
        len(counts) == len(numbers) > 1 and counts == list(range(counts[0], counts[0] + len(counts)))
    )


def _drafts(spec: Spec, sample: Sample, label: str | None) -> list[Draft]:
    drafts: list[Draft] = []
    for source, cells in sample.cells.items():
        try:
            guess = guess_type(cells, sample.types.get(source), spec.source)
        except TypeError:
            sample.notes.append(f"{source} is left out: no column type holds {sample.types.get(source)}.")
            continue
        name = column_name(source, {draft.name for draft in drafts})
        draft = draft_column(name, source, guess, label=label is not None and loosely(label) in (name, loosely(source)))
        if loosely(source) != name or sum(loosely(other) == name for other in sample.cells) > 1:
            draft.keys["from"] = source
        if source in sample.partial:
            draft.keys["optional"] = True
        if guess.doubt:
            sample.notes.append(f"{name}: {guess.doubt}.")
        drafts.append(draft)
    roles = {draft.keys.get("role") for draft in drafts}
    if label and "label" not in roles:
        raise UsageError(f"--label: the source has no column {label!r}. {suggest(label, sample.cells)}")
    if drafts and roles == {"ignore"}:
        del drafts[0].keys["role"]
    return drafts


def _partition(spec: Spec, sample: Sample, drafts: list[Draft]) -> dict[str, Any] | None:
    """By the first time column that is nearly always there, and spans no lifetime as dates of birth do."""
    for draft in drafts:
        if draft.keys["type"] not in TIMES or draft.missing > 0.01 or draft.keys.get("optional"):
            continue
        days = draft.guess.values.cast(pa.date32()).drop_null()
        first, last = pc.min_max(days).as_py().values()
        if (years := last.year - first.year) > 30:
            continue
        keys = {"column": draft.name, "grain": "month" if years <= 10 else "year", "timezone": "UTC"}
        if spec.source.kind == "sql":
            moment = parse_cells(least(spec, draft.source), Column(**draft.guess.keys), spec.source, "UTC")[0]
            start = min(first, moment.cast(pa.date32())[0].as_py() or first)
            # A day early, since the zone may be edited to one where the first row falls on the day before.
            return keys | {"grain": "day", "start": str(start.fromordinal(start.toordinal() - 1)), "lookback": 1}
        count = len(days.unique())
        daily = len(days) / count >= _ROWS_FOR_A_DAY or (sample.files > 1 and count <= 2 * min(sample.files, 10))
        return keys | {"grain": "day"} if daily else keys
    return None


def _check_points(spec: Spec, sample: Sample, drafts: list[Draft]) -> None:
    """A run would refuse the file."""
    if sample.delimiter:
        check = PointCheck(spec.columns, spec.source, sample.delimiter)
        check.see(pa.table({d.name: sample.cells[d.source] for d in drafts} | {ROW: range(2, sample.rows + 2)}))
        try:
            check.finish()
        except DataError as error:
            raise DataError(f"{error} For init, give each as --set KEY=VALUE.") from None


def _portable(keys: dict[str, Any], name: str, folder: Path, notes: list[str]) -> dict[str, Any]:
    """With paths relative to the spec, and without a password."""

    def relative(path: str) -> str:
        return path if is_url(path) or os.path.isabs(path) or path[0] in "~$" else os.path.relpath(path, folder)

    if "path" in keys:
        return keys | {"path": relative(keys["path"])}
    url, variable = keys["url"], f"{name.upper().replace('-', '_')}_PASSWORD"
    if local := re.fullmatch(r"((?:sqlite|duckdb):///)([^:].*)", url):
        return keys | {"url": local[1] + relative(unquote(local[2]))}
    hidden = re.sub(r"(://[^:/@]*:)(?!\$\{\w+\}@).+(?=@)", rf"\1${{{variable}}}", url)
    hidden = re.sub(r"(?i)([?&]password=)(?!\$\{)[^&]+", rf"\1${{{variable}}}", hidden)
    if hidden != url:
        notes.append(f"The password is not in the spec. Set {variable} in the environment before a run.")
    return keys | {"url": hidden}


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {file} ({error.strerror}). Choose another place with --output.") from None
