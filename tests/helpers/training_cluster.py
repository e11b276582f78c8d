"""Runs the workers of one job. TensorFlow listens on all interfaces, so they get a network of their own."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers.project import REPOSITORY
from tests.helpers.servers import missing

ISOLATED = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def run_workers(count, *command):
    """The last line that each printed."""
    try:
        subprocess.run([*ISOLATED, "ip", "link", "set", "lo", "up"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        missing("a network namespace cannot be made here (it takes `unshare` and `ip`)")
    launch = [*ISOLATED, sys.executable, "-m", "tests.helpers.training_cluster", count, *command]
    result = subprocess.run(list(map(str, launch)), capture_output=True, text=True, cwd=REPOSITORY)
    if result.returncode:
        pytest.fail(result.stderr[-6000:])
    return json.loads(result.stdout)


def _launch(count, command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    cluster = {"worker": [f"127.0.0.1:{20000 + index}" for index in range(count)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(count)]
    plain = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    workers = [
        subprocess.Popen(
            [sys.executable, *command], env=plain | {"TF_CONFIG": config}, stdout=subprocess.PIPE, text=True
        )
        for config in configs
    ]
    try:
        print(json.dumps([worker.communicate(timeout=120)[0].strip().rpartition("\n")[2] for worker in workers]))
    finally:
        for worker in workers:
            worker.kill()
    sys.exit(any(worker.returncode for worker in workers))


if __name__ == "__main__":
    _launch(int(sys.argv[1]), sys.argv[2:])
