"""BigQuery's results as Arrow, and which of its faults a retry can cure."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import sqlalchemy as sa
from google.api_core.exceptions import Forbidden, GoogleAPIError, Unauthorized
from google.auth.exceptions import GoogleAuthError, TransportError

from shardline.sources.sql.client import (
    RELATION,
    ColumnType,
    Parameters,
    Refusal,
    ResultTooLarge,
    Select,
    SqlClient,
    types_of,
)


class BigQuery(SqlClient):
    """Takes whole batches from the Storage API, which BigQuery's cursor would hand out row by row."""

    describes_types = True

    def table(self, table: sa.TableClause) -> sa.FromClause:
        return table.alias(RELATION)

    def header(self, statement: Select, values: Parameters) -> list[str]:
        with _faults_as_sqlalchemys():
            return super().header(statement, values)

    def types(self, statement: Select, values: Parameters) -> dict[str, ColumnType]:
        return types_of(self.sample(statement, values, 0))  # LIMIT 0 is free, and any other bills the whole columns

    def sample(self, statement: Select, values: Parameters, rows: int) -> pa.Table:
        with _faults_as_sqlalchemys(), self.connection.execute(statement.limit(rows), values) as result:
            return result.cursor._query_rows.to_arrow(create_bqstorage_client=False)

    def batches(self, statement: Select, values: Parameters) -> Iterator[pa.Table]:
        with _faults_as_sqlalchemys(), self.connection.execute(statement, values) as result:
            rows, client = result.cursor._query_rows, result.cursor.connection._bqstorage_client
            for batch in rows.to_arrow_iterable(client, max_stream_count=4):
                yield pa.Table.from_batches([batch])


@contextmanager
def _faults_as_sqlalchemys() -> Iterator[None]:
    """The cursor wraps only the service's answers to a query. Timeouts, logins and downloads raise Google's errors."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if "Response too large to return" in str(error.orig) or "responseTooLarge" in str(error.orig):
            raise ResultTooLarge(error.orig) from None
        raise
    except (Forbidden, Unauthorized) as error:
        if "readsessions" in str(error):
            raise Refusal(error, "Grant the role BigQuery Read Session User on the project that is queried.") from None
        raise Refusal(error, "Check the credentials and their roles.") from None
    except (GoogleAPIError, TransportError, OSError) as error:
        raise sa.exc.OperationalError(None, None, error) from None
    except GoogleAuthError as error:
        if error.retryable:
            raise sa.exc.OperationalError(None, None, error) from None
        raise Refusal(error, "Check the credentials.") from None
