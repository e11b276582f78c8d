"""The tasks of `<name>_ingest`. Their docstrings show in Airflow."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException

from shardline.airflow.running import log, working
from shardline.progress import counted, listed
from shardline.spec.windows import Window

if TYPE_CHECKING:
    from shardline.pipeline.work import Work


def extract(spec: str) -> dict[str, Any]:
    """Copies new and changed files, or the run's dates of the warehouse, into the store."""
    from shardline.pipeline.extract import extract

    context = get_current_context()
    with working(spec, "extract") as work:
        windows = windows_of(work, context["dag_run"], context["params"])
        names = None if windows is None else [window.name for window in windows]
        log.info("This run's partitions: %s", "whatever is new" if names is None else listed(names, 10) or "none")
        drops = extract(work, windows)
        log.info("%s new or changed. %s", counted(len(drops), "drop"), listed(drops, 10))
        return {"partitions": names, "drops": drops, "refused": work.refused}


def validate(spec: str, extracted: dict[str, Any]) -> list[str]:
    """Checks and stages every partition whose rows or settings have changed, and wakes the publish DAG."""
    from shardline.pipeline.api import problems
    from shardline.pipeline.ingest import stage_drops

    context, names = get_current_context(), extracted["partitions"]
    with working(spec, "validate") as work:
        partitioning = work.spec.partition
        windows = None
        if partitioning and names is not None:
            windows = [window for name in names if (window := partitioning.window_named(name))]
        work.refused.update(extracted["refused"])
        before = {name: state.attempt.settings for name, state in work.catalog.partitions().items()}
        report = stage_drops(work, extracted["drops"], windows, allow_shrink=context["params"]["allow_shrink"])
        rows = ", ".join(f"{count:,} {fate}" for fate, count in report["rows"].items())
        log.info("Staged %s. Rows: %s.", listed(report["staged"], 10) or "nothing", rows)
        if windows is not None:
            own = {window.name for window in windows}
            if context["dag_run"].run_type != "backfill":  # there, each partition has a run of its own
                own |= _touched(work, extracted["drops"], before)
            if others := [name for name in work.blocked if name not in own]:
                log.warning("Blocked, but not by this run: %s.", listed(others, 10))
            work.blocked = {name: reason for name, reason in work.blocked.items() if name in own}
        return problems(work)


def check(problems: list[str]) -> None:
    """Fails if one of this run's partitions is blocked, or a file was refused. All else is published regardless."""
    for problem in problems:
        log.error("%s", problem)
    if problems:
        raise AirflowFailException(problems[0] + (f" ({len(problems) - 1:,} more are above.)" if problems[1:] else ""))


def windows_of(work: "Work", run: Any, form: Mapping[str, Any]) -> list[Window] | None:
    """The partitions that end within the run's data interval, its end included, or those of its form."""
    from shardline.pipeline.api import as_date
    from shardline.pipeline.ingest import windows_between

    partitioning, start, end = work.spec.partition, run.data_interval_start, run.data_interval_end
    if partitioning is None:
        return None
    first, last = (as_date(form.get(key) or None, key) for key in ("start", "end"))
    # The trigger form fills in a logical date by itself, and with it an interval that nobody asked for.
    if start == end or ((first or last) and run.run_type not in ("scheduled", "backfill")):
        return windows_between(work, first, last)
    return [window for window in partitioning.windows(start, end) if window.end <= end]


def _touched(work: "Work", drops: list[str], settings: Mapping[str, str]) -> set[str]:
    """The partitions to which this run brought late rows, or a changed spec. No later run would report them."""
    ledger, states = work.catalog.ledger(), work.catalog.partitions()
    restaged = {name for name, was in settings.items() if states[name].attempt.settings != was}
    return restaged | {name for drop in drops for name in ledger[drop].fragments}
