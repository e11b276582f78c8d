"""The real dialect, cursor and row iterator, over a mock client. Nothing here opens a connection."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pytest

from shardline.errors import RetryableError, UsageError

pytestmark = pytest.mark.heavy

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def service(project, monkeypatch):
    """A table with one row a day. A test may set `on_query(start, end)` and `on_download()` to raise."""
    from google.cloud import bigquery
    from google.cloud.bigquery import _pandas_helpers
    from google.cloud.bigquery.table import RowIterator
    from sqlalchemy_bigquery import BigQueryDialect

    schema = [bigquery.SchemaField("id", "INTEGER"), bigquery.SchemaField("at", "TIMESTAMP")]
    service = SimpleNamespace(queries=[], on_query=mock.Mock(), on_download=mock.Mock())

    def query_and_wait(query, job_config=None, **_):
        many, result = ">=" in query, "nothing"
        if many:
            service.queries.append((" ".join(query.split()), {p.type_ for p in job_config.query_parameters}))
            start, end = sorted(parameter.value for parameter in job_config.query_parameters)
            service.on_query(start, end)
            result = f"{start.day}_{(end - start).days}"
        page = {"rows": [], "totalRows": 10**6 * many} | ({"pageToken": "more"} if many else {})
        table = bigquery.TableReference.from_string(f"dummy.d.{result}")
        return RowIterator(
            client, None, "/rows", schema, table=table, first_page_response=page, total_rows=10**6 * many
        )

    def download(project_id, table, storage, **_):
        assert storage is client._ensure_bqstorage_client()
        service.on_download()
        first, count = map(int, table.table_id.split("_"))
        days = range(first, first + count)
        yield pa.record_batch({"id": days, "at": [NOON + timedelta(day - 1) for day in days]})

    client = mock.MagicMock(query_and_wait=query_and_wait, default_query_job_config=None, project="dummy")
    monkeypatch.setattr(BigQueryDialect, "create_connect_args", lambda self, url: ([client], {}))
    monkeypatch.setattr(_pandas_helpers, "download_arrow_bqstorage", download)
    source = {"kind": "sql", "url": "bigquery://dummy", "table": "my-project.d.events"}
    project.declare({"id": "int", "at": "timestamp"}, source=source, partition={"column": "at", "start": "2024-01-01"})
    return service


def test_bounds_are_timestamps_and_rows_come_from_the_storage_api(project, service):
    project.ingest("2024-01-01", "2024-01-01")
    assert project.staged("id", "partition") == [(1, "2024-01-01")]
    [(query, types)] = service.queries
    assert "FROM `my-project`.`d`.`events`" in query
    assert types == {"TIMESTAMP"}
    service.on_query.assert_called_once_with(datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC))


def test_a_span_halves_until_its_result_fits(project, service):
    from google.api_core.exceptions import Forbidden

    def refuse_large(start, end):
        if (end - start).days > most:
            raise Forbidden("Response too large to return. Consider specifying a destination table.")

    service.on_query, most = refuse_large, 0
    with pytest.raises(UsageError, match=r"Response too large.*finer `grain`"):
        project.ingest("2024-01-01", "2024-01-05")
    most = 2
    assert project.ingest("2024-01-01", "2024-01-05")["ingest"]["drops"] == [f"2024-01-0{n}" for n in range(1, 6)]
    assert project.staged("id") == [1, 2, 3, 4, 5]


def test_a_client_that_ran_out_of_retries_is_retryable(project, service):
    from google.api_core.exceptions import RetryError

    service.on_query.side_effect = RetryError("Timeout of 600.0s exceeded", ConnectionResetError("reset by peer"))
    with pytest.raises(RetryableError, match="reset by peer"):
        project.ingest("2024-01-01", "2024-01-01")


def test_a_missing_read_session_permission_is_no_retry(project, service):
    from google.api_core.exceptions import PermissionDenied

    service.on_download.side_effect = PermissionDenied("the user does not have 'bigquery.readsessions.create'")
    with pytest.raises(UsageError, match=r"bigquery\.readsessions\.create.*BigQuery Read Session User"):
        project.ingest("2024-01-01", "2024-01-01")


@pytest.mark.parametrize("relation", [{"table": "d.id"}, {"query": "SELECT * FROM d.events"}])
def test_no_column_has_the_name_that_stands_for_the_whole_row(project, service, relation):
    project.declare(source={"kind": "sql", "url": "bigquery://dummy"} | relation).ingest("2024-01-01", "2024-01-01")
    [(query, _)] = service.queries
    assert "AS `shardline_rows` WHERE" in query
