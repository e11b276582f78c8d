"""Which edits of a spec change what a feature's values mean, though its type and shape may stay."""

from collections.abc import Iterable, Mapping

from shardline.formats.values import TIMES, element_of
from shardline.spec.base import SpecKeys
from shardline.wording import listed

# Keys that choose rows or number tokens. Any other key counts, so that a new one errs towards a warning.
_HARMLESS_KEYS = ("role", "optional", "on_null", "max_pixels")
_NUMBERING_KEYS = ("min_count", "top_k", "oov_buckets", "tokens", "vocabulary", "count")
# These act in the graph, after every `expr`.
_GRAPH_KEYS = ("fill", "transform", "buckets")
_JOIN_KEYS = ("match", "as_of", "format")
# Keys of a source that say where its rows are and when they are whole, and not what they hold.
_PLACE_KEYS = ("path", "files", "split", "settle", "marker", "connection", "name", "images")


def redefined_features(old: SpecKeys, new: SpecKeys, needs: Mapping[str, list[str]]) -> list[str]:
    """A sentence for each feature that two spec documents compute differently. `needs` has each one's columns."""
    if old == new:
        return []
    edits = {feature: _feature_edits(old, new, columns) for feature, columns in needs.items()}
    return [f"{name} changes its meaning, by {listed(keys)}" for name, keys in edits.items() if keys]


def source_edits(old: SpecKeys, new: SpecKeys) -> list[str]:
    """A sentence if a source is read in another way. Whether that changes any meaning, a spec cannot tell."""
    sources = {"source": (old.get("source", {}), new.get("source", {}))}
    for name, lookup in new.get("lookups", {}).items():
        sources[f"lookups.{name}.source"] = old.get("lookups", {}).get(name, lookup)["source"], lookup["source"]
    keys = []
    for place, pair in sources.items():
        before, after = map(_reading, pair)
        keys += [f"{place}.{key}" for key in before | after if before.get(key) != after.get(key)]
    return [f"any value may change, by {listed(keys)}"] if keys else []


def _reading(source: SpecKeys) -> dict[str, set[str]]:
    """Each option's values, in the source and in its `files`."""
    found: dict[str, set[str]] = {}
    for section in [source, *source.get("files", [])]:
        for key, value in section.items():
            if key not in _PLACE_KEYS:
                found.setdefault(key, set()).add(repr(value))
    return found


def _feature_edits(old: SpecKeys, new: SpecKeys, inputs: list[str]) -> list[str]:
    before, after = old["columns"], new["columns"]
    edits = []
    for name in _with_sources(inputs, old):
        if name not in before or name not in after:
            continue  # what used it was edited too
        skipped = (*_HARMLESS_KEYS, *_NUMBERING_KEYS, *(() if name in inputs else _GRAPH_KEYS))
        keys = [key for key in before[name] | after[name] if key not in skipped]
        if name in inputs and _as_float(before[name]) == _as_float(after[name]):
            keys.remove("type")  # a number means the same in either type, and a change of dtype is reported apart
        edits += [f"columns.{name}.{key}" for key in keys if _differs(name, key, before[name], after[name])]
        if _zone(old) != _zone(new) and _depends_on_zone(before[name]):
            edits.append("partition.timezone")
        was, now = _lookup_of(old, name), _lookup_of(new, name)
        edits += [
            f"lookups.{after[name]['lookup']}.{key}" for key in _JOIN_KEYS if now and was.get(key) != now.get(key)
        ]
    return list(dict.fromkeys(edits))


def _lookup_of(spec: SpecKeys, column: str) -> SpecKeys:
    return spec.get("lookups", {}).get(spec["columns"].get(column, {}).get("lookup"), {})


def _with_sources(names: Iterable[str], spec: SpecKeys) -> list[str]:
    """The columns, and all that they are derived from or looked up by."""
    found, columns = list(names), spec["columns"]
    for name in found:
        lookup = _lookup_of(spec, name)
        asked = [*lookup.get("match", {}), lookup.get("as_of", {}).get("time")]
        found += [used for used in asked if used and used not in found]
        if expression := columns.get(name, {}).get("expr"):
            from shardline.columns.expression_syntax import used_columns  # DuckDB, which most plans do without

            found += [used for used in used_columns(expression, columns) if used not in found]
    return found


def _differs(name: str, key: str, old: SpecKeys, new: SpecKeys) -> bool:
    if key in ("from", "format"):
        # These are tried in order, so one more at the end only reads what could not be read before.
        default = [name] if key == "from" else ["ISO 8601"]
        before, after = old.get(key, default), new.get(key, default)
        return after[: len(before)] != before
    return old.get(key) != new.get(key)


def _as_float(column: SpecKeys) -> str:
    return column["type"].replace("int", "float").replace("double", "float")


def _zone(spec: SpecKeys) -> str:
    return spec.get("partition", {}).get("timezone", "UTC")


def _depends_on_zone(column: SpecKeys) -> bool:
    # An expression can make a time of a number or a text: to_timestamp, strptime, or a cast to TIMESTAMPTZ.
    return element_of(column["type"]) in TIMES or "time" in column.get("expr", "").lower()
