"""Drafts the source and columns of a folder of images, from its paths alone."""

from collections import Counter
from pathlib import Path
from typing import Any

from shardline.errors import UsageError, suggest
from shardline.sources.images import SPLIT_NAMES, compile_pattern, images_among
from shardline.sources.listing import Listing, normal


def is_image_folder(path: str) -> bool:
    """Whether most of the files below it are images."""
    images, others = _files(path)
    return len(images) > sum(not Path(name).name.startswith(".") for name in others)


def draft_images(source: dict[str, Any], label: str | None) -> tuple[dict[str, Any], int]:
    """The keys of a spec, and how many images fit its pattern."""
    images = _files(source["path"])[0]
    if not images:
        raise UsageError(f"There is no image in {source['path']}. Check the path.")
    pattern = source.get("pattern") or _pattern(images)
    layout = compile_pattern(pattern)
    if label and label not in layout.groupindex:
        raise UsageError(f"--label: the pattern {pattern} has no {{{label}}}. {suggest(label, layout.groupindex)}")
    columns: dict[str, Any] = {"image": {"type": "image"}}
    for name in layout.groupindex:
        role = {"role": "label"} if name == (label or "label") else {}
        columns |= {} if name == "split" else {name: {"type": "string", **role, "transform": "vocabulary"}}
    keys = {"source": source | {"pattern": pattern}, "columns": columns}
    if "split" not in layout.groupindex:
        # By content, so that copies of a photo are never in two splits.
        keys["split"] = {"hash": ["image_sha256"], "weights": {"train": 80, "validation": 10, "test": 10}}
    return keys, sum(bool(layout.fullmatch(name)) for name in images)


def _files(path: str) -> tuple[list[str], list[str]]:
    return images_among(Listing(Path(), ()).everything(normal(path)))


def _pattern(images: list[str]) -> str:
    """Splits, if the top folders are named for them, and then labels, if there is a level of folders left."""
    depths = Counter(name.count("/") for name in images)
    depth = depths.most_common(1)[0][0]
    splits = bool(depth) and all(n.partition("/")[0].lower() in SPLIT_NAMES for n in images if n.count("/") == depth)
    levels = ["{split}"] * splits + ["{label}"] * (depth > splits)
    return "/".join([*levels, *["**"] * (max(depths) > len(levels)), "*"])
