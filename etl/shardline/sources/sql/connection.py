"""Connects to a warehouse, and words its faults. No message from here holds the password."""

import base64
import json
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from shardline.database_urls import KEY_PASSPHRASES, has_bare_at_sign, without_passwords
from shardline.errors import RetryableError, ShardlineError, UsageError, suggest
from shardline.formats.values import TRUE_WORDS
from shardline.sources.sql.client import DuckDb, MySql, Redshift, Refusal, SqlClient
from shardline.spec import Spec
from shardline.spec.source import SqlSource
from shardline.telemetry.openlineage import DatasetName
from shardline.wording import install_extra

# Translates MySQL's `ssl_mode` for PyMySQL, which does not know it.

_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_SETTINGS = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")


def with_ssl_mode(spec: Spec, url: sa.URL) -> tuple[sa.URL, dict[str, Any]]:
    """The URL without its TLS settings, and the driver's arguments. A URL without `ssl_mode` is left to the driver."""
    given = {name: values[-1] for name, values in url.normalized_query.items()}
    if "ssl_mode" not in given:
        return url, {}
    mode, bare = given["ssl_mode"].upper(), url.difference_update_query(["ssl_mode", *_SETTINGS])
    if mode not in _MODES:
        raise UsageError(f"{spec.login_place}: there is no ssl_mode {mode!r}. {suggest(mode, _MODES)}")
    if mode == "DISABLED":
        return bare, {"ssl_disabled": True}
    if mode == "PREFERRED" and "ssl_cert" not in given:
        return bare, {}
    try:
        context = ssl.create_default_context(cafile=given.get("ssl_ca"), capath=given.get("ssl_capath"))
        if "ssl_cert" in given:
            context.load_cert_chain(given["ssl_cert"], given.get("ssl_key"), given.get("ssl_key_password", ""))
        if "ssl_cipher" in given:
            context.set_ciphers(given["ssl_cipher"])
    except OSError as error:
        names = ", ".join(name for name in _SETTINGS if name in given)
        raise UsageError(f"{spec.login_place}: TLS cannot be set up: {error}. Check {names}.") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL makes for itself fail it
    context.check_hostname = mode == "VERIFY_IDENTITY"
    context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("VERIFY") else ssl.CERT_NONE
    return bare, {"ssl": context}


# Logs in to Snowflake with a key pair. Its dialect takes a key only as an argument, and no key file from a URL.

_SNOWFLAKE_SWITCHES = ("insecure_mode", "ocsp_fail_open", "json_result_force_utf8_decoding", "client_request_mfa_token")


def _snowflake_settings(spec: Spec, url: sa.URL) -> tuple[sa.URL, dict[str, Any]]:
    """The parameters that its dialect refuses in a URL, or would leave as text, in which `false` is true."""
    given = {name: values[-1] for name, values in url.normalized_query.items()}
    settings: dict[str, Any] = {name: given[name] for name in ("host", "protocol", "token_file_path") if name in given}
    settings |= {name: given[name].lower() in TRUE_WORDS for name in _SNOWFLAKE_SWITCHES if name in given}
    if "session_parameters" in given:
        try:
            settings["session_parameters"] = dict(json.loads(given["session_parameters"]))
        except (ValueError, TypeError):
            raise UsageError(f"{spec.login_place}: session_parameters is no JSON object. Give one.") from None
    return url.difference_update_query(settings), settings


