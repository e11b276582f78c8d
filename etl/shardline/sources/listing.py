"""Lists and copies the files that a path stands for, in a folder or a bucket."""

import errno
import glob
import json
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import Any

from shardline.buckets import bucket_faults, filesystem, is_url, object_faults
from shardline.errors import UsageError
from shardline.formats import paths
from shardline.sources.side_files import is_hidden

_IN_STORE = re.compile(f"/(?:{'|'.join(map(re.escape, paths.ENTRIES))})(?=/|$)")
_CATALOG_FILE = re.compile(rf"{re.escape(paths.CATALOG)}(-wal|-shm|-journal|\..+\.lock)?")


@dataclass(frozen=True)
class FileStatus:
    stamp: str
    modified: float
    bytes: int


class Listing:
    """A file's name is its path as the spec would spell it, so that the project may move."""

    def __init__(self, base: Path, wanted: Sequence[str] | Callable[[str], bool]) -> None:
        """`wanted` tells which files count in a folder: their suffixes, or a test of the name. No suffixes mean all."""
        self._base = base
        self._counts = wanted if callable(wanted) else lambda name: name.lower().endswith(tuple(wanted) or "")
        self._objects: dict[str, dict[str, FileStatus]] = {}
        self._is_dataset = cache(self._holds_dataset)
        self.store_files: list[str] = []
        """The files that were left out because Shardline wrote them."""
        self.unwanted: set[str] = set()
        """The files in folders that were left out, though they are not hidden."""
        self.misnamed: set[str] = set()
        """The files that were left out because their names are not UTF-8. Those bytes are spelled out."""

    def files(self, path: str) -> dict[str, FileStatus]:
        """A path's files, without hidden and temporary ones. In a folder, only the wanted ones count."""
        path = normalize_path(path)
        if is_url(path):
            found = self._below(path).items()
            return {name: status for name, status in found if covers(path, name) and self._wanted(path, name)}
        names = (name for name in self._local_names(path) if self._wanted(path, name))
        return {name: status for name in names if (status := self.status(name))}

    def status(self, name: str, *, fresh: bool = False) -> FileStatus | None:
        if not is_url(name):
            try:
                stat = os.stat(os.path.join(self._base, name))
            except (FileNotFoundError, NotADirectoryError):
                return None
            # With the time of the last change of state, which `cp -p` and `touch` cannot set back.
            stamp = f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
            return FileStatus(stamp, stat.st_mtime, stat.st_size) if S_ISREG(stat.st_mode) else None
        for root, objects in self._objects.items():
            if not fresh and name.startswith(root + "/"):
                return objects.get(name)
        try:
            with object_faults(name):
                info = filesystem(name).info(name)
        except FileNotFoundError:
            return None
        return _object_status(info) if info["type"] == "file" else None

    def everything(self, folder: str, *, hidden: bool = True) -> Iterator[str]:
        """The paths of all files below a folder, from there. Without `hidden`, it may pass over such folders."""
        if is_url(folder):
            yield from (name[len(folder) + 1 :] for name in self._below(folder) if name.startswith(folder + "/"))
            return
        root, seen = os.path.join(self._base, folder), dict[str, str]()

        def refuse(error: OSError) -> None:
            if isinstance(error, PermissionError):  # its files must not count as deleted
                raise UsageError(f"Permission to list {error.filename} was denied. Make it readable.")

        for parent, folders, names in os.walk(root, onerror=refuse, followlinks=True):
            first_path = seen.setdefault(os.path.realpath(parent), parent)
            if parent != root and parent.startswith(first_path.rstrip("/") + "/"):
                folders.clear()  # a link to a folder above it
                continue
            folders[:] = [own for own in folders if hidden or not is_hidden(own, is_folder=True)]
            prefix = os.path.relpath(parent, root) + "/"
            yield from (prefix.removeprefix("./") + name for name in names)

    def holds(self, folder: str, text: str) -> bool:
        """Whether a folder has an entry with this text in its name. One that may not be listed has none."""
        if not is_url(folder):
            with suppress(OSError), os.scandir(os.path.join(self._base, folder)) as entries:
                return any(text in entry.name for entry in entries)
            return False
        root = next((root for root in self._objects if folder.startswith(root + "/")), folder)
        with suppress(UsageError):
            return any(name.startswith(folder + "/") and text in name[len(folder) :] for name in self._below(root))
        return False

    def neighbour(self, name: str) -> FileStatus | None:
        """Like `status`, but lists a bucket's folder once for all its files. An impossible name gives None."""
        if is_url(name):
            return self._below(posixpath.dirname(name)).get(name)
        try:
            return self.status(name)
        except ValueError:
            return None
        except OSError as error:
            if error.errno in (errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES):
                return None
            raise

    def copy(self, name: str, target: Path) -> None:
        if is_url(name):
            with object_faults(name):
                filesystem(name).get_file(name, str(target))
        else:
            shutil.copyfile(self._base / name, target)

    def head(self, name: str, size: int) -> bytes:
        """A file's first bytes."""
        if is_url(name):
            with object_faults(name), filesystem(name).open(name, block_size=size) as stream:
                return stream.read(size)
        with open(self._base / name, "rb") as stream:
            return stream.read(size)

    def copy_unchanged(self, name: str, stamp: str, target: Path) -> bool:
        """Copies a file, and tells whether it still has the stamp that it was listed with."""
        self.copy(name, target)
        after = self.status(name, fresh=True)
        return after is not None and after.stamp == stamp

    def is_store_file(self, path: str, name: str) -> bool:
        """Whether Shardline wrote a file that the path only comes across. One that leads into a dataset reads it."""
        folders = (name[: entry.start()] for entry in _IN_STORE.finditer(name))
        is_stored = any(not f"{path}/".startswith(f"{folder}/") and self._is_dataset(folder) for folder in folders)
        return is_stored or bool(_CATALOG_FILE.fullmatch(posixpath.basename(name)))

    def _wanted(self, path: str, name: str) -> bool:
        spelled, (*folders, file) = set(path.split("/")), name.split("/")
        if any(is_hidden(part, is_folder=True) for part in folders if part not in spelled):
            return False
        if file not in spelled and is_hidden(file, is_folder=False):
            return False
        counts = self._counts(name) or not (path == "." or name.startswith(path.rstrip("/") + "/"))
        if self.is_store_file(path, name):
            self.store_files += [name] * counts
        elif not counts:
            self.unwanted.add(printable_name(name))
        elif printable_name(name) != name:
            self.misnamed.add(printable_name(name))
        else:
            return True
        return False

    def _holds_dataset(self, folder: str) -> bool:
        """Other tools write a `dataset.json` too, so its content decides."""
        if self.status(identity := f"{folder}/{paths.IDENTITY}"):
            with suppress(ValueError, TypeError):
                return set(json.loads(self.head(identity, 1000))) >= {"format", "store", "catalog"}
        return False

    def _local_names(self, path: str) -> Iterator[str]:
        # Brackets in a name that exists are not a pattern.
        parts = Path(path).parts
        fixed = next(n for n in range(len(parts), -1, -1) if os.path.exists(self._base.joinpath(*parts[:n])) or not n)
        root, rest = Path(*parts[:fixed]), "/".join(parts[fixed:])
        if not rest and not (self._base / root).is_dir():
            yield path
        elif not rest:
            yield from (os.path.normpath(root / file) for file in self.everything(str(root), hidden=False))
        else:
            for file in glob.glob(_any_suffix_case(rest), root_dir=self._base / root, recursive=True):
                yield os.path.normpath(root / file)

    def _below(self, url: str) -> dict[str, FileStatus]:
        """One listing of all that is below the pattern's fixed part."""
        root = re.split(r"/[^/]*[*?[]", url)[0]
        if root.count("/") < 2:
            return {}
        if root not in self._objects:
            protocol = url.partition("://")[0]
            try:
                with bucket_faults(root):
                    found = filesystem(root).find(root, detail=True)
            except FileNotFoundError:
                found = {}
            self._objects[root] = {
                f"{protocol}://{key}": _object_status(info)
                for key, info in found.items()
                if info["type"] == "file" and not key.endswith("/")
            }
        return self._objects[root]


