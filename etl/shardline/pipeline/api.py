"""The operations that the command line, Airflow and Python share. Each returns what `--json` prints."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from shardline.errors import DataError, UsageError
from shardline.pipeline import ingest as ingesting
from shardline.pipeline import publish as publishing
from shardline.pipeline.dataset import Location
from shardline.pipeline.explain import explain
from shardline.pipeline.plan import make_plan
from shardline.pipeline.work import Caller, Work, start_work
from shardline.spec import Spec, load_spec, parse_spec

Report = dict[str, Any]


@dataclass(frozen=True)
class Options:
    start: date | None = None
    end: date | None = None
    allow_shrink: bool = False
    refit: bool = False
    reset_vocabulary: bool = False


def run(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    source: Any = None,
    root: str | os.PathLike[str] | None = None,
    catalog: str | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    refit: bool = False,
    reset_vocabulary: bool = False,
    allow_shrink: bool = False,
    runner: str | None = None,
    beam_options: Mapping[str, Any] | None = None,
) -> Report:
    """Ingests and publishes, as `shardline run` does, and returns what it prints with `--json`.

    `spec` is a spec file, or the same as a dict, whose paths are then relative to the working folder.
    `source` is a DataFrame, an Arrow table or a dict of arrays, to read in place of the spec's source.
    Blocked partitions and refused files are reported, under `problems`, and raise nothing. Whatever stops
    the run raises a `shardline.errors.ShardlineError`.
    """
    loaded = parse_spec(dict(spec), Path("spec"), data=source) if isinstance(spec, Mapping) else load_spec(spec, source)
    options = Options(as_date(start, "start"), as_date(end, "end"), allow_shrink, refit, reset_vocabulary)
    return ingest_and_publish(with_runner(loaded, runner, beam_options), Caller(Location(root, catalog)), options)


def ingest_and_publish(spec: Spec, caller: Caller, options: Options) -> Report:
    with start_work(spec, "run", caller) as work:
        ingested = _ingest(work, options)
        try:
            return report(work, _publish(work, options) | {"ingest": ingested})
        except DataError as error:  # what was blocked or refused may be why
            raise DataError("\n".join([*problems(work), str(error)])) from error


def ingest(spec: Spec, caller: Caller, options: Options) -> Report:
    with start_work(spec, "ingest", caller) as work:
        return report(work, {"ingest": _ingest(work, options), "partitions": {"blocked": list(work.blocked)}})


def publish(spec: Spec, caller: Caller, options: Options) -> Report:
    with start_work(spec, "publish", caller) as work:
        return report(work, _publish(work, options))


def plan(spec: Spec, caller: Caller, options: Options) -> Report:
    with start_work(spec, "plan", caller, dry=True) as work:
        planned = make_plan(work, refit=options.refit, reset_vocabulary=options.reset_vocabulary)
        return report(work, explain(work, planned))


def forget(spec: Spec, caller: Caller, file: str) -> Report:
    with start_work(spec, "forget", caller) as work:
        return report(work, {"ingest": ingesting.forget(work, file), "partitions": {"blocked": list(work.blocked)}})


def report(work: Work, body: Report) -> Report:
    findings = {"refused": list(work.refused), "problems": problems(work), "notes": work.notes}
    return {"dataset": work.spec.name} | body | findings


def problems(work: Work) -> list[str]:
    refused = [f"{name} was refused: {reason}" for name, reason in work.refused.items()]
    return refused + [f"{name} is blocked: {reason}" for name, reason in work.blocked.items()]


def with_runner(spec: Spec, name: str | None, options: Mapping[str, Any] | None) -> Spec:
    """Another runner than the spec's takes none of the spec's options."""
    runner = spec.runner
    if name and name != runner.name:
        runner = runner.model_copy(update={"name": name, "options": {}})
    return spec.model_copy(
        update={"runner": runner.model_copy(update={"options": runner.options | dict(options or {})})}
    )


def as_date(value: date | str | None, name: str) -> date | None:
    try:
        return date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise UsageError(f"{name}: {value!r} is not a date. Write it as 2013-01-31.") from None


def _ingest(work: Work, options: Options) -> Report:
    windows = ingesting.windows_between(work, options.start, options.end)
    return ingesting.ingest(work, windows, allow_shrink=options.allow_shrink)


def _publish(work: Work, options: Options) -> Report:
    return publishing.publish(work, refit=options.refit, reset_vocabulary=options.reset_vocabulary)
