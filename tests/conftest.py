import gc
import os
import shutil
import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from shardline import api
from tests.helpers import servers
from tests.helpers.every_type import build_every_type
from tests.helpers.history import build_history
from tests.helpers.project import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are loaded, so examples would depend on the other tests.
providers._get_local_constants = lambda constants=providers._local_constants: constants

for name in [name for name in os.environ if name.startswith(("SHARDLINE_", "AIRFLOW", "OPENLINEAGE"))]:
    del os.environ[name]
os.environ.update(servers.cloud_environment())


@pytest.fixture(autouse=True, scope="module")
def frozen_imports():
    """Spares the garbage collector the millions of objects that earlier modules have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def s3_bucket():
    with servers.bucket_server("s3") as url:
        yield url


@pytest.fixture(scope="session")
def gcs_bucket():
    with servers.bucket_server("gs") as url:
        yield url


@pytest.fixture
def s3_folder(s3_bucket):
    return f"{s3_bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def gcs_folder(gcs_bucket):
    return f"{gcs_bucket}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return build_every_type(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="session")
def built_history(tmp_path_factory):
    return build_history(tmp_path_factory.mktemp("history"))


@pytest.fixture
def history(built_history, tmp_path):
    """A copy of the three releases of `build_history`."""
    return Project(shutil.copytree(built_history.folder, tmp_path / "copy")).declare(**built_history.raw)


@pytest.fixture(params=["sqlite", "postgres"])
def on_both(request, history):
    """The same, with each kind of catalog."""
    if request.param == "postgres":
        history.catalog = request.getfixturevalue("postgres").new_database()
        api.recover("data", history.location)
    return history
