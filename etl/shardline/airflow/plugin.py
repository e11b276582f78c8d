"""Adds the tab "Release" to Airflow's pages of DAGs and runs. Airflow finds it by an entry point."""

from typing import Any
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

_PREFIX = "/shardline"


async def _report_app(scope: Any, receive: Any, send: Any) -> None:
    # Every Airflow process loads plugins, and only the API server needs FastAPI and `api`.
    from shardline.airflow.report import app

    await app(scope, receive, send)


def _tab(destination: str, query: str) -> dict[str, str]:
    base = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    return {
        "name": "Release",
        "destination": destination,
        "href": f"{base}{_PREFIX}/report/{{DAG_ID}}{query}",
        "url_route": f"shardline-{destination.replace('_', '-')}",
    }


class ShardlinePlugin(AirflowPlugin):
    name = "shardline"
    fastapi_apps = [{"name": "Shardline reports", "app": _report_app, "url_prefix": _PREFIX}]
    external_views = [_tab("dag", ""), _tab("dag_run", "?run_id={RUN_ID}")]
