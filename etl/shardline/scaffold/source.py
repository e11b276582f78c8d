"""Drafts the `source` section, and the dataset's name, from what the user typed."""

import io
import json
import os
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from xopen import xopen

from shardline.buckets import is_url
from shardline.database_urls import SECRETS
from shardline.errors import UsageError
from shardline.sources.csv import CsvFiles
from shardline.sources.excel import ExcelFiles
from shardline.sources.image_folder import is_image_folder
from shardline.sources.jsonl import TABLE_SUFFIXES
from shardline.sources.listing import Listing, normalize_path
from shardline.sources.parquet import ParquetFiles
from shardline.sources.records import record_kind
from shardline.spec import Spec, parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.kinds import SECTIONS

_HEAD_BYTES = 2**16
_PACKED = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
_SUFFIXES = {
    "parquet": ParquetFiles.suffixes,
    "excel": ExcelFiles.suffixes,
    "jsonl": TABLE_SUFFIXES,
    "csv": CsvFiles.suffixes,
}


def _kind_at(path: str) -> str:
    """The kind of the files that hold most of the bytes. The path is relative to the working folder."""
    listing = Listing(Path(), ())
    if listing.holds(f"{normalize_path(path)}/_delta_log", ""):
        return "delta"
    if is_image_folder(path):
        return "images"
    files = listing.files(path)
    by_suffix: dict[str, list[str]] = {}
    for name in files:
        by_suffix.setdefault(_suffix(name), []).append(name)
    sizes = Counter[str]()
    for suffix, names in by_suffix.items():
        largest = max(names, key=lambda name: files[name].bytes)
        named = next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)
        is_sole = len(by_suffix) == 1
        if kind := _by_content(_head(listing, largest)) or named or ("csv" if is_sole or not suffix else None):
            sizes[kind] += sum(files[name].bytes for name in names)
    if not sizes:
        raise UsageError(f"No file with a table matches {path}. Check the path.")
    return sizes.most_common(1)[0][0]


def _path_for(kind: str, path: str) -> str:
    """A folder whose files lack the kind's suffix, as Hive's `000000_0` does, becomes a glob that finds them.

    So does the working folder, since the spec's own JSON files and the store will lie below it.
    """
    if not (suffixes := _SUFFIXES.get(kind)):
        return path
    names = Listing(Path(), suffixes).files(path)
    if not names and Listing(Path(), ()).files(path):
        return f"{path.rstrip('/')}/**"
    if (
        normalize_path(path) == "."
        and len(endings := {Path(n).suffix for n in names}) == 1
        and "/" not in "".join(names)
    ):
        return f"*{endings.pop()}"
    return path


def _suffix(name: str) -> str:
    """Without that of its compression, and without a shard's number."""
    return re.sub(r"[-_]?[0-9]+(-of-[0-9]+)?$", "", Path(_PACKED.sub("", name.lower())).suffix)


def _head(listing: Listing, name: str) -> bytes:
    try:
        return listing.head(name, _HEAD_BYTES)
    except PermissionError:
        raise UsageError(f"{name}: permission to read it was denied. Make it readable.") from None


def _by_content(head: bytes) -> str | None:
    """None stands for a file that shows no sign of its kind, as CSV does not."""
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    if head.startswith(b"\xd0\xcf\x11\xe0") or re.match(rb"(?s)PK\x03\x04.*(xl/|opendocument\.spreadsheet)", head):
        return "excel"
    if kind := record_kind(head):
        return kind
    text = _text(head)
    if not re.match(r'\s*(\x1e?\{\s*["}]|\[\s*\{)', text):
        return None
    is_one_object = not re.search(r"[\r\n]\x1e?\{", text.lstrip()) and not text.lstrip().startswith("[")
    return "coco" if is_one_object and re.search(r'"(images|annotations)"\s*:\s*\[\s*[{\]]', text) else "jsonl"


def _text(head: bytes) -> str:
    unpacked = b""
    with suppress(Exception), xopen(io.BufferedReader(io.BytesIO(head)), "rb", threads=0) as stream:
        while len(unpacked) < _HEAD_BYTES and (chunk := stream.read(1024)):  # until the stream is found cut off
            unpacked += chunk
    return unpacked.decode(json.detect_encoding(unpacked), errors="replace")


def source_keys(source: str, options: SpecKeys) -> SpecKeys:
    """The keys for a path or a database URL, joined with the `options` that the user gave."""
    if source.startswith(("gs://", "s3://")) or not (is_url(source) or options.keys() & {"table", "query"}):
        kind = options.get("kind") or _kind_at(source)
        return {"kind": kind, "path": _path_for(kind, source)} | options
    if not options.keys() & {"table", "query"}:
        raise UsageError("A database needs --table or --query.")
    if not is_url(source) and Path(source).is_file():
        with open(source, "rb") as file:
            source = f"{'sqlite' if file.read(6) == b'SQLite' else 'duckdb'}:///{source}"
    return {"kind": "sql", "url": source} | options


def dataset_name(origin: str) -> str:
    """A valid name from a table's name, or from the last part of a path that is no pattern."""
    if "/" in origin or "*" in origin or os.path.exists(origin):
        parts = [part for part in Path(os.path.abspath(origin)).parts if not re.search("[*?]", part)]
        origin = parts[-1].split(".")[0]
    plain = unicodedata.normalize("NFKD", origin.rpartition(".")[2]).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_")[:100] or "data"


def portable_keys(keys: SpecKeys, name: str, folder: Path) -> tuple[SpecKeys, list[str]]:
    """The keys with paths relative to the spec's folder and without a password, and a note if one was taken out."""

    def relative(path: str) -> str:
        return path if is_url(path) or os.path.isabs(path) or path[0] in "~$" else os.path.relpath(path, folder)

    if "files" in keys:
        return keys | {"files": [portable_keys(entry, name, folder)[0] for entry in keys["files"]]}, []
    if "path" in keys:
        return keys | {key: relative(keys[key]) for key in ("path", "images") if key in keys}, []
    url = keys["url"]
    if local := re.fullmatch(r"((?:sqlite|duckdb):///)([^:].*)", url):
        return keys | {"url": local[1] + relative(unquote(local[2]))}, []
    variables = []

    def hide(match: re.Match[str]) -> str:
        variables.append(f"{name}_{match['key'] or 'password'}".upper().replace("-", "_"))
        return f"{match['before']}${{{variables[-1]}}}"

    url = re.sub(r"(?P<before>://[^:/@]*:)(?P<key>)(?!\$\{\w+\}@).+(?=@)", hide, url)
    url = re.sub(rf"(?i)(?P<before>[?&](?P<key>{'|'.join(SECRETS)})=)(?!\$\{{)[^&]+", hide, url)
    if not variables:
        return keys, []
    names = " and ".join(dict.fromkeys(variables))
    return keys | {"url": url}, [f"The password is not in the spec. Set {names} in the environment before a run."]


def source_spec(name: str, source: SpecKeys) -> Spec:
    """A spec of the source alone, which checks its keys and is enough to sample it."""
    if source["kind"] == "memory" or source["kind"] not in SECTIONS:
        kinds = [kind for kind in SECTIONS if kind != "memory"]
        raise UsageError(f"init drafts from {', '.join(kinds)} sources, not {source['kind']}. Write this spec by hand.")
    return parse_spec({"name": name, "source": source, "columns": {"any": "string"}}, Path("init"))
