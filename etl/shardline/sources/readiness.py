"""Tells whether a file has arrived whole, by the source's `settle` and `marker`."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from shardline.sources.listing import FileStatus, Listing
from shardline.spec.source import FileSource


class Readiness:
    def __init__(self, source: FileSource, listing: Listing) -> None:
        self._settle, self._marker, self._listing = source.settle, source.marker or "", listing
        self._pattern = re.escape(self._marker).replace(r"\{name\}", ".+").replace(r"\{stem\}", ".+")

    def is_marker(self, name: str) -> bool:
        return bool(re.fullmatch(self._pattern, posixpath.basename(name)))

    def waiting_for(self, name: str, modified: float, now: float) -> str | None:
        """Why the file is not read yet."""
        if self._settle and now - modified < self._settle:
            return f"it changed less than {self._settle:g} seconds ago"
        if self._marker:
            marker, status = self._marker_of(name)
            # An older marker is that of an earlier delivery.
            if status is None or status.modified < modified:
                return f"{marker} is missing, or older than the file"
        return None

    def is_being_rewritten(self, gone: str, found: Iterable[str]) -> bool:
        """Whether a file went with the marker of a whole folder, and that folder is in use, or no other is marked."""
        if not self._marker or "{" in self._marker or self._marker_of(gone)[1]:
            return False
        return self._listing.holds(posixpath.dirname(gone), "") or not any(self._marker_of(name)[1] for name in found)

    def _marker_of(self, name: str) -> tuple[str, FileStatus | None]:
        """The nearest one, beside the file or above its `key=value` folders, where Spark puts it."""
        path, folder = PurePosixPath(name), posixpath.dirname(name)
        marker = self._marker.replace("{name}", path.name).replace("{stem}", path.stem)
        while True:
            status = self._listing.status(posixpath.join(folder, marker))
            if status or "=" not in posixpath.basename(folder):
                return marker, status
            folder = posixpath.dirname(folder)
