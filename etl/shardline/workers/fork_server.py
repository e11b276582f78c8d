"""The far side of a `ProcessPool`: one process that imports the libraries, and the workers that it forks.

A worker answers each item with its receipt or its error. Once it has ended, its last answer is its exit code.
"""

import gc
import importlib
import json
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from shardline.runtime import few_full_collections, heavy_imports, tune_process
from shardline.telemetry.progress import quiet_libraries
from shardline.workers.job import close_tools


def main(module: str, pipes: list[tuple[int, int]]) -> NoReturn:
    tune_process()
    os.nice(5)  # the driver enters every result by itself, so it must not wait for a core
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # or writing a warning to a terminal may stop a background group
    with quiet_libraries(), few_full_collections():
        with heavy_imports():
            importlib.import_module(module)
            gc.freeze()
        workers: dict[int, int] = {}
        for index, (requests, answers) in enumerate(pipes):
            if (child := os.fork()) == 0:
                for descriptor in (*workers.values(), *(end for pair in pipes[index + 1 :] for end in pair)):
                    os.close(descriptor)
                _serve(requests, answers)
            os.close(requests)
            workers[child] = answers
    while workers:
        child, status = os.wait()
        with suppress(BrokenPipeError), open(workers.pop(child), "wb") as last:
            pickle.dump(os.waitstatus_to_exitcode(status), last)
    os._exit(0)


def _serve(requests: int, answers: int) -> NoReturn:
    waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests, waiting], daemon=True).start()
    job = None
    with open(answers, "wb") as pipe:
        while request := waiting.get():
            new_job, item_id, payload = pickle.loads(request)
            job = new_job or job
            pipe.write(_answer(job, item_id, payload))
            pipe.flush()
    close_tools()
    os._exit(0)


def _listen(requests: int, waiting: queue.SimpleQueue[bytes | None]) -> NoReturn:
    """Ends the process as soon as its driver is gone, since the lease that keeps gc away has gone with that."""
    with suppress(EOFError, pickle.UnpicklingError), open(requests, "rb") as pipe:
        while True:
            waiting.put(pickle.load(pipe))
    os._exit(1)


def _answer(job: Any, item_id: str, payload: str) -> bytes:
    try:
        return pickle.dumps(job.work(item_id, payload))
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        with suppress(Exception):
            pickle.loads(answer := pickle.dumps(error))
            return answer
        return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
