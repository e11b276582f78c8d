"""The folder of one call's output, which is named after the time and belongs to that call alone."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardline.buckets import is_url
from shardline.errors import UsageError
from shardline.store import Store, open_store


class BadCall(UsageError, AttributeError):
    """TFRecorder raises AttributeError for a bad call, and programs catch that."""


_CLAIM = "_claimed"


@contextmanager
def new_folder(parent: str, name: str) -> Iterator[Store]:
    """An unused folder, with the time in place of the {} in `name`. It is removed if the block fails.

    It waits for the next second if another call has this one.
    """
    while not _claim(store := open_store(f"{parent}/{name.replace('{}', time.strftime('%Y%m%d-%H%M%S'), 1)}")):
        time.sleep(0.2)
    try:
        yield store
    except BaseException:
        empty_folder(store, "")
        if not is_url(store.url):
            with suppress(OSError):
                os.rmdir(store.url)
        raise
    store.delete([_CLAIM])
    store.prune()


def empty_folder(store: Store, folder: str) -> None:
    store.delete([entry.path for entry in store.walk(folder)])
    store.prune()


def _claim(store: Store) -> bool:
    """Takes a folder unless it is in use. Of racing calls, one at most succeeds."""
    if not is_url(store.url):
        os.makedirs(os.path.dirname(store.address), exist_ok=True)
        try:
            os.mkdir(store.address)
        except FileExistsError:
            return False
        return True
    # A bucket has no folders to make, so a file stands for the claim until the output is there.
    if not store.create(_CLAIM, b""):
        return False
    if any(entry.path != _CLAIM for entry in store.walk("")):
        store.delete([_CLAIM])
        return False
    return True
