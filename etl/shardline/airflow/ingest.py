"""The tasks of `<name>_ingest`. Their docstrings show in Airflow."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException

from shardline.airflow.tasks import call, log
from shardline.results import Findings
from shardline.spec import Spec
from shardline.wording import counted, listed

if TYPE_CHECKING:
    from shardline import api


def extract(spec: str) -> dict[str, Any]:
    """Copies new and changed files, or the run's dates of the warehouse, into the store. The lookups' too."""
    from shardline import api

    context = get_current_context()

    def command(loaded: Spec, caller: api.Caller) -> api.ExtractResult:
        return api.extract(loaded, caller, period_of(loaded, context["dag_run"], context["params"]))

    result = call(command, spec, reads_source=True)
    partitions = "whatever is new" if result.partitions is None else listed(result.partitions, 10)
    log.info("This run's partitions: %s", partitions or "none")
    log.info("%s new or changed. %s", counted(len(result.drops), "drop"), listed(result.drops, 10))
    return {"partitions": result.partitions, "drops": result.drops, "refused": result.findings.refused}


def validate(spec: str, extracted: dict[str, Any]) -> list[str]:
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
        accept = (form.get("accept") or "").replace(",", " ").split()
        return api.validate(
            loaded, caller, earlier, allow_shrink=form["allow_shrink"], accept=accept, backfill=backfill
        )

    result = call(command, spec)
    rows = ", ".join(f"{count:,} {fate}" for fate, count in asdict(result.ingest.rows).items())
    log.info("Staged %s. Rows: %s.", listed(result.ingest.staged, 10) or "nothing", rows)
    if result.blocked_elsewhere:
        log.warning("Blocked, but not by this run: %s.", listed(result.blocked_elsewhere, 10))
    return result.problems


def check(problems: list[str]) -> None:
    """Fails if one of this run's partitions is blocked, or a file was refused. All else is published regardless."""
    for problem in problems:
        log.error("%s", problem)
    if problems:
        raise AirflowFailException(problems[0] + (f" ({len(problems) - 1:,} more are above.)" if problems[1:] else ""))


def period_of(spec: Spec, run: Any, form: Mapping[str, Any]) -> "api.Dates | api.Interval":
    """The run's data interval, or the dates of its form where those replace it."""
    from shardline import api

    if spec.partition is None:  # its form has no dates
        return api.Dates()
    start, end = run.data_interval_start, run.data_interval_end
    dates = api.Dates.parse(form.get("start") or None, form.get("end") or None)
    # The trigger form fills in a logical date by itself, and with it an interval that nobody asked for.
    if start == end or (dates != api.Dates() and run.run_type not in ("scheduled", "backfill")):
        return dates
    return api.Interval(start, end)
