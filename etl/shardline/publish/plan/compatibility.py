"""What a model that was trained on one release would notice in another."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from shardline.formats.manifest import Feature
from shardline.formats.transform import keeps_ids
from shardline.formats.values import TIMES, element_of, exact_value
from shardline.spec import Column
from shardline.spec.base import BUILD, FIT, PARSE, SERVE, Effect, SpecKeys
from shardline.spec.images import Measures
from shardline.spec.kinds import SECTIONS
from shardline.spec.lookup import Lookup
from shardline.spec.source import FileEntry
from shardline.wording import listed

# Which edits of a spec change what a feature's values mean, though its type and shape may stay.

# Any other key counts, so that a new one errs towards a warning.
_HARMLESS = Column.keys_with(Effect.ROWS) | Column.keys_with(Effect.IDS)
_AFTER_EXPRESSIONS = Column.keys_of(FIT) - Column.keys_of(PARSE | BUILD | SERVE)
_JOINING = sorted(Lookup.keys_of(BUILD) - Lookup.keys_with(Effect.ROWS))
_READING = {key.rstrip("_") for key in Column.keys_of(PARSE | BUILD) - _HARMLESS}
_PLACING = FileEntry.keys_with(Effect.PLACE).union(*(section.keys_with(Effect.PLACE) for section in SECTIONS.values()))


def redefined_features(old: SpecKeys, new: SpecKeys, needs: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The keys by which two spec documents compute each feature differently. `needs` has each one's columns."""
    if old == new or not (old and new):
        return {}
    taken = (name for name in needs if old["columns"].get(name, {}).get("role") != "id")
    return {feature: keys for feature in taken if (keys := _feature_edits(old, new, needs[feature]))}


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


def _split_edits(old: SpecKeys, new: SpecKeys, pinned: list[str]) -> list[str]:
    """A sentence if rows may have another split. `pinned` has the columns that `hash` stands for, if known."""
    was, now = old.get("split", {}), new.get("split", {})
    keys = [f"split.{key}" for key in ("hash", "weights", "column", "dates") if was.get(key) != now.get(key)]
    places = [
        {file["path"]: file.get("split") for file in spec.get("source", {}).get("files", [])} for spec in (old, new)
    ]
    keys += ["source.files"] if any(places[1].get(path, split) != split for path, split in places[0].items()) else []
    deciding = [*(pinned or now.get("hash", [])), *filter(None, [now.get("column")])]
    images = (name for name, column in old["columns"].items() if column["type"] == "image")
    deciding += [name for name in images if Measures.of(name).sha256 in deciding]
    for name in (name for name in _with_sources(deciding, old) if name in old["columns"] and name in new["columns"]):
        before, after = old["columns"][name], new["columns"][name]
        keys += [
            f"columns.{name}.{key}" for key in before | after if key in _READING and _differs(name, key, before, after)
        ]
    if not keys:
        return []
    return [f"rows move between the splits, by {listed(keys)}, so a trained model may have seen the new test rows"]


def _reading(source: SpecKeys) -> dict[str, set[str]]:
    """Each option's values, in the source and in its `files`."""
    found: dict[str, set[str]] = {}
    for section in [source, *source.get("files", [])]:
        for key, value in section.items():
            if key not in _PLACING:
                found.setdefault(key, set()).add(repr(value))
    return found


def _feature_edits(old: SpecKeys, new: SpecKeys, inputs: list[str]) -> list[str]:
    before, after = old["columns"], new["columns"]
    edits = []
    for name in _with_sources(inputs, old):
        if name not in before or name not in after:
            continue  # what used it was edited too
        skipped = _HARMLESS if name in inputs else _HARMLESS | _AFTER_EXPRESSIONS
        keys = [key for key in before[name] | after[name] if key not in skipped]
        if name in inputs and _as_float(before[name]) == _as_float(after[name]):
            keys.remove("type")  # a number means the same in either type, and a change of dtype is reported apart
        edits += [f"columns.{name}.{key}" for key in keys if _differs(name, key, before[name], after[name])]
        if _zone(old) != _zone(new) and _depends_on_zone(before[name]):
            edits.append("partition.timezone")
        was, now = _lookup_of(old, name), _lookup_of(new, name)
        edits += [f"lookups.{after[name]['lookup']}.{key}" for key in _JOINING if now and was.get(key) != now.get(key)]
        if "expr" not in after[name]:
            edits += _cell_edits(old, new, name)
    return list(dict.fromkeys(edits))


