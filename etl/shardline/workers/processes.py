"""Worker processes on this machine. They are spoken to through pipes, so no port is opened.

They come from `fork_server.py`, and not from multiprocessing, which imports the caller's main module again. That fails
in Airflow, and in any script without a guard.
"""

import json
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from shardline.errors import RetryableError
from shardline.reader.core.options import usable_cores
from shardline.workers.job import Job

_LIMITS = Path("/sys/fs/cgroup")
_BYTES_A_WORKER = 3 * 2**29  # what one takes to join a large lookup


def worker_count() -> int:
    """One more than there are cores, since each spends a tenth of its time waiting for the disk to sync."""
    cores, memory = usable_cores(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # without a limit, the file is absent or says "max"
        quota, period = map(int, (_LIMITS / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    with suppress(OSError, ValueError):
        memory = min(memory, int((_LIMITS / "memory.max").read_text()))
    return 1 if cores == 1 else max(1, min(cores + 1, memory // _BYTES_A_WORKER))


Chore = Callable[[], object]

_ITEMS_AHEAD = 8  # for each worker


class ProcessPool:
    def __init__(self, size: int, module: str) -> None:
        """Returns at once. The workers will have imported `module`."""
        self._workers = [_Worker() for _ in range(size)]
        ends = [worker.far_ends for worker in self._workers]
        descriptors = [descriptor for pair in ends for descriptor in pair]
        self._server = subprocess.Popen(
            [sys.executable, "-P", "-m", "shardline.workers.fork_server", module, json.dumps(ends)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            process_group=0,  # so Ctrl-C reaches the driver alone, and one signal all workers
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
        )
        for descriptor in descriptors:
            os.close(descriptor)
        self._free: queue.LifoQueue[_Worker] = queue.LifoQueue()  # a few items go to the workers that are warm
        for worker in self._workers:
            self._free.put(worker)
        self._feeders = ThreadPoolExecutor(size)

    def receipts(self, job: Job, payloads: Iterable[tuple[str, str]], chores: deque[Chore]) -> Iterator[bytes]:
        """Runs the items, and gives their receipts in order. The workers go on a little while the caller uses those.

        Where this thread would only wait, it takes one of the `chores` and does it.
        """
        ahead: deque[Future[bytes]] = deque()

        def next_receipt() -> bytes:
            while chores and not ahead[0].done():
                chores.popleft()()
            return ahead.popleft().result()

        for item in payloads:
            ahead.append(self._feeders.submit(self._work, job, *item))
            if len(ahead) > _ITEMS_AHEAD * len(self._workers):
                yield next_receipt()
        while ahead:
            yield next_receipt()

    def close(self, *, at_once: bool) -> None:
        self._feeders.shutdown(wait=False, cancel_futures=True)
        if at_once:
            with suppress(ProcessLookupError):
                os.killpg(self._server.pid, signal.SIGKILL)
        self._feeders.shutdown()
        for worker in self._workers:
            worker.dismiss()
        self._server.wait()
        for worker in self._workers:
            worker.disconnect()

    def _work(self, job: Job, item_id: str, payload: str) -> bytes:
        worker = self._free.get()
        try:
            return worker.work(job, item_id, payload)
        finally:
            self._free.put(worker)


class _Worker:
    def __init__(self) -> None:
        (requests_out, requests_in), (answers_out, answers_in) = os.pipe(), os.pipe()
        self.far_ends = requests_out, answers_in
        self._requests, self._answers = open(requests_in, "wb"), open(answers_out, "rb")  # noqa: SIM115
        self._job: Job | None = None
        self._fate = "ended"

    def work(self, job: Job, item_id: str, payload: str) -> bytes:
        # Pickled twice, so that the worker's listening thread imports nothing.
        self._send(pickle.dumps((None if job is self._job else job, item_id, payload)))
        self._job = job
        try:
            answer = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            answer = None
        if isinstance(answer, bytes):
            return answer
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, int):
            self._fate = f"was killed ({signal.strsignal(-answer)})" if answer < 0 else f"exited with {answer}"
        raise RetryableError(
            f"A worker process {self._fate}. If memory ran out, lower `runner.threads`. Run again: finished work is "
            "kept."
        )

    def dismiss(self) -> None:
        self._send(None)

    def disconnect(self) -> None:
        self._answers.close()
        with suppress(BrokenPipeError):
            self._requests.close()

    def _send(self, message: bytes | None) -> None:
        with suppress(BrokenPipeError):  # its answer tells what became of it
            pickle.dump(message, self._requests)
            self._requests.flush()
