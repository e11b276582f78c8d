import shutil

import pytest

from shardline.pipeline.recover import recover
from tests.history import build_history
from tests.project import Project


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
        recover("data", history.location)
    return history
