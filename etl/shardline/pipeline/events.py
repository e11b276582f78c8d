"""Sends each run's start and end to OpenLineage, where a transport is configured."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from shardline.pipeline.work import Work


@contextmanager
def lineage_events(work: "Work") -> Iterator[None]:
    """A lineage server that is down never fails a run."""
    if not _configured():
        yield
        return
    started = _send(work, "START")
    try:
        yield
    except BaseException:
        if started:
            _send(work, "FAIL")
        raise
    if started:  # or else the run would sit through the transport's retries again
        _send(work, "COMPLETE")


def _configured() -> bool:
    """Told without importing the client, which is slow, and which prints events if it has no transport."""
    if os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
        return False
    prefixes = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
    files = ("openlineage.yml", "~/.openlineage/openlineage.yml")
    return any(name.startswith(prefixes) and value for name, value in os.environ.items()) or any(
        os.path.isfile(os.path.expanduser(file)) for file in files
    )


def _send(work: "Work", state: Literal["START", "COMPLETE", "FAIL"]) -> bool:
    try:
        from shardline.pipeline.openlineage import emit

        emit(work, state)
    except Exception as error:  # its text may hold the server's address, with a key
        work.notes.append(f"No OpenLineage event was sent ({type(error).__name__}). Check the transport's settings.")
        return False
    return True
