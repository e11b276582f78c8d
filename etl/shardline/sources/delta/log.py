"""What a Delta table's log says of its newest version. deltalake replays it."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from shardline.buckets import is_url
from shardline.errors import RetryableError, ShardlineError, UsageError
from shardline.formats.digest import digest
from shardline.sources.listing import Listing, normalize_path
from shardline.spec import Spec
from shardline.store.records import timestamp
from shardline.wording import install_extra, listed

if TYPE_CHECKING:
    from shardline.sources.base import RowNumbers

_LOG = "_delta_log"
_CHECKPOINT = "_last_checkpoint"
_READABLE = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType", "variantType-preview", "variantShredding", "variantShredding-preview"),
}


@dataclass(frozen=True)
class LiveFile:
    path: str
    """As the log has it."""
    bytes: int
    stamp: str
    """Changes whenever the rows that the file stands for may have."""
    partition: dict[str, Any]
    deletion_vector: dict[str, Any] | None


class Snapshot:
    def __init__(self, spec: Spec, path: str) -> None:
        import pyarrow as pa

        self.path, self.listing = normalize_path(path), Listing(spec.file.parent, ())
        self._place, self.read_at = spec.source_place, timestamp()
        if not self.listing.holds(self._below(_LOG), ""):
            list(self.listing.everything(self._below(_LOG)))  # raises if it is the access that fails
            raise UsageError(f"{self._place}: {self.path} has no {_LOG}, so it is no Delta table. Check `path`.")
        # A bucket's log is read from a copy, so that one client and one set of credentials serve all sources.
        self._copy = tempfile.TemporaryDirectory() if is_url(self.path) else None
        self._root = Path(self._copy.name) if self._copy else spec.path_of(self.path).resolve()
        if self._copy:
            self._fetch(f"{_LOG}/{name}" for name in self._needed_log())
        with self._worded():
            table = self._library().DeltaTable(self._root)
            self._check_protocol(table.protocol())
            self.schema = pa.schema(table.schema().to_arrow())
            self.fields: list[dict[str, Any]] = json.loads(table.schema().to_json())["fields"]
            self.mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
            actions = pa.table(table.get_add_actions())
        kept = [name for name in ("path", "size_bytes", "partition", "deletion_vector") if name in actions.column_names]
        names: Any = digest(self.fields) if self.mapping != "none" else None  # a rename changes no file
        if re.search(r'delta\.typeChanges|"variant"|"valueType"', json.dumps(self.fields)):
            names = [digest(self.fields)]  # nor does a wider type. Copies from version 0.1 misread these three.
        files = {
            self._name(add["path"]): LiveFile(
                add["path"],
                add["size_bytes"],
                digest(add["size_bytes"], add.get("deletion_vector"), str(add.get("partition")), names),
                add.get("partition") or {},
                add.get("deletion_vector"),
            )
            for add in actions.select(kept).to_pylist()
        }
        self.files = dict(sorted(files.items()))

    def deleted_rows(self, name: str) -> "RowNumbers":
        """Those of a file, from 0. Raises DataError if its deletion vector cannot be read."""
        import numpy as np

        from shardline.sources.delta.deletions import deleted_rows

        if not (vector := self.files[name].deletion_vector):
            return np.zeros(0, np.int64)
        return deleted_rows(vector, lambda path, size: self.listing.head(self._name(path), size))

    def _name(self, path: str) -> str:
        """The log's paths are escaped, and those of a shallow clone are whole URLs."""
        if re.match(r"\w+:/", path):
            return normalize_path(unquote(re.sub("^s3[an]:", "s3:", re.sub("^file:/+", "/", path))))
        return self._below(unquote(path))

    def _below(self, path: str) -> str:
        return path if self.path == "." else f"{self.path}/{path}"

    def _needed_log(self) -> list[str]:
        """The log's files from its last checkpoint on."""
        names, first = list(self.listing.everything(self._below(_LOG))), 0
        if _CHECKPOINT in names:
            self._fetch([f"{_LOG}/{_CHECKPOINT}"])
            if version := re.search(rb'"version":\s*([0-9]+)', (self._root / _LOG / _CHECKPOINT).read_bytes()):
                first = int(version[1])
        versions = (name for name in names if re.match(r"[0-9]{20}\..*(json|parquet)$", name))
        return [name for name in versions if int(name[:20]) >= first] + [n for n in names if n.startswith("_sidecars/")]

    def _fetch(self, names: Iterable[str]) -> None:
        for name in names:
            if ".." not in name.split("/"):
                (target := self._root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                try:
                    self.listing.copy(self._below(name), target)
                except FileNotFoundError:
                    raise RetryableError(f"{self._below(name)} was removed while it was read. Run again.") from None

    def _check_protocol(self, protocol: Any) -> None:
        unknown = sorted(set(protocol.reader_features or ()) - _READABLE)
        if unknown or protocol.min_reader_version > 3:
            needs = listed(unknown) or f"reader version {protocol.min_reader_version}"
            raise UsageError(f"{self._place}: {self.path} needs {needs}, which is not read. Use `kind: sql`.")

    def _library(self) -> Any:
        try:
            import deltalake
            import pyroaring  # noqa: F401
        except ImportError:
            raise UsageError(f"{self._place}: Delta needs a library. {install_extra('delta')}") from None
        return deltalake

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except (ShardlineError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # a panic in deltalake is no Exception
            cause = " ".join(re.sub(r"(?s)\x1b\[[0-9;]*m|\s+0: .*", "", str(error)).split())[:300].rstrip(".")
            raise UsageError(
                f"{self._place}: the log of {self.path} cannot be read ({cause}). Restore it, or check `path`."
            ) from None