def _cell_edits(old: SpecKeys, new: SpecKeys, name: str) -> list[str]:
    """The options of a column's source under which a value of its type, as a request has it, becomes another."""
    column = new["columns"][name]
    element, place = element_of(column["type"]), "source"
    sources = [spec.get("source", {}) for spec in (old, new)]
    if all(theirs := [_lookup_of(spec, name).get("source") for spec in (old, new)]) and theirs[1] != {"kind": "self"}:
        sources, place = theirs, f"lookups.{column['lookup']}.source"
    before, after = ([source, *source.get("files", [])] for source in sources)

    def markers(sections: list[SpecKeys]) -> set[object]:
        found: set[object] = set()
        for marker in (marker for section in sections for marker in section.get("null_values", [])):
            with contextlib.suppress(ValueError, OverflowError):
                found.add(exact_value(marker, element, "UTC", column.get("format", [])))
        return {marker for marker in found if marker == marker}  # NaN was null before

    differing = {
        "null_values": "null_values" not in column and element != "image" and markers(before) != markers(after),
        "trim": element == "string" and len({all(s.get("trim", True) for s in one) for one in (before, after)}) > 1,
    }
    return [f"{place}.{key}" for key, differs in differing.items() if differs]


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
    usual = "RGB" if key == "mode" else None
    return old.get(key, usual) != new.get(key, usual)


def _as_float(column: SpecKeys) -> str:
    return column["type"].replace("int", "float").replace("double", "float")


def _zone(spec: SpecKeys) -> str:
    return spec.get("partition", {}).get("timezone", "UTC")


def _depends_on_zone(column: SpecKeys) -> bool:
    # An expression can make a time of a number or a text: to_timestamp, strptime, or a cast to TIMESTAMPTZ.
    return element_of(column["type"]) in TIMES or "time" in column.get("expr", "").lower()


@dataclass(frozen=True)
class FeatureChanges:
    shapes_change: bool = False
    ids_change: bool = False
    ids_added: bool = False
    changes: list[str] = field(default_factory=list)
    """Each change, in words."""
    meanings_change: bool = False
    """Whether an edit or a refit gives a feature another value for the same source row."""

    def with_meanings(
        self,
        refitted: Mapping[str, str],
        specs: tuple[SpecKeys, SpecKeys] | None,
        needs: Mapping[str, list[str]],
        hashed: Iterable[str] = (),
    ) -> "FeatureChanges":
        """Adds the `changed_meanings` of two recipes, and what the old and the new spec document show.

        `needs` has the columns of each feature that the model knows.
        """
        redefined = redefined_features(*specs, needs) if specs else {}
        changes = [f"{name} changes its meaning, by {listed(keys)}" for name, keys in redefined.items()]
        for why in dict.fromkeys(refitted.values()):
            names = [name for name in refitted if refitted[name] == why and name not in redefined]
            changes += [f"{listed(names)}: {why}"] if names else []
        if specs:
            changes += [*source_edits(*specs), *_split_edits(*specs, list(hashed))]
        return replace(self, meanings_change=bool(redefined or refitted), changes=[*self.changes, *changes])


def compare_features(
    old: Mapping[str, Feature],
    new: Mapping[str, Feature],
    old_ids: Mapping[str, list[str | None]],
    new_ids: Mapping[str, list[str | None]],
) -> FeatureChanges:
    """What a model trained on `old` would notice. The ids are lists whose index is the id."""
    old, new = ({name: one for name, one in some.items() if one.role != "id"} for some in (old, new))
    shapes = [f"{name} is removed" for name in old if name not in new]
    grown: list[str] = []
    renumbered: list[str] = []
    for name, feature in new.items():
        before = old.get(name)
        if before is None:
            shapes.append(f"{name} is added")
        elif (before.dtype, before.shape) != (feature.dtype, feature.shape):
            shapes.append(f"{name} changes from {before.dtype}{before.shape} to {feature.dtype}{feature.shape}")
        elif (name in old_ids) != (name in new_ids):
            renumbered.append(f"{name} changes its transform")
        elif name in old_ids and not keeps_ids(old_ids[name], new_ids[name]):
            renumbered.append(f"{name} is numbered anew")
        elif before.vocabulary_size != feature.vocabulary_size:
            change = f"{name} goes from {before.vocabulary_size} to {feature.vocabulary_size} ids"
            if name in old_ids:
                grown.append(change)
            else:
                renumbered.append(change)
    return FeatureChanges(bool(shapes), bool(renumbered), bool(grown), shapes + renumbered + grown)
