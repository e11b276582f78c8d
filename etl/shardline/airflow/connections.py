"""Turns the Airflow Connections that a spec names into their warehouses' URLs."""

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from shardline.errors import UsageError
from shardline.spec import Spec
from shardline.spec.source import SourceSection, SqlSource

_DIALECTS = {"postgres": "postgresql"}
_FOR_HOOKS = ("cursor", "iam", "redshift", "aws_conn_id")  # extras that no driver knows


def with_connection(spec: Spec, *, needed: bool) -> Spec:
    """Puts each Connection's URL in the spec. Unless `needed`, they only serve lineage events, and may be missing."""

    def connected(source: SourceSection, key: str) -> dict[str, SourceSection]:
        if not isinstance(source, SqlSource) or source.connection is None:
            return {}
        try:
            return {"source": source.model_copy(update={"url": url_of(Connection.get(source.connection))})}
        except AirflowNotFoundException:
            if not needed:
                return {}
            raise UsageError(
                f"{spec.file}: {key}.connection: Airflow has no Connection {source.connection!r}. "
                "Add it under Admin > Connections."
            ) from None

    lookups = {
        name: lookup.model_copy(update=connected(lookup.source, f"lookups.{name}.source"))
        for name, lookup in spec.lookups.items()
    }
    return spec.model_copy(update={"lookups": lookups, **connected(spec.source, "source")})


def url_of(connection: Connection) -> str:
    """A Connection as a SQLAlchemy URL, with its password. `get_uri` gives none, and hooks need a provider each."""
    from sqlalchemy import URL

    extra = {key: value for key, value in connection.extra_dejson.items() if key not in _FOR_HOOKS}
    dialect = extra.pop("sqlalchemy_scheme", None) or _DIALECTS.get(connection.conn_type, connection.conn_type)
    extra |= extra.pop("sqlalchemy_query", {})
    host, database = connection.host, connection.schema
    if dialect in ("sqlite", "duckdb"):
        host, database = None, host or database
    elif dialect == "snowflake":
        host = ".".join(filter(None, [extra.pop("account", None), extra.pop("region", None)])) or host
        database = "/".join(filter(None, [extra.pop("database", None), database]))
    query = {key: str(value) for key, value in extra.items() if value not in (None, "") and value is not False}
    login, password = connection.login or None, connection.password or None
    url = URL.create(dialect or "generic", login, password, host or None, connection.port, database or None, query)
    return url.render_as_string(hide_password=False)