def covers(path: str, name: str) -> bool:
    """Whether a file, folder or glob stands for the name. The file itself may be long gone."""
    path = normalize_path(path)
    if path == "." or name.startswith(path + "/"):
        return True
    return _matches(path.split("/"), name.split("/"))


def _matches(pattern: list[str], parts: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return not pattern[1:] or any(_matches(pattern[1:], parts[skip:]) for skip in range(len(parts)))
    same = pattern[0] == parts[0] or fnmatchcase(parts[0], _any_suffix_case(pattern[0]))
    return same and _matches(pattern[1:], parts[1:])


def _any_suffix_case(pattern: str) -> str:
    """Makes a pattern's suffix match in any case, so that `*.csv` finds EXPORT.CSV."""
    suffix = re.search(r"(\.[A-Za-z0-9]+)+$", pattern)
    if not suffix or not glob.has_magic(pattern):
        return pattern
    return pattern[: suffix.start()] + "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in suffix[0])


def printable_name(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def normalize_path(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.normpath(os.path.expanduser(path.removeprefix("file://")))


def _object_status(info: dict[str, Any]) -> FileStatus:
    modified = info.get("LastModified") or info.get("updated") or datetime.min.isoformat() + "Z"
    moment = datetime.fromisoformat(modified) if isinstance(modified, str) else modified
    return FileStatus(f"{info['size']}:{info.get('generation') or info.get('ETag')}", moment.timestamp(), info["size"])
