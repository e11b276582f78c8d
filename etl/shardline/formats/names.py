"""What the name of a drop tells: its number in an engine's job, the file that it is a version of, and its order."""

import posixpath
import re
from typing import Literal

_ENGINE_PART = re.compile(r"part-([0-9]{5})([^.]*)")  # as Spark and Hadoop name each task's file, with the job's id
_VERSION = re.compile(r"@[0-9]{8}T[0-9]{6}\.[0-9]{6}Z$")


def engine_part(name: str) -> tuple[str, str] | None:
    """The task's number and what tells its job, if the file is one part of an engine's output."""
    part = _ENGINE_PART.match(posixpath.basename(name))
    return (part[1], part[2] or posixpath.dirname(name)) if part else None


def version_name(file: str, read_at: str) -> str:
    """The name under which the ledger keeps an overwritten file, such as `export.csv@20240102T020000.000000Z`."""
    return f"{file}@{read_at.replace('-', '').replace(':', '')}"


def file_of(name: str) -> str:
    return _VERSION.sub("", name) if name.endswith("Z") else name


def natural_order(name: str) -> tuple[list[str | int], str, str]:
    """A sort key by which `orders-9` comes before `orders-10`, and a file after its earlier versions."""
    file = file_of(name)
    words = [int(word) if at % 2 else word for at, word in enumerate(re.split(r"([0-9]+)", file))]
    return words, file, name.removeprefix(file) or "now"


Change = Literal["changed", "removed", "returned"]


def history_name(lookup: str, read_at: str, change: Change, file: str) -> str:
    """The name of the rows of a file that one reading of a lookup changed, as in `users@2024...Z/changed/users.csv`."""
    return f"{version_name(lookup, read_at)}/{change}/{file}"


def history_parts(name: str) -> tuple[str, str, str]:
    """What people call that reading, the change, and the file."""
    reading, change, file = name.split("/", 2)
    return reading, change, file
