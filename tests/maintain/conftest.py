"""A dataset with a person to erase."""

import shutil

import pytest

from tests.helpers.erasing import ROWS
from tests.helpers.project import DAILY, Project
from tests.helpers.traces import COLUMNS, csv_lines


@pytest.fixture(scope="session")
def built_nights(tmp_path_factory):
    """Release 1 is from before her time. Release 2 has her in one file of two days, and release 3 in another."""
    project = Project(tmp_path_factory.mktemp("nights")).declare(COLUMNS, partition=DAILY, refit="grow")
    for name, rows in {"1.csv": ROWS[:6], "2-3.csv": ROWS[6:20], "4.csv": ROWS[20:]}.items():
        project.drop(name, *csv_lines(rows))
        project.run()
    return project


@pytest.fixture
def nights(built_nights, tmp_path):
    return Project(shutil.copytree(built_nights.folder, tmp_path / "copy")).declare(**built_nights.raw)
