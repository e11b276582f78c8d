"""Drafts the spec of a folder of images, from its paths alone."""

from pathlib import Path

from shardline.errors import UsageError, suggest
from shardline.scaffold.result import InitResult
from shardline.scaffold.source import portable_keys, source_spec
from shardline.scaffold.splits import hash_split
from shardline.scaffold.writing import spec_text, write_file
from shardline.sources.image_folder import compile_pattern, likely_pattern, sample_folder
from shardline.spec import parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.schemas import SPEC_SCHEMA, spec_schema

_COMMENTS = {"image": "stored upright and RGB; `max_side: 512` would scale large ones down"}


def draft_image_spec(name: str, source: SpecKeys, label: str | None, file: Path) -> InitResult:
    """Writes a spec and no suite, since paths say nothing of what to expect."""
    source_spec(name, source)
    keys, rows = _keys(source, label)
    raw: SpecKeys = {"name": name} | keys | {"source": portable_keys(keys["source"], name, file.parent)[0]}
    parse_spec(raw, file)
    write_file(file, spec_text(raw, _COMMENTS, rows))
    write_file(file.parent / SPEC_SCHEMA, spec_schema())
    notes = [f"Images are read as {keys['source']['pattern']}. Give another layout with --set pattern=..."]
    return InitResult(name, str(file), None, rows, raw["columns"], None, notes)


def _keys(source: SpecKeys, label: str | None) -> tuple[SpecKeys, int]:
    """The keys of a spec, and how many images fit its pattern."""
    images = sample_folder(source["path"])[0]
    if not images:
        raise UsageError(f"There is no image in {source['path']}. Check the path.")
    pattern = source.get("pattern") or likely_pattern(images)
    layout = compile_pattern(pattern)
    if label and label not in layout.groupindex:
        raise UsageError(f"--label: the pattern {pattern} has no {{{label}}}. {suggest(label, layout.groupindex)}")
    columns: SpecKeys = {"image": {"type": "image"}}
    for name in layout.groupindex:
        if name != "split":
            role = {"role": "label"} if name == (label or "label") else {}
            columns[name] = {"type": "string", **role, "transform": "vocabulary"}
    keys = {"source": source | {"pattern": pattern}, "columns": columns}
    if "split" not in layout.groupindex:
        # By content, so that copies of a photo are never in two splits.
        keys["split"] = hash_split(["image_sha256"])
    return keys, sum(bool(layout.fullmatch(name)) for name in images)
