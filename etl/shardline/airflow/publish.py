"""The tasks of `<name>_publish`. Their docstrings show in Airflow."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from shardline.airflow.running import failing_for_good, location, log, working
from shardline.errors import RetryableError
from shardline.progress import counted, listed, spans
from shardline.spec import load_spec

if TYPE_CHECKING:
    from shardline.pipeline.work import Work

POKE_SECONDS = 20
_MOST_ANNOUNCEMENTS = 1000  # Airflow maps a task over at most 1,024 values. The next run takes the rest.


def wait_for_ingest(dag_id: str, max_wait: float) -> bool:
    """Waits until no ingest is running, so that a backfill gives one release."""
    context = get_current_context()

    def runs() -> tuple[int, int]:
        # Queued first, so that a run which starts between the two counts is not missed.
        queued, running = (context["ti"].get_dr_count(dag_id, states=[state]) for state in ("queued", "running"))
        return queued, running

    queued, running = runs()
    if not queued and not running:
        return True
    if (datetime.now(UTC) - context["dag_run"].start_date).total_seconds() >= max_wait:
        log.warning("%s is still busy after the longest wait. Publishing what is staged.", dag_id)
        return True
    if not running:
        time.sleep(POKE_SECONDS)
        if runs() == (queued, 0):
            log.warning("%s has %s that nothing starts, as in a paused backfill.", dag_id, counted(queued, "run"))
            return True
    log.info("%s has %s running and %s queued.", dag_id, counted(running, "run"), queued)
    return False


def fit(spec: str) -> None:
    """Builds a new transform, if the refit policy or the form asks for one."""
    with working(spec, "fit") as work:
        _publish(work, "fit")


def convert(spec: str) -> None:
    """Writes the shards that the last release does not have."""
    with working(spec, "convert") as work:
        _publish(work, "convert")


def commit(spec: str) -> list[dict[str, Any]]:
    """Makes the release, if anything has changed, and lists the releases that are not announced yet."""
    from shardline.pipeline.announce import unannounced

    with working(spec, "commit") as work:
        report = _publish(work, "commit")
        partitions = report["partitions"]
        if report["published"]:
            log.info(
                "Published %s@%s: %s.", work.spec.name, report["version"], counted(report["rows"]["written"], "row")
            )
            log.info("Partitions: %s converted, %s reused.", partitions["converted"], partitions["reused"])
        else:
            log.info("Nothing has changed, so there is no new release.")
        if partitions["blocked"]:
            log.warning("Blocked: %s.", listed(partitions["blocked"], 10))
        return unannounced(work.dataset)[:_MOST_ANNOUNCEMENTS]


def announce(name: str, release: dict[str, Any]) -> None:
    """Emits one release's asset event. Airflow stores the event together with this task's success."""
    context = get_current_context()
    context["release_name"] = f"{name}@{release['version']}"
    context["outlet_events"][context["outlets"][0]].extra = release


def record_announcements(name: str, releases: list[dict[str, Any]]) -> None:
    """Notes in the catalog that the events are out. Until then, every run announces these releases again."""
    from shardline.pipeline.announce import mark_announced

    with failing_for_good():
        mark_announced(name, location(), [release["version"] for release in releases])


def apply_retention(spec: str) -> None:
    """Removes the releases and files that the spec's `retention` does not keep."""
    from shardline.pipeline.gc import collect

    with failing_for_good():
        loaded = load_spec(spec)
        if not (kept := loaded.retention):
            return
        try:
            freed = collect(loaded.name, location(), keep=kept.releases, grace_days=kept.grace_days)
        except RetryableError as error:  # mostly a running ingest. Retries would hold up the next publish.
            raise AirflowSkipException(f"Left to the next run: {error}") from None
    log.info("Releases removed: %s.", spans(freed["removed"]) or "none")
    log.info("Freed %s in %s.", counted(freed["bytes"], "byte"), counted(freed["files"], "file"))


def _publish(work: "Work", until: Literal["fit", "convert", "commit"]) -> dict[str, Any]:
    from shardline.pipeline.publish import publish

    form = get_current_context()["params"]
    return publish(work, refit=form["refit"], reset_vocabulary=form["reset_vocabulary"], until=until)
