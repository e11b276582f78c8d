"""A store in a folder. Files are written under `tmp/`, synced, and renamed into place."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shardline.formats import paths
from shardline.permissions import make_private
from shardline.store.base import Store, StoredFile
from shardline.store.records import new_id


class LocalStore(Store):
    poll_seconds = 0.25

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._folder = Path(url).absolute()

    @property
    def address(self) -> str:
        return str(self._folder)

    def _open(self, path: str) -> BinaryIO:
        return (self._folder / path).open("rb")

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        def read(path: str, start: int, stop: int) -> bytes:
            with suppress(FileNotFoundError), open(f"{self._folder}/{path}", "rb", buffering=0) as file:
                return os.pread(file.fileno(), stop - start, start)
            return b""

        return [read(*span) for span in ranges]

    def exists(self, path: str) -> bool:
        return (self._folder / path).exists()

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._folder / folder)
        except FileNotFoundError:
            return []

    def walk(self, folder: str) -> Iterator[StoredFile]:
        for parent, _, names in os.walk(self._folder / folder):
            for file in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # a temporary file of another run
                    yield StoredFile(file.relative_to(self._folder).as_posix(), file.stat().st_size)

    def write(self, path: str, data: bytes) -> None:
        with self._temporary(data) as file:
            self.put(path, file)

    def create(self, path: str, data: bytes) -> bool:
        with self._temporary(data) as file, self._placing(path, file) as target:
            try:
                os.link(file, target)  # unlike a rename, it fails if the target exists
            except FileExistsError:
                return False
        return True

    def put(self, path: str, file: Path) -> None:
        with self._placing(path, file) as target:
            os.replace(file, target)

    def adopt(self, other: Store, path: str, target: str | None = None) -> None:
        """A hard link will do, since no file of a store is ever changed in place."""
        with other.local(path) as file, self.scratch() as scratch:
            try:
                os.link(file, scratch / "file")
            except OSError:  # another owner, or another disk
                shutil.copyfile(file, scratch / "file")
            self.put(target or path, scratch / "file")

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            (self._folder / path).unlink(missing_ok=True)

    def protect(self) -> None:
        for name in filter(paths.is_private, self.names("")):
            make_private(self._folder / name)

    def prune(self) -> None:
        for parent, folders, _ in os.walk(self._folder, topdown=False):
            for folder in folders:
                with suppress(OSError):
                    os.rmdir(os.path.join(parent, folder))
        with suppress(OSError):
            self._folder.rmdir()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._made(paths.TEMPORARY)) as folder:
            yield Path(folder)

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        with self._expecting(path):
            (self._folder / path).stat()
        yield self._folder / path

    def _made(self, folder: str) -> Path:
        (self._folder / folder).mkdir(parents=True, exist_ok=True)
        if paths.is_private(top := folder.partition("/")[0]):
            make_private(self._folder / top)
        return self._folder / folder

    @contextmanager
    def _temporary(self, data: bytes) -> Iterator[Path]:
        file = self._made(paths.TEMPORARY) / new_id()
        try:
            file.write_bytes(data)
            yield file
        finally:
            file.unlink(missing_ok=True)

    @contextmanager
    def _placing(self, path: str, file: Path) -> Iterator[Path]:
        """Syncs the file before it gets its name and the folder after, so a power cut cannot tear it."""
        folder = self._made(os.path.dirname(path))
        if paths.is_private(path):
            make_private(file)
        _sync(file)
        yield self._folder / path
        _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


# A store whose writes go to a scratch folder, so that the store beneath it stays as it is.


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
