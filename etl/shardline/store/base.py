"""What every store can do. Paths are relative to the dataset's folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shardline.errors import DataError


class DamagedFileError(DataError):
    """A file of the store that is missing, or does not hold what was written. `path` says which."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


@dataclass(frozen=True)
class StoredFile:
    path: str
    bytes: int


class Store(ABC):
    """Every write is atomic: a file is there whole, or not at all."""

    poll_seconds: float
    """How often it is reasonable to list a folder."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    @property
    def address(self) -> str:
        """The store's URL, in a form that holds from any working folder."""
        return self.url

    def url_of(self, path: str) -> str:
        return f"{self.url}/{path}"

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def read_all(self, paths: Iterable[str]) -> Iterator[bytes]:
        """Reads many small files, in the given order."""
        return map(self.read, paths)

    def open(self, path: str) -> BinaryIO:
        with self._expecting(path):
            return self._open(path)

    @contextmanager
    def _expecting(self, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            message = f"{self.url_of(path)} is missing from the store. Restore it from a backup."
            raise DamagedFileError(message, path) from None

    @abstractmethod
    def _open(self, path: str) -> BinaryIO: ...

    @abstractmethod
    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """Reads each (path, start, stop). A file that is short gives fewer bytes, and a missing one none."""

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The names directly in a folder. A missing folder is empty."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[StoredFile]:
        """Every file below a folder."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Writes unless the file exists, and says whether it did. Of racing writers exactly one wins."""

    @abstractmethod
    def put(self, path: str, file: Path) -> None:
        """Takes over a file from a `scratch` folder."""

    def adopt(self, other: "Store", path: str, target: str | None = None) -> None:
        """Gets a file of a dataset under the same root, by default at the same path. It outlasts the original."""
        self.write(target or path, other.read(path))

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None: ...

    def protect(self) -> None:  # noqa: B027
        """Closes to other users the private entries that an earlier version left open, where files have modes."""

    def prune(self) -> None:  # noqa: B027
        """Removes empty folders, where there are such things. Only safe while nothing else writes."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """A local folder that is removed afterwards."""

    @abstractmethod
    def local(self, path: str) -> AbstractContextManager[Path]:
        """The file as a local one, for reading."""
