"""Decodes each kind of file that Shardline writes, for a search of all that it holds."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.cell_edits import edited_array
from shardline.columns.schema import VALUE
from shardline.erasures.cell_search import ANY_TOKEN, CellSearch
from shardline.formats import paths
from shardline.formats.manifest import Manifest, Split
from shardline.lookups.stored import KEY
from shardline.publish import id_table
from shardline.reader.core.folder import Folder
from shardline.reader.release import Release
from shardline.store import Store

_ROWS_AT_ONCE = 16_384
_BYTES_AT_ONCE = 16 * 2**20
_OVERLAP = 4096
_HASH_BYTES = 32
_TABLES = (paths.FRAGMENTS, paths.PARTS, paths.QUARANTINES)


@dataclass(frozen=True)
class SearchedFile:
    path: str
    bytes: int
    column: str | None = None
    """Of a vocabulary, a column that has it."""
    release: Manifest | None = None
    """Of a shard, a release of nothing else."""


def shard_releases(manifest: Manifest) -> dict[str, Manifest]:
    bare = replace(manifest, partitions={}, lookups=None, blocked={}, definitions=None)
    return {shard.path: replace(bare, splits={"train": Split(shard.records, [shard])}) for shard in manifest.shards}


def search_file(store: Store, file: SearchedFile, search: CellSearch) -> None:
    """The search counts what it finds."""
    search.edited(None, file.path.encode())
    if file.release:
        _search_shard(store, file.release, search)
        return
    with store.open(file.path) as stream:
        if file.path == paths.TOTALS:
            stream = io.BytesIO(stream.read()[_HASH_BYTES:])
        _search_stream(stream, file, search)


def search_json(value: Any, column: str | None, search: CellSearch) -> None:
    """Its texts and keys. Its numbers are counts and sizes."""
    edited_array(pa.array([text.encode(errors="replace") for text in _texts(value)], pa.binary()), column, search)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for member in (*value, *value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else ():
        yield from _texts(member)


def _search_stream(stream: BinaryIO, file: SearchedFile, search: CellSearch) -> None:
    head = stream.read(8)
    stream.seek(0)
    if file.path.endswith(".json"):
        search_json(json.load(stream), file.column, search)
    elif file.path.endswith(id_table.NAME):
        keys = (line.partition(b"\t")[0].partition(b":")[2] for line in stream)
        edited_array(pa.array(list(map(base64.urlsafe_b64decode, keys)), pa.binary()), ANY_TOKEN, search)
    elif file.path.startswith(paths.EMBEDDED):
        _search_embedded(np.load(stream), search)
    elif head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                member = replace(
                    file, path=f"{file.path}/{name}", column=ANY_TOKEN if "vocabularies/" in name else None
                )
                _search_stream(io.BytesIO(archive.read(name)), member, search)
    elif head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        for batch in _batches(stream, head):
            _search_batch(batch, file.path, search)
    else:
        rest = b""
        while chunk := stream.read(_BYTES_AT_ONCE):
            search.edited(None, rest + chunk)
            rest = chunk[-_OVERLAP:]


def _batches(stream: BinaryIO, head: bytes) -> Iterator[pa.RecordBatch]:
    if head.startswith(b"PAR1"):
        return pq.ParquetFile(stream).iter_batches(_ROWS_AT_ONCE, use_threads=False)
    if head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(stream)
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(pa.ipc.open_stream(stream))


def _search_batch(batch: pa.RecordBatch, path: str, search: CellSearch) -> None:
    if path.startswith(paths.PROFILES) and "tokens" in batch.column_names:
        for name in batch["column"].unique().to_pylist():
            edited_array(batch["tokens"].filter(pc.equal(batch["column"], name)), name.partition("\t")[0], search)
        return
    for name, cells in zip(batch.column_names, batch.columns, strict=True):
        is_data = path.startswith(_TABLES) and (name == VALUE or not name.startswith("__"))
        edited_array(cells, name if is_data else ANY_TOKEN if name == "token" or name.startswith(KEY) else None, search)


def _search_embedded(arrays: Any, search: CellSearch) -> None:
    names = [ANY_TOKEN] * int(arrays["keys"]) + arrays["values"].tolist()
    for index, name in enumerate(names):
        data = arrays[f"{index}.data"]
        if f"{index}.texts" in arrays:
            buffers = [None, pa.py_buffer(offsets := arrays[f"{index}.texts"].astype(np.int64)), pa.py_buffer(data)]
            data = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        edited_array(pa.array(data), name, search)


def _search_shard(store: Store, release: Manifest, search: CellSearch) -> None:
    """Ids and floats stand for no value by themselves."""
    kinds = ("string", "int64") if search.has_numbers else ("string",)
    features = {name: one for name, one in release.features.items() if one.dtype in kinds and not one.vocabulary_size}
    if not features or not release.splits["train"].records:
        return
    reader = Release(Folder.at(store.address), release, pinned=True)
    size = max(min(_ROWS_AT_ONCE, _BYTES_AT_ONCE * release.shards[0].records // release.shards[0].bytes), 1)
    for batch in reader.batches("train", size, columns=list(features), shuffle=False):
        for name, feature in features.items():
            values = np.concatenate(list(batch[name])) if feature.ragged else batch[name].reshape(-1)
            edited_array(pa.array(values, pa.large_binary() if feature.dtype == "string" else pa.int64()), name, search)
