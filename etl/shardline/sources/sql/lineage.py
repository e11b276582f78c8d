"""Names a warehouse table as OpenLineage does."""

from shardline.errors import UsageError
from shardline.sources.sql.connection import resolved_url
from shardline.spec import Spec
from shardline.spec.source import SqlSource
from shardline.telemetry.openlineage import DatasetName


def table_name(spec: Spec, source: SqlSource) -> DatasetName:
    table = source.table or f"{spec.name}_query"
    try:
        url = resolved_url(spec, source)
    except UsageError:  # a publish needs no warehouse
        return "sql", table
    backend = url.get_backend_name()
    if backend == "postgresql":
        qualified = table if "." in table else f"public.{table}"
        return f"postgres://{url.host}:{url.port or 5432}", f"{url.database}.{qualified}"
    if backend == "bigquery":
        return backend, ".".join([*filter(None, [url.host, url.database]), *table.split(".")][-3:])
    if not url.host:
        return f"{backend}://{url.database or ''}", table
    address = f"{url.host}:{url.port}" if url.port else url.host
    return f"{backend}://{address}", ".".join(filter(None, [(url.database or "").replace("/", "."), table]))
