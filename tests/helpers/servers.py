"""Throwaway servers on loopback: PostgreSQL, S3 and GCS."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from examples.private_postgres import find_binaries, free_port, private_postgres

PASSWORD = "s3cret-pw"


def missing(reason):
    """Skips the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def serving(command, port, seconds=60, **options):
    """Runs a server until the block ends. It enters once the port is open."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        try:
            deadline = time.monotonic() + seconds
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()
            process.wait()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def postgres_server():
    return private_postgres(find_binaries() or missing("PostgreSQL's initdb is not installed"), "tester", PASSWORD)


def cloud_environment():
    """Points every cloud client at loopback, with dummy credentials. Set before any test, served on demand."""
    s3, gcs = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    return {
        "AWS_ENDPOINT_URL": s3,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": gcs,
        "FSSPEC_GS": json.dumps({"token": "anon", "project": "dummy"}),
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it would call a second, gRPC endpoint
        "GOOGLE_CLOUD_PROJECT": "dummy",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": gcs.removeprefix("http://"),
        "GCE_METADATA_IP": gcs.removeprefix("http://"),
    }


@contextmanager
def bucket_server(protocol):
    """Yields the URL of an empty bucket."""
    import fsspec

    port = int(os.environ["AWS_ENDPOINT_URL" if protocol == "s3" else "STORAGE_EMULATOR_HOST"].rpartition(":")[2])
    module = (
        ["moto.server", "-H", "127.0.0.1", "-p", port] if protocol == "s3" else ["tests.helpers.gcs_emulator", port]
    )
    with serving([sys.executable, "-m", *module], port, cwd=Path(__file__).parents[2]):
        if protocol == "s3":
            fsspec.filesystem("s3").mkdir("bucket")
        yield f"{protocol}://bucket"
