"""Throwaway warehouses on loopback: MariaDB, and emulators of Snowflake and BigQuery."""

import getpass
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import sqlalchemy as sa
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.helpers.servers import PASSWORD, free_port, missing, serving

# fakesnow does not work with Snowflake's connector 5, which constraints.txt pins: it imports modules that 5 lacks, and
# its answer to a login has no master token, which 5 demands. So both sides run on connector 4.
_CONNECTOR = "snowflake-connector-python==4.8.1"
FAKESNOW = ["fakesnow[server]==0.12.1", _CONNECTOR, "duckdb==2.0.1", "sqlglot==30.22.0"]
SNOWFLAKE_CLIENT = [
    _CONNECTOR,
    "snowflake-sqlalchemy==1.11.1",
    "sqlalchemy<2.1",  # that dialect cannot be imported under 2.1
    "asn1crypto",
    "filelock",
    "platformdirs",
    "pyopenssl==26.5.1",
]
UV = Path(sys.executable).with_name("uv")
# bqemulator does not resolve with constraints.txt. It starts only with DuckDB's spatial extension, which it would
# download unless that is installed. DuckDB checks the extension's signature, and needs the same version.
BQEMULATOR = ["bqemulator==1.4.0", "duckdb==1.5.5", "duckdb-extension-spatial==1.5.5", "sqlglot==30.11.0", "numpy"]
_INSTALL_SPATIAL = """
import duckdb, duckdb_extension_spatial, pathlib
[file] = pathlib.Path(duckdb_extension_spatial.__file__).parent.rglob("*.duckdb_extension")
duckdb.install_extension(str(file))
"""


def execute(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def new_key():
    return rsa.generate_private_key(65537, 2048)


def pem_of(key, passphrase=None):
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


def write_certificate(file):
    """A self-signed certificate for a host that is not this one. Its key is written beside it, as `.key`."""
    key, now = new_key(), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{file.stem}.invalid")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    file.with_suffix(".key").write_bytes(pem_of(key))
    return file


@contextmanager
def mariadb_server(folder):
    """Yields the URL of the database `shop`. The server's certificate is `folder / "server.pem"`."""
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or missing("MariaDB is not installed")
    common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", "--innodb-log-file-size=4M"]
    subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True)
    (folder / "init.sql").write_text(
        f"CREATE DATABASE shop;\nCREATE USER tester IDENTIFIED BY '{PASSWORD}';\n"
        "GRANT ALL ON *.* TO tester WITH GRANT OPTION;\n"
    )
    port, certificate = free_port(), write_certificate(folder / "server.pem")
    options = {
        "bind-address": "127.0.0.1",
        "port": port,
        "socket": folder / "socket",
        "init-file": folder / "init.sql",
        "default-time-zone": "+09:00",
        "ssl-cert": certificate,
        "ssl-key": certificate.with_suffix(".key"),
    }
    with serving([server, *common, "--skip-name-resolve", *(f"--{k}={v}" for k, v in options.items())], port):
        yield f"mysql+pymysql://tester:{PASSWORD}@127.0.0.1:{port}/shop"


def environment_with(requirements, folder):
    """The Python of a new environment in `folder`."""
    python = folder / "venv/bin/python"
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", python, *requirements], check=True)
    return python


@contextmanager
def fakesnow_server(folder):
    """Installs fakesnow in `folder`, and yields its port. It speaks plain HTTP, and accepts any login."""
    python, port = environment_with(FAKESNOW, folder), free_port()
    command = [python, "-m", "uvicorn", "fakesnow.server:app", "--host", "127.0.0.1", "--port", port]
    with serving(command, port, env={"HOME": str(folder), "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}, cwd=folder):
        yield port


def snowflake_on_loopback(dialect, record, arguments, options):
    """A `do_connect` listener. It has the client speak plain HTTP, which no URL can ask for, and report nothing."""
    if dialect.name == "snowflake":
        assert options["host"] == "127.0.0.1"
        assert os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] == "true"
        quiet = {"CLIENT_TELEMETRY_ENABLED": False, "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False}
        options.update(protocol="http", platform_detection_timeout_seconds=0.0, session_parameters=quiet)


@contextmanager
def older_snowflake_client(folder):
    """Yields a function that makes a call in a process whose Snowflake client is SNOWFLAKE_CLIENT."""
    install = [UV, "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", folder / "client"]
    subprocess.run([*install, *SNOWFLAKE_CLIENT], check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with mock.patch.object(sys, "path", [str(folder / "client"), *sys.path]):  # the process starts with ours
            process.submit(_stay_on_loopback, folder).result()
        yield lambda function, *arguments: process.submit(function, *arguments).result()


def _stay_on_loopback(folder):
    os.environ.update(SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true", SNOWFLAKE_HOME=str(folder), HOME=str(folder))
    sa.event.listen(sa.Engine, "do_connect", snowflake_on_loopback)


@contextmanager
def bigquery_server(folder):
    """Installs bqemulator in `folder`, and yields the port of its REST API."""
    python = environment_with(BQEMULATOR, folder)
    environment = {"HOME": str(folder), "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"}
    subprocess.run([python, "-c", _INSTALL_SPATIAL], check=True, env=environment)
    rest, storage = free_port(), free_port()
    addresses = ["--rest-host", "127.0.0.1", "--rest-port", rest, "--grpc-host", "127.0.0.1", "--grpc-port", storage]
    with serving([python.with_name("bqemulator"), "start", *addresses], rest, env=environment, cwd=folder):
        yield rest
