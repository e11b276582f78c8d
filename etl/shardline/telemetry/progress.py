"""What a run tells its caller: how far each step has come, and nothing of the large libraries' own logs."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

Advance = Callable[[int], None]


class Progress:
    """Shows no steps. The command line draws bars in its place."""

    def say(self, message: str) -> None:
        """Tells at once what must be known even if the run is then killed, such as the id of a job."""
        logging.getLogger("shardline").info("%s", message)

    @contextmanager
    def step(self, description: str, total: int | None = None) -> Iterator[Advance]:
        yield lambda count: None


# Keeps the large libraries' logs quiet.

_LOGGERS = ("absl", "apache_beam", "great_expectations", "tensorflow", "tensorflow_transform", "tfx_bsl")


def verbose() -> bool:
    return os.environ.get("SHARDLINE_VERBOSE", "0") not in ("", "0")


def without_usage_reports() -> None:
    os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silences the libraries' loggers, and leaves the caller's logging as it was."""
    without_usage_reports()
    if verbose():
        yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    levels = {name: logging.getLogger(name).level for name in _LOGGERS}
    # With a handler in place, Beam's call of basicConfig installs none.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    for name in _LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(placeholder)
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def diverted(stream: TextIO, sink: TextIO) -> Iterator[TextIO]:
    """Sends what is written to a stream, by C++ and child processes too, to `sink`. Yields the stream as it was."""
    try:
        descriptor = stream.fileno()
    except (OSError, ValueError):  # not a file, as under a test runner
        yield stream
        return
    stream.flush()
    with open(os.dup(descriptor), "w", encoding=stream.encoding, errors="backslashreplace") as own:
        os.dup2(sink.fileno(), descriptor)
        try:
            yield own
        finally:
            stream.flush()
            os.dup2(own.fileno(), descriptor)
