"""Files that arrive in a folder."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from shardline.errors import UsageError
from shardline.records import Drop, new_id, timestamp
from shardline.sources.base import Offer, Request, Source
from shardline.spec import Spec
from shardline.spec.source import FileEntry, FileSource

if TYPE_CHECKING:
    import pyarrow as pa

_TEMPORARY = re.compile(r"^[._~#]|(~|\.(tmp|temp|part|partial|filepart|crdownload|swp|bak))$", re.IGNORECASE)
_SUFFIXES = re.compile(r"\.(csv|tsv|txt|psv|dat|tab|gz|zip)$", re.IGNORECASE)


class Files(Source):
    """A drop's name is its path as the spec would spell it, so that the project may move."""

    def __init__(self, spec: Spec, source: FileSource) -> None:
        super().__init__(spec)
        self._source = source
        self._entries = source.entries()

    def offers(self, request: Request) -> Iterator[Offer]:
        if not self._listing and not request.known:
            places = ", ".join(str(self.spec.path_of(entry.path)) for entry in self._entries)
            raise UsageError(f"{self.spec.file}: source: no file matches {places}. Paths are relative to the spec.")
        for name in self.pending(request.known):
            path, copy, read_at = self.spec.path_of(name), request.scratch / new_id(), timestamp()
            try:
                before = path.stat()
                if waiting := self._waiting_for(path, before.st_mtime, request.now.timestamp()):
                    request.notes.append(f"{name} is left for the next run: {waiting}.")
                    continue
                shutil.copyfile(path, copy)
                after = path.stat()
            except FileNotFoundError:
                continue
            except PermissionError:
                request.refused[name] = "permission to read it was denied. Make it readable."
                continue
            if _stamp(after) == _stamp(before):
                yield Offer(name, copy, _stamp(before), read_at)
            else:
                request.notes.append(f"{name} is left for the next run: it changed while it was copied.")

    def pending(self, known: Mapping[str, Drop]) -> list[str]:
        return [name for name, stamp in self._listing.items() if name not in known or known[name].stamp != stamp]

    def vanished(self, name: str) -> bool:
        return name not in self._listing

    def options(self, name: str) -> FileEntry:
        """Those of the first entry that covers the name. The file itself may be long gone."""
        return next((entry for entry in self._entries if _covers(entry.path, name)), self._fallback)

    def read(self, name: str, file: Path) -> Iterator["pa.Table"]:
        from shardline.sources.csv import read_csv
        from shardline.staging.schema import with_split

        entry = self.options(name)
        for table in read_csv(file, entry, self.spec.read_columns):
            yield with_split(table, entry.split) if entry.split else table

    @cached_property
    def _fallback(self) -> FileEntry:
        return self._source.model_copy(update={"files": []}).entries()[0]

    @cached_property
    def _listing(self) -> dict[str, str]:
        """Each file's name and stamp."""
        found = {}
        for name in sorted({name for entry in self._entries for name in self._names(entry.path)}):
            path = self.spec.path_of(name)
            if path.is_file() and not self._is_marker(path.name):
                found[name] = _stamp(path.stat())
        return found

    def _names(self, pattern: str) -> Iterator[str]:
        pattern, path = os.path.expanduser(pattern), self.spec.path_of(pattern)
        if path.is_file():
            yield os.path.normpath(pattern)
        elif path.is_dir():
            for file in glob.glob("**", root_dir=path, recursive=True):
                if _SUFFIXES.search(file) and not any(map(_TEMPORARY.search, PurePath(file).parts)):
                    yield os.path.normpath(os.path.join(pattern, file))
        else:
            fixed = set(PurePath(pattern).parts)
            for file in glob.glob(pattern, root_dir=self.spec.file.parent, recursive=True):
                if not any(_TEMPORARY.search(part) for part in PurePath(file).parts if part not in fixed):
                    yield os.path.normpath(file)

    def _is_marker(self, name: str) -> bool:
        marker = re.escape(self._source.marker or "").replace(r"\{name\}", ".+").replace(r"\{stem\}", ".+")
        return bool(re.fullmatch(marker, name))

    def _waiting_for(self, path: Path, modified: float, now: float) -> str | None:
        if self._source.settle and now - modified < self._source.settle:
            return f"it changed less than {self._source.settle:g} seconds ago"
        if self._source.marker:
            marker = path.parent / self._source.marker.replace("{name}", path.name).replace("{stem}", path.stem)
            # An older marker is that of an earlier delivery.
            if not marker.exists() or marker.stat().st_mtime < modified:
                return f"{marker.name} is missing, or older than the file"
        return None


def _stamp(stat: os.stat_result) -> str:
    """With the time of the last change of state, which `cp -p` and `touch` cannot set back."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def _covers(pattern: str, name: str) -> bool:
    pattern = os.path.normpath(os.path.expanduser(pattern))
    return name == pattern or name.startswith(pattern + os.sep) or PurePath(name).match(pattern)
