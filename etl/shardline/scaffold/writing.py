"""Writes a drafted spec as commented YAML, and its suite as JSON."""

import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardline.errors import cannot_write
from shardline.spec.base import SpecKeys
from shardline.spec.schemas import SPEC_SCHEMA

_COMMENTS = {
    "path": "relative to this spec",
    "pattern": "where the images lie; each {name} is a column",
    "null_values": "these mean null, as the empty cell does, but in a column that has its own list",
    "names": "in place of a header, by position",
    "skip_rows": "lines above the data",
    "files": "paths are relative to this spec",
    "grain": "hour, day, week, month or year",
    "timezone": "where days begin, and the zone of times that carry none",
    "lookback": "ended partitions to read again for late rows",
    "refit": "new tokens keep coming: they get ids, and older shards are not converted again",
    "hash": "a row's split never changes; rows that agree in these columns are in one split",
}
_WIDTH = 120
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off)$)([^\W\d]|\.\./)[\w./*-]*")


def spec_text(raw: SpecKeys, comments: dict[str, str], rows: int, notes: Sequence[str] = ()) -> str:
    """A spec as YAML. `comments` has the remark to put beside each column, and `notes` go at the top."""
    lines = [
        f"# yaml-language-server: $schema={SPEC_SCHEMA}",
        f"# Drafted by `shardline init` from {rows:,} rows. It runs as it is; edit what you know better.",
    ]
    for note in notes:
        lines += textwrap.wrap(_printable(note), _WIDTH, initial_indent="# - ", subsequent_indent="#   ")
    for key, value in raw.items():
        if key == "columns":
            lines.append("columns:  # only these are read; `role: label` marks what a model predicts")
            lines += _columns(value, comments)
        elif isinstance(value, dict):
            lines += [f"{key}:", *(line for entry in value.items() for line in _entry(*entry))]
        else:
            lines.append(_commented(f"{key}: {flow(value)}", _COMMENTS.get(key)))
    lines.append('# schedule: "0 2 * * *"  # when Airflow runs it')
    return "\n".join(lines) + "\n"


def suite_text(name: str, expectations: list[dict[str, Any]]) -> str:
    entries = ",\n".join(f"    {json.dumps(entry, ensure_ascii=False)}" for entry in expectations)
    return f'{{\n  "name": "{name}",\n  "expectations": [\n{entries}\n  ]\n}}\n'


def _entry(key: str, value: Any) -> list[str]:
    if key == "files":
        return [_commented("  files:", _COMMENTS[key]), *(f"    - {flow(entry)}" for entry in value)]
    return [_commented(f"  {key}: {flow(value)}", _COMMENTS.get(key))]


def _columns(columns: SpecKeys, comments: dict[str, str]) -> list[str]:
    width = min(max(map(len, columns)), 30) + 1
    entries = [f"  {flow(name) + ':':<{width}} {flow(keys)}" for name, keys in columns.items()]
    edge = min(max(map(len, entries)), 76)
    return [_commented(entry.ljust(edge), comments.get(name)) for entry, name in zip(entries, columns, strict=True)]


def _commented(line: str, comment: str | None) -> str:
    return f"{line}  # {_printable(comment)}" if comment else line.rstrip()


def _printable(text: str) -> str:
    """A line break in a file's or a column's name would end a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def flow(value: Any) -> str:
    """A value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def write_file(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise cannot_write(file, error) from None
