"""Gathers results that come in quick succession, so that the catalog takes them in one transaction."""

import time
from collections.abc import Callable
from typing import Generic, Self, TypeVar

T = TypeVar("T")

_MOST_SECONDS = 1.0


class PendingWrites(Generic[T]):
    """Writes what it holds when an item comes a second after the last write, and when its block ends, however."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write = write
        self._items: list[T] = []
        self._written_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def add(self, item: T) -> None:
        self._items.append(item)
        if time.monotonic() - self._written_at >= _MOST_SECONDS:
            self._flush()

    def _flush(self) -> None:
        items, self._items = self._items, []
        if items:
            self._write(items)
        self._written_at = time.monotonic()
