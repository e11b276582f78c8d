"""After each fault the last release verifies, and a rerun ends as an undisturbed run does. See faults.py."""

import json
import subprocess
import sys

import pytest

from tests.helpers import servers
from tests.helpers.project import REPOSITORY

pytestmark = pytest.mark.system


def faults(mode, story, folder, *wrapper):
    command = [*wrapper, sys.executable, "-m", "tests.helpers.faults", mode, story, folder]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(result.stdout)


def test_a_kill_at_every_write_and_commit(tmp_path):
    survived = faults("kill", "night", tmp_path)
    assert survived.keys() == {"ingest", "publish", "gc"}
    assert min(survived.values()) > 10


def test_a_kill_at_every_step_of_an_erasure(tmp_path):
    assert faults("kill", "erasure", tmp_path)["erase"] > 40


def test_a_full_disk_exits_1_and_harms_nothing(tmp_path):
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && exec "$@"', tmp_path / "disk"]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        servers.missing("a small file system cannot be mounted in a namespace here")
    survived = faults("fill", "night", tmp_path, *mounted)
    assert min(survived["ingest"], survived["publish"]) >= 2
