"""Runs `shardline run` on a real cluster of worker processes. Beam's services listen on every interface
without a login, so this belongs in network and process namespaces of its own, which also end the workers.

    python -m tests.helpers.beam_cluster dask|portable FOLDER [kill]
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.helpers.servers import serving

PYTHON = [sys.executable, "-m"]


def dask(stack):
    scheduler = [*PYTHON, "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", 8786, "--no-dashboard"]
    stack.enter_context(serving(scheduler, 8786))
    for port in (9001, 9002):
        worker = ["127.0.0.1:8786", "--no-nanny", "--nthreads", 1, "--host", "127.0.0.1", "--worker-port", port]
        stack.enter_context(serving([*PYTHON, "distributed.cli.dask_worker", *worker], port))
    return "DaskRunner", ["dask_client_address=127.0.0.1:8786"], "worker"


def portable(stack):
    stack.enter_context(serving([*PYTHON, "apache_beam.runners.portability.local_job_service_main", "-p", 8099], 8099))
    pool = ["apache_beam.runners.worker.worker_pool_main", "--service_port", 50000]
    stack.enter_context(serving([*PYTHON, *pool], 50000))
    options = ["job_endpoint=localhost:8099", "environment_type=EXTERNAL", "environment_config=localhost:50000"]
    return "PortableRunner", options, "SdkHarness"


def run(folder, runner, options):
    flags = [flag for option in options for flag in ("--beam-option", option)]
    command = [*PYTHON, "shardline", "run", "data.yaml", "--json", "--runner", runner, *flags]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)


def main(kind, folder, kill):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # the pool starts a bare `python`
    with ExitStack() as stack:
        runner, options, mark = {"dask": dask, "portable": portable}[kind](stack)
        driver, found = run(folder, runner, options), {}
        if kill:
            while not list(folder.glob("store/data/receipts/*/*")) and driver.poll() is None:
                time.sleep(0.01)
            workers = [child for child in psutil.Process().children(True) if mark in " ".join(child.cmdline())]
            max(workers, key=lambda worker: worker.cpu_times().user).kill()
            killed_at, found["receipts"] = time.monotonic(), len(list(folder.glob("store/data/receipts/*/*")))
            driver.wait()
            found["seconds"] = time.monotonic() - killed_at
        print(
            json.dumps(found | {"report": json.loads(driver.communicate()[0]), "code": driver.returncode}), flush=True
        )
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:] == ["kill"])
