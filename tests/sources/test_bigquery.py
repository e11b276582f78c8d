"""The real dialect, cursor and row iterator, over a mock client. Nothing here opens a connection."""

from datetime import UTC, datetime
from unittest import mock

import pyarrow as pa
import pytest

pytestmark = pytest.mark.heavy


def test_bounds_are_timestamps_and_rows_come_from_the_storage_api(project, monkeypatch):
    from google.cloud import bigquery
    from google.cloud.bigquery import _pandas_helpers
    from google.cloud.bigquery.table import RowIterator
    from sqlalchemy_bigquery import BigQueryDialect

    schema = [bigquery.SchemaField("id", "INTEGER"), bigquery.SchemaField("at", "TIMESTAMP")]
    table, queries = bigquery.TableReference.from_string("dummy.d.result"), []

    def query_and_wait(query, job_config=None, **_):
        queries.append((" ".join(query.split()), {p.type_: p.value for p in job_config.query_parameters}))
        many = ">=" in query
        page = {"rows": [], "totalRows": 10**6 * many} | ({"pageToken": "more"} if many else {})
        return RowIterator(
            client, None, "/rows", schema, table=table, first_page_response=page, total_rows=10**6 * many
        )

    def download(project_id, table, storage, **_):
        assert storage is client._ensure_bqstorage_client()
        yield pa.record_batch({"id": [7], "at": [datetime(2024, 1, 1, 12, tzinfo=UTC)]})

    client = mock.MagicMock(query_and_wait=query_and_wait, default_query_job_config=None, project="dummy")
    monkeypatch.setattr(BigQueryDialect, "create_connect_args", lambda self, url: ([client], {}))
    monkeypatch.setattr(_pandas_helpers, "download_arrow_bqstorage", download)
    source = {"kind": "sql", "url": "bigquery://dummy", "table": "my-project.d.events"}
    project.declare({"id": "int", "at": "timestamp"}, source=source, partition={"column": "at", "start": "2024-01-01"})
    project.ingest("2024-01-01", "2024-01-01")
    assert project.staged("id", "partition") == [(7, "2024-01-01")]
    [(query, parameters)] = [entry for entry in queries if ">=" in entry[0]]
    assert "FROM `my-project`.`d`.`events`" in query
    assert parameters == {"TIMESTAMP": datetime(2024, 1, 2, tzinfo=UTC)}
