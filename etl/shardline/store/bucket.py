"""A store in a bucket, through fsspec. An upload is atomic by itself, so nothing is renamed."""

import errno
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, cast

from shardline.buckets import bucket_faults, filesystem
from shardline.store.base import Store, StoredFile

_READS_AT_ONCE = 32


class _OpenedObject(io.BufferedIOBase):
    """Words the faults of each read. Arrow and zipfile would take a client's OSError for a damaged file."""

    def __init__(self, file: BinaryIO, faults: Callable[[], AbstractContextManager[None]]) -> None:
        self._file = file
        self._faults = faults

    def read(self, size: int | None = -1) -> bytes:
        with self._faults():
            return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except ValueError as error:  # zipfile tells that a file is too short by the OSError of a local one
            raise OSError(errno.EINVAL, str(error)) from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


class BucketStore(Store):
    poll_seconds = 5.0

    def __init__(self, url: str) -> None:
        super().__init__(url)
        filesystem(url)  # a missing client is named before any work

    @contextmanager
    def _files(self) -> Iterator[Any]:
        """The bucket's client. The store does not keep it, since workers get the store and use their own."""
        with bucket_faults(self.url):
            yield filesystem(self.url)

    def read(self, path: str) -> bytes:
        with self._expecting(path), self._files() as files:
            return files.cat_file(self.url_of(path))

    def read_all(self, paths: Iterable[str]) -> Iterator[bytes]:
        left = iter(paths)
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            while some := list(islice(left, _READS_AT_ONCE)):
                yield from pool.map(self.read, some)

    def _open(self, path: str) -> BinaryIO:
        @contextmanager
        def faults() -> Iterator[None]:
            with self._expecting(path), bucket_faults(self.url):
                yield

        with self._files() as files:
            return cast(BinaryIO, _OpenedObject(files.open(self.url_of(path), "rb", block_size=2**20), faults))

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        urls = [self.url_of(path) for path, _, _ in ranges]
        with self._files() as files:
            found = (
                files.cat_ranges(urls, [r[1] for r in ranges], [r[2] for r in ranges], on_error="return")
                if urls
                else []
            )
            for result in found:
                if isinstance(result, Exception) and not isinstance(result, FileNotFoundError):
                    raise result
        return [result if isinstance(result, bytes) else b"" for result in found]

    def exists(self, path: str) -> bool:
        with self._files() as files:
            try:
                files.info(self.url_of(path))  # `exists` answers no to a fault as well
            except FileNotFoundError:
                return False
        return True

    def names(self, folder: str) -> list[str]:
        with self._files() as files, suppress(FileNotFoundError):
            return [name.rstrip("/").rpartition("/")[2] for name in files.ls(self.url_of(folder), detail=False)]
        return []

    def walk(self, folder: str) -> Iterator[StoredFile]:
        with self._files() as files:
            found = files.find(self.url_of(folder), detail=True)
        for name, info in found.items():
            if info["type"] == "file":
                yield StoredFile(name.removeprefix(self.url.partition("://")[2] + "/"), info["size"])

    def write(self, path: str, data: bytes) -> None:
        with self._files() as files:
            files.pipe_file(self.url_of(path), data)

    def create(self, path: str, data: bytes) -> bool:
        with self._files() as files:
            try:
                files.pipe_file(self.url_of(path), data, mode="create")
            except OSError:  # the clients word a failed precondition in several ways
                if self.exists(path):
                    return False
                raise
        return True

    def put(self, path: str, file: Path) -> None:
        with self._files() as files:
            files.put_file(str(file), self.url_of(path))
        file.unlink()

    def adopt(self, other: Store, path: str, target: str | None = None) -> None:
        with other._expecting(path), self._files() as files:
            files.cp_file(other.url_of(path), self.url_of(target or path))

    def delete(self, paths: Iterable[str]) -> None:
        with self._files() as files:
            for path in paths:
                with suppress(FileNotFoundError):
                    files.rm_file(self.url_of(path))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="shardline-") as folder:
            yield Path(folder)

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        with self.scratch() as folder:
            with self._expecting(path), self._files() as files:
                files.get_file(self.url_of(path), str(folder / "file"))
            yield folder / "file"
