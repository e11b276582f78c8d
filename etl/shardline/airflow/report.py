"""Serves the Release tab to those who may read the dataset's DAG."""

import base64
import hashlib
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models import DagModel, DagRun
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, Response
from sqlalchemy import select
from starlette.background import BackgroundTask

from shardline import api
from shardline.airflow.dags import ASSET_PREFIX
from shardline.airflow.tasks import location
from shardline.airflow.words import words_of_dags
from shardline.errors import ShardlineError, UsageError, message_of
from shardline.wording import Message, worded

# What the tab reads of Airflow's own database, which only the API server may do.


def is_paused(dag_id: str) -> bool:
    with create_session() as session:
        return bool(session.scalar(select(DagModel.is_paused).where(DagModel.dag_id == dag_id)))


def _triggering_release(dag_id: str, run_id: str) -> tuple[str, int] | None:
    """The dataset and version of the latest announcement among those that started a run."""
    with create_session() as session:
        run = session.scalar(select(DagRun).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
        announced = [
            (event.timestamp, event.asset.name.removeprefix(ASSET_PREFIX), event.extra["version"])
            for event in (run.consumed_asset_events if run else [])
            if event.asset.name.startswith(ASSET_PREFIX) and isinstance((event.extra or {}).get("version"), int)
        ]
    return max(announced)[1:] if announced else None


# Airflow asks for no login on a plugin's routes by itself.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET"))])

_LONGEST_ERROR = 1200
# Not every browser hands a page's theme on to its frames.
_THEME_SCRIPT = (
    "const outer = parent.document.documentElement;"
    "const follow = () => document.documentElement.style.colorScheme = outer.style.colorScheme;"
    "if (parent !== window) { follow(); new MutationObserver(follow).observe(outer, {attributes: true}); }"
)
_THEME_HASH = base64.b64encode(hashlib.sha256(_THEME_SCRIPT.encode()).digest()).decode()
# The page shares Airflow's origin and shows users' data, so the server forbids every other script.
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{_THEME_HASH}'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@app.get("/report/{dag_id}")
def report(
    dag_id: str,
    wanted: Annotated[api.PageRequest, Depends()],
    request: Request,
    user: GetUserDep,
    run_id: str | None = None,
) -> Response:
    """A run's tab has the release that it made, led to or was triggered by."""
    if name := _dataset_of(dag_id):
        return _page(name, dag_id, wanted, run_id)
    trigger = _triggering_release(dag_id, run_id) if run_id else None
    if trigger is None:
        text = "This tab is for Shardline's ingest and publish DAGs, and for the runs that a release has triggered."
        return _notice(None, dag_id, text, 404)
    name, version = trigger
    try:
        requires_access_dag("GET", param_dag_id=f"{name}_publish")(request, user)
    except HTTPException:
        return _notice(None, dag_id, "You may not read the DAG that made the release which triggered this run.", 403)
    notice = f"This run was triggered by {name}@{version}."
    return _page(name, f"{name}_publish", api.PageRequest("release", version), None, notice)


@app.get("/report/{dag_id}/rows.csv")
def rows(dag_id: str, staging: str) -> Response:
    name, folder = _dataset_of(dag_id), tempfile.TemporaryDirectory()
    file = Path(folder.name, "rows.csv")
    try:
        partition = api.export_rejected(name, location(), staging, file)
    except ShardlineError as error:
        folder.cleanup()
        return _notice(None, dag_id, message_of(error), _status_of(error))
    cleanup = BackgroundTask(folder.cleanup)
    return FileResponse(file, 200, _HEADERS, "text/csv", cleanup, f"{name}-{partition}-failing-rows.csv")


def _dataset_of(dag_id: str) -> str:
    """It is empty for a DAG that is not one of ours."""
    found = re.fullmatch(r"(.+)_(ingest|publish)", dag_id)
    return found[1] if found else ""


def _page(name: str, dag_id: str, wanted: api.PageRequest, run_id: str | None, *notices: str) -> Response:
    tab, status = _tab(name, dag_id), 200
    try:
        if not api.has_dataset(name, location()):
            text = (
                f"{name} has not been ingested yet. Open {tab.ingest_dag}, and press Trigger. If it has run, "
                "give Airflow's API server the same SHARDLINE_ROOT as its tasks."
            )
            return _notice(None, dag_id, text, 404)
        if run_id:
            outcome = api.dag_run_outcome(name, location(), dag_id, run_id)
            notices = (_what_came_of_it(name, outcome, is_ingest=dag_id == tab.ingest_dag),)
            wanted = api.PageRequest("release", outcome.version) if outcome.version else api.PageRequest()
            status = 200 if outcome.version or dag_id == tab.ingest_dag else 404
            tab = replace(tab, blocked=outcome.blocked)
        elif wanted.view == "health" and is_paused(tab.ingest_dag):
            notices = (f"{tab.ingest_dag} is paused, so nothing is read until it is switched on.",)
        page = api.tab_page(name, location(), wanted, replace(tab, notices=notices))
    except ShardlineError as error:
        return _notice(name, dag_id, Message.joined(" ", [*notices, message_of(error)]), _status_of(error))
    return HTMLResponse(page, status, _HEADERS)


def _what_came_of_it(name: str, outcome: "api.DagRunOutcome", *, is_ingest: bool) -> str:
    if outcome.version:
        return f"This run {'led to' if is_ingest else 'made'} {name}@{outcome.version}."
    if outcome.error:
        what = f"This run failed: {worded(outcome.error, words_of_dags(name))[:_LONGEST_ERROR].rstrip('.')}"
    elif not outcome.ended:
        what = "There is no record that this run came to its end. If it is red, its log has the cause"
    elif not is_ingest:
        what = "This run has made no release"
    else:
        what = "The publish after this run made no release" if outcome.followed else "No publish has followed this run"
    return f"{what}. Below is the present state."


def _tab(name: str, dag_id: str) -> api.Tab:
    """Links are relative, so they hold behind a proxy."""
    return api.Tab(dag_id, f"{name}_ingest", f"{name}_publish", words_of_dags(name), _THEME_SCRIPT)


def _notice(name: str | None, dag_id: str, text: str, status: int) -> HTMLResponse:
    return HTMLResponse(api.notice_page(name, text, _tab(_dataset_of(dag_id), dag_id)), status, _HEADERS)


def _status_of(error: ShardlineError) -> int:
    return 404 if isinstance(error, UsageError) else 503 if error.retryable else 500
