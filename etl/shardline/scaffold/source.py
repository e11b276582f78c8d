"""Drafts the `source` section, and the dataset's name, from what the user typed."""

import os
import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from shardline.buckets import is_url
from shardline.database_urls import SECRETS
from shardline.errors import UsageError
from shardline.sources.guess import SUFFIXES, kind_at
from shardline.sources.listing import Listing, normalize_path
from shardline.spec import Spec, parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.kinds import SECTIONS


def _path_for(kind: str, path: str) -> str:
    """A folder whose files lack the kind's suffix, as Hive's `000000_0` does, becomes a glob that finds them.

    So does the working folder, since the spec's own JSON files and the store will lie below it.
    """
    if not (suffixes := SUFFIXES.get(kind)):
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


def source_keys(source: str, options: SpecKeys) -> SpecKeys:
    """The keys for a path or a database URL, joined with the `options` that the user gave."""
    if source.startswith(("gs://", "s3://")) or not (is_url(source) or options.keys() & {"table", "query"}):
        kind = options.get("kind") or kind_at(source)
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
