"""Drafts the `source` section, and the dataset's name, from what the user typed."""

import os
import posixpath
import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from shardline.buckets import is_url
from shardline.database_urls import SECRETS
from shardline.errors import UsageError
from shardline.sources.guess import SUFFIXES, kind_at
from shardline.sources.listing import Listing, normalize_path
from shardline.sources.side_files import is_numbered_part, is_side_file
from shardline.spec import Spec, parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.kinds import SECTIONS


def _path_for(kind: str, path: str) -> str:
    """A folder becomes a glob that finds the kind's files, if a run would name others in it as a problem.

    So does the working folder, since the spec's own JSON files and the store will lie below it.
    """
    if not (suffixes := SUFFIXES.get(kind)):
        return path
    listing = Listing(
        Path(), lambda name: name.lower().endswith(suffixes) or (kind != "excel" and is_numbered_part(name))
    )
    names, folder = listing.files(path), normalize_path(path)
    if not (others := [name for name in listing.unwanted if not is_side_file(name)]) and folder != ".":
        return path
    if len(endings := {Path(name).suffix for name in names or others}) != 1 or (names and endings == {""}):
        return path if names else f"{folder}/**"
    is_deep = any(posixpath.dirname(name) != ("" if folder == "." else folder) for name in names or others)
    return normalize_path(f"{folder}/{'**/' * is_deep}*{endings.pop()}") if others or not is_deep else path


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
