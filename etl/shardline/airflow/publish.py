"""The tasks of `<name>_publish`. Their docstrings show in Airflow."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardline.airflow.tasks import as_task, call, failing_for_good, for_dags, location, log, names_in, partition_ranges
from shardline.errors import RetryableError
from shardline.spec import load_spec
from shardline.wording import counted, spans

if TYPE_CHECKING:
    from shardline import api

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
    if not _is_rollback():
        _publish_until("fit", spec)


def convert(spec: str) -> None:
    """Writes the shards that the last release does not have."""
    if not _is_rollback():
        _publish_until("convert", spec)


def commit(spec: str) -> list[dict[str, Any]]:
    """Makes the release if anything has changed, or rolls back. It lists the releases that are not announced yet."""
    from shardline import api

    name = _roll_back(spec) if _is_rollback() else _commit(spec)
    with failing_for_good():
        return [release.as_json() for release in api.unannounced(name, location())[:_MOST_ANNOUNCEMENTS]]


def announce(name: str, release: dict[str, Any]) -> None:
    """Emits one release's asset event. Airflow stores the event together with this task's success."""
    context = get_current_context()
    context["release_name"] = f"{name}@{release['version']}"
    context["outlet_events"][context["outlets"][0]].extra = release


def record_announcements(name: str, releases: list[dict[str, Any]]) -> None:
    """Notes in the catalog that the events are out. Until then, every run announces these releases again."""
    from shardline import api

    with failing_for_good():
        api.mark_announced(name, location(), [release["version"] for release in releases])


def apply_retention(spec: str) -> None:
    """Removes the releases and files that the spec's `retention` does not keep."""
    from shardline import api

    with failing_for_good():
        loaded = load_spec(spec)
        if not (kept := loaded.retention):
            return
        try:
            freed = api.gc(loaded.name, location(), keep=kept.releases, grace_days=kept.grace_days)
        except RetryableError as error:  # mostly a running ingest. Retries would hold up the next publish.
            raise AirflowSkipException(f"Left to the next run: {error}") from None
    log.info("Releases removed: %s.", spans(freed.removed) or "none")
    log.info("Freed %s in %s.", counted(freed.bytes, "byte"), counted(freed.files, "file"))
    if freed.problems:
        raise AirflowFailException(" ".join(freed.problems))


def _publish_until(step: "api.LastStep", spec: str) -> "api.PublishResult":
    from shardline import api

    form = get_current_context()["params"]
    request = api.RefitRequest(form["refit"], form["reset_vocabulary"])
    return call(partial(api.publish_until, step, request=request, allow_shrink=form["allow_shrink"]), spec)


def _commit(spec: str) -> str:
    result = _publish_until("commit", spec)
    if result.findings.held:
        raise AirflowFailException(for_dags(result.findings.held))
    if result.published:
        log.info("Published %s@%s: %s.", result.dataset, result.version, counted(result.rows.written, "row"))
        log.info("Partitions: %s converted, %s reused.", result.partitions.converted, result.partitions.reused)
        log.info("Shards: %s written, %s reused.", result.shards.written, result.shards.reused)
    else:
        log.info("Nothing has changed, so there is no new release.")
    if result.partitions.blocked:
        log.warning("Blocked: %s.", partition_ranges(spec, result.partitions.blocked))
    return result.dataset


def _is_rollback() -> bool:
    form = get_current_context()["params"]
    if form["partitions"] and form["rollback"] is None:
        raise AirflowFailException('"Partitions to roll back" needs "Roll back to release". Trigger a new run.')
    return form["rollback"] is not None


def _roll_back(spec: str) -> str:
    from shardline import api

    context = get_current_context()
    form, by = context["params"], context["dag_run"].triggering_user_name or context["dag_run"].run_id
    with as_task(spec) as (loaded, caller):
        reference, partitions = f"{loaded.name}@{form['rollback']}", names_in(form["partitions"])
        result = api.rollback(reference, caller, partitions, by=by, runner=loaded.runner)
    for note in result.notes:
        log.warning("%s", for_dags(note))
    if result.published:
        changed = partition_ranges(spec, result.changed) or "no rows"
        log.info(
            "Published %s@%s, rolled back to %s by %s. It changes %s.",
            result.dataset,
            result.version,
            result.to,
            by,
            changed,
        )
    else:
        log.info("The newest release has those rows already.")
    return result.dataset