def with_private_key(spec: Spec, url: sa.URL) -> tuple[sa.URL, dict[str, Any]]:
    """The URL without the key and its passphrase, and the driver's arguments. The password may be the passphrase."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    given = {name: values[-1] for name, values in url.normalized_query.items()}
    if "private_key_file" in given:
        file = spec.path_of(given["private_key_file"])
        try:
            content = file.read_bytes()
        except OSError as error:
            # The path is not shown, since the key itself is easily given in its place.
            raise UsageError(
                f"{spec.login_place}: private_key_file cannot be read: {error.strerror}. "
                "The path is relative to the spec."
            ) from None
    elif "private_key" in given:
        content = given["private_key"].encode()
    else:
        return url, {}
    passphrase = next((given[name] for name in KEY_PASSPHRASES if name in given), url.password)
    try:
        content = content if b"-----BEGIN" in content else base64.b64decode(content)
        load = serialization.load_pem_private_key if b"-----BEGIN" in content else serialization.load_der_private_key
        try:
            key = load(content, None)
        except TypeError:  # it is encrypted
            key = load(content, (passphrase or "").encode())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise UsageError(
            f"{spec.login_place}: the private key cannot be opened. Give it as PEM, and its passphrase as the password."
        ) from None
    der = key.private_bytes(serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    bare = url.difference_update_query(["private_key_file", "private_key", *KEY_PASSPHRASES])
    return bare._replace(password=None), {"private_key": der}


_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_EXTRAS = {"postgresql": "postgres", "mariadb": "mysql"}
_EXTRAS |= {name: name for name in ("mysql", "bigquery", "snowflake", "redshift", "duckdb")}
_DATABASES = {"mysql": MySql, "mariadb": MySql, "duckdb": DuckDb, "redshift": Redshift}
# Drivers call these operational, though no retry cures them, and those below not, though one may.
_LASTING = re.compile(
    r"authentication failed|no password supplied|does not exist|CERTIFICATE_VERIFY_FAILED|SSL is required"
)
# PyMySQL calls every fault operational that it has no class for. These are MySQL's and MariaDB's of a lost connection,
# of a lack of memory, disk or connections, of a shutdown, of a lock, and of a query that was killed or timed out.
_MYSQL_OUTAGES = {
    *(1021, 1030, 1037, 1038, 1040, 1041, 1042, 1043, 1047, 1053, 1080, 1114, 1135, *range(1152, 1162), 1184, 1203),
    *(1205, 1213, 1226, 1317, 1412, 1637, 1927, 1969, 3024, 3032, 4031, *range(2000, 2056)),
}
_PASSING = re.compile(
    r"database is locked|Could not set lock|^(429|50[0234]) |rateLimitExceeded|backendError"
    r"|HTTP request failed after retries"
)


@contextmanager
def connect(spec: Spec, source: SqlSource) -> Iterator[SqlClient]:
    url = _resolved_url(spec, source)
    engine, database = _engine(spec, url)
    try:
        with database.opened(engine) as client:
            yield client
    except sa.exc.DBAPIError as error:
        raise _fault(spec, url, error) from None


def _engine(spec: Spec, url: sa.URL) -> tuple[sa.Engine, type[SqlClient]]:
    backend = url.get_backend_name()
    database = _DATABASES.get(backend, SqlClient)
    try:
        if url.drivername == "postgresql+psycopg":
            from shardline.sources.sql.postgres import Postgres

            database = Postgres
        elif backend == "bigquery":
            from shardline.sources.sql.bigquery import BigQuery

            database = BigQuery
        bare, arguments = _driver_arguments(spec, url)
        return sa.create_engine(bare, poolclass=sa.NullPool, hide_parameters=True, connect_args=arguments), database
    except UsageError:
        raise
    except (ImportError, sa.exc.NoSuchModuleError):
        ours = backend in _EXTRAS and url.drivername in (backend, _DRIVERS.get(backend))
        step = install_extra(_EXTRAS[backend]) if ours else "Install its SQLAlchemy dialect."
        raise UsageError(f"{spec.login_place}: there is no driver for {url.drivername}. {step}") from None
    except Exception as error:  # some dialects look for credentials here, and raise their own errors
        raise UsageError(f"{spec.login_place}: {_cause(url, error)}. Check the address and credentials.") from None


def _driver_arguments(spec: Spec, url: sa.URL) -> tuple[sa.URL, dict[str, Any]]:
    """What the driver needs besides the URL, and the URL without what was moved there."""
    backend = url.get_backend_name()
    if backend == "snowflake":
        url, settings = _snowflake_settings(spec, url)
        url, key = with_private_key(spec, url)
        return url, settings | key
    if url.drivername.endswith("+pymysql"):
        return with_ssl_mode(spec, url)
    if backend == "duckdb":
        return url, {"read_only": bool(url.database)}
    if backend == "sqlite":
        return url, {"check_same_thread": False}  # the first connection moves to a reader's thread
    if url.drivername == "postgresql+psycopg" and "connect_timeout" not in url.query:
        return url, {"connect_timeout": 30}
    return url, {}


def _fault(spec: Spec, url: sa.URL, error: sa.exc.DBAPIError) -> ShardlineError:
    cause = _cause(url, error.orig)
    operational = error.connection_invalidated or isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
    if url.get_backend_name() in ("mysql", "mariadb") and (code := re.match(r"\((\d{4}),", cause)):
        operational = int(code[1]) in _MYSQL_OUTAGES
    served = url.get_backend_name() not in ("sqlite", "duckdb")
    if _PASSING.search(cause) or (operational and served and not _LASTING.search(cause)):
        return RetryableError(f"The warehouse failed: {cause}. Run again when it is back.")
    connection = getattr(spec.source, "connection", None)
    login = f"the Connection {connection!r} under Admin > Connections" if connection else "`url`"
    advice = error.advice if isinstance(error, Refusal) else f"Check {login}, and `table` or `query`."
    if "standard_conforming_strings" in cause:
        how = f'put "redshift": true in the extra of {login}' if connection else "begin `url` with redshift://"
        advice = f"For Redshift, {how}."
    return UsageError(f"{spec.source_place}: the warehouse says: {cause}. {advice}")


def _cause(url: sa.URL, error: BaseException | None) -> str:
    return without_passwords(re.split(r"\n+LINE \d+:", str(error))[0], url)


def _resolved_url(spec: Spec, source: SqlSource) -> sa.URL:
    if source.url is None:
        raise UsageError(f"{spec.source_place}.connection: only Airflow knows it. Outside Airflow, use `url`.")
    text = _expanded(spec, source.url) if source.url_is_template else source.url
    if has_bare_at_sign(text):
        raise UsageError(f"{spec.login_place}: write an @ in the password as %40, or use ${{NAME}} for it.")
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(f"{spec.login_place}: this is no SQLAlchemy URL, such as sqlite:///data.db.") from None
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    if url.get_backend_name() in ("sqlite", "duckdb") and url.database == ":memory:":
        return url._replace(database=None)
    if url.get_backend_name() in ("sqlite", "duckdb") and url.database:
        file = spec.path_of(url.database)
        if not file.is_file():
            raise UsageError(f"{spec.login_place}: {file} does not exist. The path is relative to the spec.")
        return url.set(database=str(file))
    return url


def _expanded(spec: Spec, template: str) -> str:
    """A variable that stands for a user, a password or a parameter's value may hold any characters."""

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"{spec.login_place}: the environment has no {match[1]}. Set it.")
        before, after = template[: match.start()], template[match.end() :]
        is_value = ("://" in before and "@" in after) or re.search(r"[?&][^&=]+=[^&]*$", before)
        return quote(os.environ[match[1]], safe="") if is_value else os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, template)


