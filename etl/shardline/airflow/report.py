"""Serves the Release tab to those who may read the dataset's DAG."""

import base64
import hashlib
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from airflow.api.common.trigger_dag import trigger_dag
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models import DagModel, DagRun
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from fastapi import Depends, FastAPI, Form, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from sqlalchemy import select
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException as StarletteHTTPException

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


def _is_rolling_back(dag_id: str) -> bool:
    with create_session() as session:
        runs = select(DagRun.conf).where(DagRun.dag_id == dag_id, DagRun.state.in_(("queued", "running")))
        return any(conf and conf.get("rollback") for conf in session.scalars(runs))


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
# Not every browser hands a page's theme on to its frames. And a frame has no address, so the page's keeps its query.
_SCRIPT = """
if (parent !== window) {
  const outer = parent.document.documentElement;
  const follow = () => document.documentElement.style.colorScheme = outer.style.colorScheme;
  follow();
  new MutationObserver(follow).observe(outer, {attributes: true});

  const {pathname, search, hash} = parent.location, isFirst = !frameElement.dataset.opened;
  frameElement.dataset.opened = "yes";
  if (isFirst && hash.startsWith("#view=")) {
    location.replace(`${location.pathname}?${hash.slice(1)}`);
  } else {
    const own = location.search.startsWith("?view=") ? `#${location.search.slice(1)}` : "";
    parent.history.replaceState(parent.history.state, "", pathname + search + own);
  }
}
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
# The page shares Airflow's origin and shows users' data, so the server forbids every other script.
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{_SCRIPT_HASH}'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@app.exception_handler(StarletteHTTPException)
def refusal(request: Request, error: StarletteHTTPException) -> Response:
    """A person reads this, in place of FastAPI's JSON. It names no dataset, as they may not know of it."""
    texts = {
        401: "You are not logged in.",
        403: "Your login has expired, or lacks the permission for this.",
        404: "There is no such page.",
    }
    login = get_auth_manager().get_url_login() if error.status_code in (401, 403) else None
    page = api.notice_page(None, texts.get(error.status_code, str(error.detail)), _tab("", ""), login)
    return HTMLResponse(page, error.status_code, _HEADERS)


@app.exception_handler(RequestValidationError)
def bad_address(request: Request, error: RequestValidationError) -> Response:
    fault, dag_id = error.errors()[0], request.path_params["dag_id"]
    name = _dataset_of(dag_id) if request.url.path.endswith(dag_id) else None
    return _notice(name or None, dag_id, f"The address is mistyped: {fault['loc'][-1]}: {fault['msg']}.", 422)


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
        return _page(name, dag_id, wanted, run_id, _may_roll_back(name, request, user))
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
    return _page(name, f"{name}_publish", api.PageRequest("release", version), None, False, notice)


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


@app.post("/report/{dag_id}/rollback")
def roll_back(
    dag_id: str,
    release: Annotated[int, Form()],
    request: Request,
    user: GetUserDep,
    partition: Annotated[str, Form()] = "",
) -> Response:
    """Triggers the publish DAG in the user's name. The API server itself writes nothing to the store."""
    name = _dataset_of(dag_id)
    is_from_the_tab = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (name and is_from_the_tab and _may_roll_back(name, request, user)):
        raise HTTPException(403)
    tab = _tab(name, dag_id)
    try:
        api.tab_page(name, location(), api.PageRequest("rollback", release, partition=partition), tab)
    except ShardlineError:  # the page tells why
        return RedirectResponse(f"../{tab.link('rollback', release=release, partition=partition)}", 303)
    trigger_dag(
        tab.publish_dag,
        triggered_by=DagRunTriggeredByType.UI,
        triggering_user_name=user.get_name(),
        conf={"rollback": release, "partitions": partition or None},
    )
    return RedirectResponse(f"../{tab.link('releases')}", 303)


def _may_roll_back(name: str, request: Request, user: BaseUser) -> bool:
    try:
        requires_access_dag("POST", DagAccessEntity.RUN, f"{name}_publish")(request, user)
    except HTTPException:
        return False
    return True


def _dataset_of(dag_id: str) -> str:
    """It is empty for a DAG that is not one of ours."""
    found = re.fullmatch(r"(.+)_(ingest|publish)", dag_id)
    return found[1] if found else ""


def _page(
    name: str, dag_id: str, wanted: api.PageRequest, run_id: str | None, may_roll_back: bool, *notices: str
) -> Response:
    tab, status = replace(_tab(name, dag_id), may_roll_back=may_roll_back), 200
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
        if _is_rolling_back(tab.publish_dag):
            notices += (f"A run of {tab.publish_dag} is rolling back. Reload to see its release.",)
        if wanted.view in ("health", "releases", "rollback") and is_paused(tab.publish_dag):
            notices += (
                f"{tab.publish_dag} is paused, so nothing is published or rolled back until it is switched on.",
            )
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
        what = f"This run has made no release. {outcome.in_vain or ''}".rstrip(". ")
    else:
        what = "The publish after this run made no release" if outcome.followed else "No publish has followed this run"
    return f"{what}. Below is the present state."


def _tab(name: str, dag_id: str) -> api.Tab:
    """Links are relative, so they hold behind a proxy."""
    return api.Tab(dag_id, f"{name}_ingest", f"{name}_publish", words_of_dags(name), _SCRIPT)


def _notice(name: str | None, dag_id: str, text: str, status: int) -> HTMLResponse:
    return HTMLResponse(api.notice_page(name, text, _tab(_dataset_of(dag_id), dag_id)), status, _HEADERS)


def _status_of(error: ShardlineError) -> int:
    return 404 if isinstance(error, UsageError) else 503 if error.retryable else 409
