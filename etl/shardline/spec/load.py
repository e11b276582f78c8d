"""Reads a spec file, and words its faults with file, line and key."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardline.errors import UsageError
from shardline.spec.dataset import Spec
from shardline.spec.source import CellOptions, MemorySource

Key = tuple[str | int, ...]

_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_TEXT_KEYS = ("null_values", "tokens", "names", "from")
_MAX_NODES = 2_000_000


def load_spec(path: str | os.PathLike[str], data: Any = None) -> Spec:
    file = Path(path)
    try:
        root = yaml.compose(file.read_bytes(), Loader=yaml.SafeLoader)
        reader = _Reader(file)
        raw = reader.value(root, ()) if root else None
    except OSError as error:
        raise UsageError(f"{file}: cannot read the spec ({error.strerror}). Check the path.") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{file}:{line}: not valid YAML ({error.problem}). Check the indentation, and put quotes "
            "around values that hold any of [ ] { } : * %."
        ) from None
    except yaml.YAMLError:
        raise UsageError(f"{file}: the spec is not text. Save it as UTF-8.") from None
    except UsageError:
        raise
    except (OverflowError, ValueError):
        raise UsageError(f"{file}: a backslash in double quotes is not valid YAML here. Use single quotes.") from None
    except RecursionError:
        raise UsageError(f"{file}: the spec is nested too deeply, or an alias holds itself.") from None
    return parse_spec(raw, file, reader.lines, data)


def parse_spec(raw: Any, file: Path, lines: Mapping[Key, int] | None = None, data: Any = None) -> Spec:
    """Checks plain data as a spec. `file` names it in errors and anchors its relative paths.

    `data` takes the place of the source, whose options for cells still hold.
    """
    return _validated(raw, file, lines, data).with_history_cuts()


def _validated(raw: Any, file: Path, lines: Mapping[Key, int] | None = None, data: Any = None) -> Spec:
    if not isinstance(raw, dict):
        raise UsageError(f"{file}: a spec is a mapping with the keys `name`, `source` and `columns`.")
    try:
        spec = Spec.model_validate(_with_lookup_data(_with_data(raw, data)))
    except ValidationError as error:
        faults: dict[str, str] = {}
        for details in error.errors():
            place, text = _describe(details, file, lines or {})
            faults.setdefault(place, text)
        raise UsageError("\n".join(f"{place}: {text}" for place, text in faults.items())) from None
    spec._file = file
    return spec


def restore_spec(described: Mapping[str, Any], like: Spec | None = None) -> Spec:
    """A spec that lineage has kept, to read stored drops with. It has the other's file and runner, and no warehouse."""

    def with_address(keys: Mapping[str, Any]) -> dict[str, Any]:
        source = keys.get("source", {})
        lacks_one = source.get("kind") == "sql" and "connection" not in source
        return {**keys, "source": source | {"url": ""}} if lacks_one else dict(keys)

    lookups = {name: with_address(keys) for name, keys in described.get("lookups", {}).items()}
    spec = _validated(with_address(described) | {"lookups": lookups}, like.file if like else Path("spec"))
    return spec.model_copy(update={"runner": like.runner}) if like else spec


def _with_data(raw: dict[str, Any], data: Any) -> dict[str, Any]:
    source = raw.get("source")
    if _is_data(source):
        source, data = None, source if data is None else data
    if data is None:
        return raw
    keys = dict(source) if isinstance(source, dict) else {}
    if keys.get("kind") != "memory":
        keys = {key: keys[key] for key in CellOptions.model_fields if key in keys}
    return raw | {"source": MemorySource.model_validate(keys | {"kind": "memory"}).holding(data)}


def _with_lookup_data(raw: dict[str, Any]) -> dict[str, Any]:
    """A spec that is a dict may give a lookup's table itself as its source."""
    if not isinstance(lookups := raw.get("lookups"), dict):
        return raw
    held = {
        name: keys | {"source": MemorySource(kind="memory", name=name).holding(keys["source"])}
        for name, keys in lookups.items()
        if isinstance(keys, dict) and _is_data(keys.get("source"))
    }
    return raw | {"lookups": lookups | held}


def _is_data(source: Any) -> bool:
    if isinstance(source, Mapping):
        return any(hasattr(values, "__array__") for values in source.values())
    return hasattr(source, "__array__") or hasattr(source, "__arrow_c_stream__")


def _describe(details: ErrorDetails, file: Path, lines: Mapping[Key, int]) -> tuple[str, str]:
    steps = (*details["loc"], *details.get("ctx", {}).get("below", ()))
    key = tuple(step for step in steps if step != "[key]")
    known = next((key[:length] for length in range(len(key), 0, -1) if key[:length] in lines), None)
    place = f"{file}:{lines[known]}" if known else str(file)
    text = {
        "missing": "this key is required.",
        "string_pattern_mismatch": "this holds a character that cannot stand here.",
        "model_type": "this must be a mapping of keys to values.",
    }.get(details["type"], details["msg"].replace("Input should", "this should").rstrip(".") + ".")
    return f"{place}: {'.'.join(map(str, key))}", text.replace("?.", "?")


class _Reader:
    """Builds plain data by YAML 1.2's rules, so that `NO`, `00501` and `12:30` stay text."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.lines: dict[Key, int] = {}
        self.nodes = 0

    def value(self, node: yaml.Node, key: Key, as_text: bool = False) -> Any:
        self.nodes += 1
        if self.nodes > _MAX_NODES:
            raise UsageError(f"{self.file}: its aliases expand to over {_MAX_NODES:,} values. Use fewer.")
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.ScalarNode):
            return node.value if as_text or node.style else _scalar(node.value)
        return [self.value(item, (*key, index), as_text) for index, item in enumerate(node.value)]

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise UsageError(f"{self.file}:{line}: a key must be text. Put quotes around it.")
            is_bare = (
                isinstance(value_node, yaml.ScalarNode) and value_node.start_mark.index == name_node.end_mark.index
            )
            if (
                node.flow_style
                and is_bare
                and own
                and key[-1:] != ("map",)
                and isinstance(own[last := next(reversed(own))], str)
            ):
                raise UsageError(
                    f"{self.file}:{line}: {'.'.join(map(str, (*key, last)))}: between braces, a comma ends this value "
                    f"before {name!r}. Put quotes around the whole value, or give {name!r} a value of its own."
                )
            if name in own:
                raise UsageError(f"{self.file}:{line}: the key {name!r} is given twice. Remove one.")
            if name == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self.value(value_node, key)
            else:
                self.lines[(*key, name)] = line
                own[name] = self.value(value_node, (*key, name), name in _TEXT_KEYS and key[-1:] != ("map",))
        return merged | own


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INT.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
