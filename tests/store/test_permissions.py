"""Other users of the machine can read a release, and none of the writer's own files."""

import os
import stat
from pathlib import Path

import pytest

from tests.helpers.traces import COLUMNS, csv_lines, rows_of

pytestmark = pytest.mark.heavy

RELEASE = {"releases", "shards", "transforms", "dataset.json"}


def readable(root, bit):
    """The entries of the store under which someone with the `bit` can read a file."""

    def may_read(file):
        return all(path.stat().st_mode & bit for path in (file, *file.parents) if path.is_relative_to(root))

    found = (
        file.relative_to(root) for file in root.rglob("*") if file.is_file() and file.stat().st_size and may_read(file)
    )
    return {(path.relative_to("data") if path.parts[0] == "data" else path).parts[0] for path in found}


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def test_only_a_release_is_open_to_others_also_in_a_store_that_was_open(project, umask):
    project.declare(COLUMNS).drop("a.csv", *csv_lines(rows_of(1)))
    project.run()
    assert readable(project.root, stat.S_IROTH) == readable(project.root, stat.S_IRGRP) == RELEASE
    for path in Path(project.root).rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    project.run()
    assert readable(project.root, stat.S_IROTH) == RELEASE


def test_a_group_that_may_write_shares_the_store(project, umask):
    umask(0o002)
    project.declare(COLUMNS).drop("a.csv", *csv_lines(rows_of(1)))
    project.run()
    assert readable(project.root, stat.S_IROTH) == RELEASE
    assert readable(project.root, stat.S_IWGRP) >= {"sources", "staged", "catalog.sqlite"}
