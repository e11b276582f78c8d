"""Drafts the spec of a folder of images, from its paths alone."""

from shardline.errors import UsageError, suggest
from shardline.sources.image_folder import compile_pattern, likely_pattern, sample_folder
from shardline.spec.base import SpecKeys

COMMENTS = {"image": "stored upright and RGB; `max_side: 512` would scale large ones down"}


def draft_images(source: SpecKeys, label: str | None) -> tuple[SpecKeys, int]:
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
        keys["split"] = {"hash": ["image_sha256"], "weights": {"train": 80, "validation": 10, "test": 10}}
    return keys, sum(bool(layout.fullmatch(name)) for name in images)
