"""What the DAGs' tasks do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardline.errors import ShardlineError
from shardline.spec import load_spec
from shardline.spec.windows import Window

if TYPE_CHECKING:
    from shardline.pipeline.work import Work


def extract(spec: str) -> dict[str, Any]:
    from shardline.pipeline.extract import extract

    with _work(spec, "extract") as work:
        return {"drops": extract(work, _windows(work)), "refused": work.refused}


def validate(spec: str, extracted: dict[str, Any]) -> list[str]:
    from shardline.pipeline.api import problems
    from shardline.pipeline.ingest import stage_drops

    with _work(spec, "validate") as work:
        work.refused.update(extracted["refused"])
        stage_drops(work, extracted["drops"], _windows(work))
        return problems(work)


def check(problems: list[str]) -> None:
    if problems:
        raise AirflowFailException("\n".join(problems))


def prepare(spec: str, step: Literal["fit", "convert"]) -> None:
    from shardline.pipeline.publish import publish

    with _work(spec, step) as work:
        publish(work, until=step)


def commit(spec: str) -> dict[str, Any]:
    from shardline.pipeline.publish import publish

    with _work(spec, "commit") as work:
        report = publish(work)
    if not report["published"]:
        raise AirflowSkipException("Nothing changed.")
    context = get_current_context()
    context["outlet_events"][context["outlets"][0]].extra = {key: report[key] for key in ("version", "manifest")}
    return report


@contextmanager
def _work(spec: str, command: str) -> Iterator["Work"]:
    from shardline.pipeline.work import Caller, start_work

    run = get_current_context()["dag_run"]
    try:
        with start_work(load_spec(spec), command, Caller(dag_id=run.dag_id, dag_run_id=run.run_id)) as work:
            yield work
    except ShardlineError as error:
        if error.retryable:
            raise
        raise AirflowFailException(str(error)) from None


def _windows(work: "Work") -> list[Window] | None:
    """The partitions that end within the run's data interval, its end included."""
    run, partitioning = get_current_context()["dag_run"], work.spec.partition
    if partitioning is None or run.data_interval_start is None or run.data_interval_start == run.data_interval_end:
        return None
    windows = partitioning.windows(run.data_interval_start, run.data_interval_end)
    return [window for window in windows if window.end <= run.data_interval_end]
