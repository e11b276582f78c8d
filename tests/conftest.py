import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests import servers
from tests.project import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("SHARDLINE_", "AIRFLOW", "OPENLINEAGE"))]:
    del os.environ[name]
os.environ.update(servers.cloud_environment())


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
