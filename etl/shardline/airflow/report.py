"""Serves a release's report to those who may see its DAG."""

from html import escape

from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from shardline import api
from shardline.airflow.tasks import location
from shardline.errors import ShardlineError, UsageError

# Airflow asks for no login on a plugin's routes by itself.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET"))])

# The page shares Airflow's origin and shows users' data, so the server forbids scripts too.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}


@app.get("/report/{dag_id}")
def report(dag_id: str, run_id: str | None = None) -> HTMLResponse:
    """The release that a publish run made, or else the newest."""
    name, _, half = dag_id.rpartition("_")
    if half not in ("ingest", "publish"):
        return _notice("This tab shows releases on the pages of Shardline's ingest and publish DAGs.", 404)
    try:
        if run_id and half == "publish":
            if (version := api.version_made_by(name, location(), dag_id, run_id)) is None:
                return _notice("This run has made no release. The DAG's own page shows the newest.", 404)
            name = f"{name}@{version}"
        return HTMLResponse(api.report_page(name, location()), headers=_HEADERS)
    except UsageError as error:
        return _notice(f"There is no release to show. {error}", 404)
    except ShardlineError as error:
        return _notice(str(error), 503 if error.retryable else 500)


def _notice(text: str, status: int) -> HTMLResponse:
    style = "margin: 2em; font: 15px system-ui; color: CanvasText; background: Canvas; color-scheme: light dark"
    page = f'<!doctype html><meta charset="utf-8"><body style="{style}"><p>{escape(text)}</p>'
    return HTMLResponse(page, status, _HEADERS)
