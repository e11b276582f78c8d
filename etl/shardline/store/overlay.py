"""A store whose writes go to a scratch folder, so that the store beneath it stays as it is."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from shardline.store.base import Store, StoredFile
from shardline.store.local import LocalStore


class OverlayStore(Store):
    poll_seconds = LocalStore.poll_seconds

    def __init__(self, beneath: Store, folder: Path) -> None:
        super().__init__(beneath.url)
        self._beneath = beneath
        self._own = LocalStore(str(folder))

    def _holder(self, path: str) -> Store:
        return self._own if self._own.exists(path) else self._beneath

    def _open(self, path: str) -> BinaryIO:
        return self._holder(path).open(path)

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        return [data for span in ranges for data in self._holder(span[0]).read_ranges([span])]

    def exists(self, path: str) -> bool:
        return self._holder(path).exists(path)

    def names(self, folder: str) -> list[str]:
        return list({*self._beneath.names(folder), *self._own.names(folder)})

    def walk(self, folder: str) -> Iterator[StoredFile]:
        yield from {file.path: file for store in (self._beneath, self._own) for file in store.walk(folder)}.values()

    def write(self, path: str, data: bytes) -> None:
        self._own.write(path, data)

    def create(self, path: str, data: bytes) -> bool:
        return not self._beneath.exists(path) and self._own.create(path, data)

    def put(self, path: str, file: Path) -> None:
        self._own.put(path, file)

    def delete(self, paths: Iterable[str]) -> None:
        """Deletes only what was written here."""
        self._own.delete(paths)

    def scratch(self) -> AbstractContextManager[Path]:
        return self._own.scratch()

    def local(self, path: str) -> AbstractContextManager[Path]:
        return self._holder(path).local(path)
