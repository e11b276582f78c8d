"""The tasks of `<name>_ingest`. Their docstrings show in Airflow."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException

from shardline.airflow.tasks import call, failing_for_good, for_dags, location, log, names_in, partition_ranges
from shardline.results import Findings
from shardline.spec import Spec
from shardline.wording import counted, listed

if TYPE_CHECKING:
    from shardline import api

_DETAILED_PARTITIONS = 5
_WHAT_TO_CLEAR = "The Release tab has more. After a correction, clear the whole run: this task alone reads nothing."


def extract(spec: str) -> dict[str, Any]:
    """Copies new and changed files, or the run's dates of the warehouse, into the store. The lookups' too."""
    from shardline import api

    context = get_current_context()

    def command(loaded: Spec, caller: api.Caller) -> api.ExtractResult:
        form = context["params"]
        return api.extract(
            loaded, caller, period_of(loaded, context["dag_run"], form), allow_shrink=form["allow_shrink"]
        )

    result = call(command, spec, reads_source=True)
    partitions = "whatever is new" if result.partitions is None else partition_ranges(spec, result.partitions)
    log.info("This run's partitions: %s", partitions or "none")
    log.info("%s new or changed. %s", counted(len(result.drops), "drop"), listed(result.drops, 10))
    refused = {name: for_dags(reason) for name, reason in result.findings.refused.items()}
    return {"partitions": result.partitions, "drops": result.drops, "refused": refused}


def validate(spec: str, extracted: dict[str, Any]) -> dict[str, list[str]]:
    """Checks and stages every partition whose rows, lookups or settings have changed, and wakes the publish DAG."""
    from shardline import api

    context = get_current_context()

    def command(loaded: Spec, caller: api.Caller) -> api.ValidateResult:
        earlier = api.ExtractResult(
            dataset=loaded.name,
            partitions=extracted["partitions"],
            drops=extracted["drops"],
            findings=Findings(refused=extracted["refused"]),
        )
        form, backfill = context["params"], context["dag_run"].run_type == "backfill"
        approvals = {"allow_shrink": form["allow_shrink"], "accept": names_in(form["accept"])}
        # A trigger without dates has an interval too, which its form filled in.
        dated = backfill or isinstance(period_of(loaded, context["dag_run"], form), api.Dates)
        return api.validate(loaded, caller, earlier, backfill=backfill, dated=dated, **approvals)

    result = call(command, spec)
    if result.ingest.staged:
        rows = ", ".join(f"{count:,} {fate}" for fate, count in asdict(result.ingest.rows).items())
        log.info("Staged %s. Rows: %s.", partition_ranges(spec, result.ingest.staged), rows)
    elif not result.ingest.rejected:
        log.info("Nothing has changed, so nothing was staged.")
    if result.findings.waiting:
        log.info("Waiting for labels: %s.", partition_ranges(spec, result.findings.waiting))
    _log_blocked(result.dataset, list(result.findings.blocked), log.warning)
    if result.blocked_elsewhere:
        log.warning("Blocked, but not by this run: %s.", partition_ranges(spec, result.blocked_elsewhere))
    refused = replace(result, findings=replace(result.findings, blocked={})).problems
    return {"blocked": list(result.findings.blocked), "refused": refused}


def check(name: str, problems: dict[str, list[str]]) -> None:
    """Fails if one of this run's partitions is blocked, or a file was refused. All else is published regardless."""
    own = problems["blocked"]
    blocked = _log_blocked(name, own, log.error)
    if corrected := [partition for partition in own if partition not in blocked]:
        log.info("No longer blocked: %s.", listed(corrected, 10))
    left = [f"{p} is blocked: {for_dags(blocked[p].reason)}" for p in own if p in blocked]
    left += problems["refused"]
    for problem in left:
        log.error("%s", problem)
    if left:
        more = f" ({len(left) - 1:,} more are above.)" if left[1:] else ""
        raise AirflowFailException(f"{left[0]}{more} {_WHAT_TO_CLEAR}")


def _log_blocked(name: str, partitions: list[str], write: Callable[..., None]) -> "dict[str, api.BlockedPartition]":
    """Logs the failed rules and a few failing rows of those that are still blocked. Returns all that are."""
    from shardline import api

    if not partitions:
        return {}
    with failing_for_good():
        blocked = api.blocked_partitions(name, location(), partitions[:_DETAILED_PARTITIONS])
    for partition in filter(blocked.__contains__, partitions[:_DETAILED_PARTITIONS]):
        rejections = blocked[partition].rejections
        write("Blocked %s, after reading %s.", partition, counted(blocked[partition].read, "row"))
        for rejection in [one for one in rejections if one.blocks] or [one for one in rejections if one.count]:
            write("%s: %s Failed: %s.", partition, rejection.rule.rstrip(".") + ".", rejection.found)
            for row in rejection.sample:
                write("    %s: %s", row.place, "null" if row.value is None else repr(row.value[:80]))
    return blocked


def period_of(spec: Spec, run: Any, form: Mapping[str, Any]) -> "api.Dates | api.Interval":
    """The run's data interval, or the dates of its form where those replace it."""
    from shardline import api

    if spec.partition is None:  # its form has no dates
        return api.Dates()
    start, end = run.data_interval_start, run.data_interval_end
    dates = api.Dates.parse(form["start"] or None, form["end"] or None, from_controls=True)
    # The trigger form fills in a logical date by itself, and with it an interval that nobody asked for.
    if start == end or (dates != api.Dates() and run.run_type not in ("scheduled", "backfill")):
        return dates
    return api.Interval(start, end, scheduled=run.run_type == "scheduled", backfill=run.run_type == "backfill")