# Names a warehouse table as OpenLineage does.


def table_name(spec: Spec, source: SqlSource) -> DatasetName:
    table = source.table or f"{spec.name}_query"
    try:
        url = _resolved_url(spec, source)
    except UsageError:  # a publish needs no warehouse
        return "sql", table
    backend = url.get_backend_name()
    if backend == "postgresql":
        return f"postgres://{url.host}:{url.port or 5432}", _qualified(table, url.database, "public")
    if backend == "redshift":
        cluster = re.sub(r"^([^.]+)\.[^.]+\.([^.]+)\.redshift(-serverless)?\.amazonaws\..*", r"\1.\2", url.host or "")
        return f"redshift://{cluster}:{url.port or 5439}", _qualified(table, url.database, "public")
    if backend in ("mysql", "mariadb"):
        return f"mysql://{url.host or 'localhost'}:{url.port or 3306}", _qualified(table, url.database)
    if backend == "bigquery":
        return backend, _qualified(table, url.host, url.database)
    if not url.host:
        return f"{backend}://{url.database or ''}", table
    address = f"{url.host}:{url.port}" if url.port else url.host
    database, _, schema = (url.database or "").partition("/")
    return f"{backend}://{address}", _qualified(table, database, schema)


def _qualified(table: str, *defaults: str | None) -> str:
    """A table's full name. The defaults, outermost first, stand in for the parts that `table` does not give."""
    parts = table.split(".")
    return ".".join(filter(None, [*defaults[: max(len(defaults) + 1 - len(parts), 0)], *parts]))
