"""Files that arrive in a folder or bucket."""

import copy
import posixpath
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from shardline.buckets import is_url
from shardline.errors import UsageError
from shardline.formats.digest import digest
from shardline.formats.names import engine_part, file_of
from shardline.formats.values import FLOATS, path_values
from shardline.sources.base import Offer, Request, Source
from shardline.sources.header import field_names, find_columns
from shardline.sources.listing import FileStatus, Listing, covers, normalize_path
from shardline.sources.side_files import is_numbered_part, is_side_file
from shardline.spec import Spec
from shardline.spec.column import source_names
from shardline.spec.settings import TableSpec
from shardline.spec.source import FileSource, Place, SourceSection
from shardline.store import Store
from shardline.store.records import Drop, new_id, timestamp
from shardline.wording import counted, listed

if TYPE_CHECKING:
    import pyarrow as pa

# Tells whether a file has arrived whole, by the source's `settle` and `marker`.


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


class Files(Source):
    """Each file is a drop. A format adds `read_file`."""

    section: ClassVar[type[SourceSection]] = FileSource
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The suffixes, in lower case, of the files that count in a folder. Without any, all files do."""
    _is_engine_format: ClassVar[bool] = False
    """Whether Hive and its like write it, whose files have no suffix."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._source = cast(FileSource, spec.source)
        self._places = self._source.places()
        self._settings: dict[str, str] = {}
        self._waiting: list[str] = []
        self._listing = Listing(spec.file.parent, self._wants_file)
        self._readiness = Readiness(self._source, self._listing)
        self._read_columns = spec.read_columns
        self._path_columns: dict[tuple[str, ...], dict[str, int]] = {}

    @abstractmethod
    def read_file(self, file: Path, options: Any) -> Iterator["pa.Table"]:
        """Reads one copy, as `Source.read` does. `options` is the source's section, with the file's overrides."""

    def offers(self, request: Request) -> Iterator[Offer]:
        return self.copied_files(self.ready_files(request), request)

    def ready_files(self, request: Request) -> dict[str, FileStatus]:
        """The files to read now. This and `copied_files` are private: Shardline's workers copy in place of that."""
        request.refused.update(self.strays(request.others))
        if not self._found and not request.known:
            if own := self._listing.store_files:
                raise UsageError(
                    f"{self.spec.source_place}: it matches only what Shardline wrote, such as {own[0]}, a file of the "
                    "store itself. Check `path` and `kind`."
                )
            places = ", ".join(p.path if is_url(p.path) else str(self.spec.path_of(p.path)) for p in self._places)
            cause = next((f"{name} is there, but {why}" for name, why in request.refused.items()), None)
            raise UsageError(
                f"{self.spec.source_place}: no file matches {places}. {cause or 'Paths are relative to the spec.'}"
            )
        for place in self._places:
            if self._source.files and not any(covers(place.path, name) for name in [*self._found, *request.known]):
                request.notes.append(f"No file matches {place.path}.")
        if request.archive:
            self._check_outside(request.archive.store)
        pending = self.pending(request.known)
        unchanged = (request.known[name] for name in sorted(self._found.keys() - set(pending)))
        if forgotten := [drop.name for drop in unchanged if drop.state == "forgotten"]:
            request.notes.append(f"Passed over {counted(len(forgotten), 'forgotten file')}: {listed(forgotten)}.")
        ready = {}
        for name in pending:
            if waiting := self._readiness.waiting_for(name, self._found[name].modified, request.now.timestamp()):
                self._leave(name, waiting, request)
            else:
                ready[name] = self._found[name]
        return ready

    def copied_files(self, files: Mapping[str, FileStatus], request: Request) -> Iterator[Offer]:
        for name, status in files.items():
            file, read_at = request.scratch / new_id(), timestamp()
            try:
                unchanged = self._listing.copy_unchanged(name, status.stamp, file)
            except FileNotFoundError:
                self._waiting.append(name)
                continue
            except PermissionError:
                request.refused[name] = "permission to read it was denied. Make it readable."
                continue
            if unchanged:
                yield Offer(name, file, status.stamp, read_at)
            else:
                self._leave(name, "it changed while it was copied", request)

    def found_names(self) -> list[str]:
        """The files that are there now, in order. This is private too."""
        return list(self._found)

    def pending(self, known: Mapping[str, Drop]) -> list[str]:
        return [name for name, status in self._found.items() if name not in known or known[name].stamp != status.stamp]

    def wanted_bytes(self, ledger: Collection[Drop], names: Collection[str]) -> int:
        return sum(self._found[name].bytes for name in names if name in self._found)

    def reads(self, name: str) -> bool:
        return name in self._found

    def vanished(self, name: str) -> bool:
        return name not in self._found

    @property
    def mirrors(self) -> bool:
        return bool(self._source.mirror)

    def waiting(self) -> list[str]:
        return self._waiting

    def is_being_replaced(self, name: str) -> bool:
        return self._readiness.is_being_rewritten(name, self._found)

    def job_of(self, name: str) -> str | None:
        return part[1] if (part := engine_part(name)) else None

    def image_folders(self, name: str) -> list[str]:
        return ["", posixpath.dirname(name)]

    def options(self, name: str) -> FileSource:
        return self._place(name).options

    def settings(self, name: str) -> str:
        place = self._place(name)
        if place.path not in self._settings:
            self._settings[place.path] = digest(self._settings_under(place.options), place.split)
        # A copy that was read without its folders' values can only have had nulls for them.
        optional = [key for key in self.path_cells(name) if self._read_columns[key].optional]
        return digest(self._settings[place.path], optional) if optional else self._settings[place.path]

    def path_cells(self, name: str) -> dict[str, str | None]:
        if not (values := path_values(name)):
            return {}
        keys = tuple(key for key, _ in values)
        if keys not in self._path_columns:
            self._path_columns[keys] = {
                own: found[0]
                for own, found in find_columns(keys, self._read_columns).items()
                if found and not field_names(keys[found[0]], source_names(own, self._read_columns[own]))
            }
        return {own: values[at][1] for own, at in self._path_columns[keys].items()}

    def read(self, name: str, file: Path) -> Iterator["pa.Table"]:
        return self._placed(name, lambda own: own.read_file(file, self._place(name).options))

    def _placed(self, name: str, read: Callable[[Self], Iterable["pa.Table"]]) -> Iterator["pa.Table"]:
        """Adds what a file's place tells: its split, and the columns that it lacks and its folders give.

        `read` gets a twin of this source, for which those columns are optional.
        """
        from shardline.columns.schema import with_constants, with_split

        own, split = self, self._place(name).split
        if cells := self.path_cells(name):
            own = copy.copy(self)
            own.spec = self._in_file(name)
            if self.options(name).decimal == ",":  # the marks are the file's, and a folder has a point
                numbers = {key: cell for key, cell in cells.items() if self._read_columns[key].type in FLOATS}
                cells |= {key: cell.replace(".", ",") for key, cell in numbers.items() if cell}
        for table in read(own):
            table = with_constants(table, cells)
            yield with_split(table, split) if split else table

    def _in_file(self, name: str) -> TableSpec:
        """The spec under which the file itself is read."""
        return self.spec.with_optional(self.path_cells(name))

    def _leave(self, name: str, cause: str, request: Request) -> None:
        self._waiting.append(name)
        request.notes.append(f"{name} is left for the next run: {cause}.")

    def _wants_file(self, name: str) -> bool:
        """Whether a file counts that was found in a folder."""
        return name.lower().endswith(self.suffixes or "") or (self._is_engine_format and is_numbered_part(name))

    def _is_side_file(self, name: str) -> bool:
        return is_side_file(name) or self._readiness.is_marker(name)

    def strays(self, others: Sequence[Source]) -> dict[str, str]:
        """One stands for all with its suffix."""
        found, listing, strays = self._found, self._listing, dict[str, list[str]]()
        refused = dict.fromkeys(sorted(listing.misnamed), "its name is not UTF-8. Rename it.")
        for name in sorted(listing.unwanted - found.keys()):
            if self._is_side_file(name) or ((status := listing.status(name)) and not status.bytes):
                continue
            if not any(other.reads(name) for other in others):
                strays.setdefault(PurePosixPath(name).suffix.lower(), []).append(name)
        for first, *rest in strays.values():
            refused[first] = (
                f"it lies among the source's files{f', like {len(rest):,} more of its kind' * bool(rest)}, but is not "
                f"named as a file of `kind: {self._source.kind}` is. If it has rows, convert or rename it. If not, "
                f"move it, or make `path` a glob, such as {posixpath.dirname(first) or '.'}/*{self.suffixes[0]}."
            )
        return refused

    def _place(self, name: str) -> Place:
        """The first entry of `files` that covers the name."""
        if not self._source.files:
            return self._places[0]
        found = next((place for place in self._places if covers(place.path, file_of(name))), None)
        return found or Place(name, None, self._source.model_copy(update={"files": []}))

    @cached_property
    def _found(self) -> dict[str, FileStatus]:
        found = {name: status for place in self._places for name, status in self._listing.files(place.path).items()}
        return {name: found[name] for name in sorted(found) if not self._readiness.is_marker(name)}

    def _check_outside(self, store: Store) -> None:
        def resolved(path: str) -> str:
            return f"{path if is_url(path) else self.spec.path_of(path).resolve()}/"

        for path in (normalize_path(place.path) for place in self._places):
            if resolved(path).startswith(resolved(store.address)):
                raise UsageError(f"{self.spec.source_place}: {path} lies in the store itself. Move those files out.")


def is_store_file(source: Files, name: str) -> bool:
    """Whether the source leaves a name out because Shardline wrote that file, which may since have been deleted."""
    path = normalize_path(source._place(name).path)
    return covers(path, name) and source._listing.is_store_file(path, name)
