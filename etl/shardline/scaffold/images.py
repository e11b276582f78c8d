"""Drafts the spec of a folder of images, or of COCO annotation files."""

import posixpath
import re
import tempfile
from pathlib import Path

from shardline.buckets import is_url
from shardline.errors import DataError, UsageError, suggest
from shardline.scaffold.sampling import split_files
from shardline.scaffold.source import portable_keys, source_spec
from shardline.scaffold.splits import hash_split
from shardline.scaffold.writing import InitResult, spec_text, write_file
from shardline.sources.coco import CocoFiles, image_names
from shardline.sources.image_folder import compile_pattern, likely_pattern, sample_folder
from shardline.sources.listing import Listing, normalize_path
from shardline.spec import parse_spec
from shardline.spec.base import SpecKeys
from shardline.spec.schemas import SPEC_SCHEMA, spec_schema
from shardline.wording import listed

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


# Drafts the spec of COCO annotation files, and looks for their images.

_COLUMNS: dict[str, SpecKeys] = {
    "image": {"type": "image"},
    "boxes": {"type": "list[float]", "role": "label"},
    "categories": {"type": "list[string]", "role": "label", "transform": "vocabulary"},
    "crowd": {"type": "list[int]"},
}
_COCO_COMMENTS = {
    "image": "`max_side: 640` would scale large ones down",
    "boxes": "top, left, bottom, right, from 0 to 1",
}
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


def draft_coco_spec(name: str, source: SpecKeys, file: Path) -> InitResult:
    """Writes a spec and no suite, as for a folder of images."""
    found = CocoFiles(source_spec(name, source)).found_names()
    # These list the images of `instances_...` a second time.
    names = [own for own in found if not posixpath.basename(own).startswith(_OTHER_TASKS)] or found
    if not names:
        raise UsageError(f"No JSON file matches {source['path']}. Check the path.")
    splits = {own: split for split, files in (split_files(names) or {}).items() for own in files}
    listing, entries, rows, notes = Listing(Path(), ()), [], 0, ["Masks, keypoints and captions are not read."]
    for own in splits or names:
        images = _image_names(listing, own)
        folder = source.get("images") or _image_folder(listing, own, images)
        if folder is None:
            notes.append(f"The images of {own} were not found. Set `images` to their folder.")
        keys = {"path": own, "images": folder, "split": splits.get(own)}
        entries.append({key: value for key, value in keys.items() if value})
        rows += len(images)
    if left := sorted(set(found).difference(splits or names)):
        notes.append(f"Left out {listed(left)}.")
    rest = {key: value for key, value in source.items() if key not in ("path", "images")}
    places = entries[0] if len(entries) == 1 and not splits else {"files": entries}
    raw: SpecKeys = {"name": name, "source": portable_keys(rest | places, name, file.parent)[0], "columns": _COLUMNS}
    if not splits:
        raw["split"] = hash_split(["image_sha256"])
    parse_spec(raw, file)
    write_file(file, spec_text(raw, _COCO_COMMENTS, rows, notes))
    write_file(file.parent / SPEC_SCHEMA, spec_schema())
    return InitResult(name, str(file), None, rows, _COLUMNS, None, notes)


def _image_names(listing: Listing, name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        listing.copy(name, copy := Path(scratch, "copy"))
        try:
            return image_names(copy)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None


def _image_folder(listing: Listing, name: str, images: list[str]) -> str | None:
    """Beside the file or its folder: in no folder of their own, in `images`, or in one named as the file ends."""
    beside = posixpath.dirname(name) or "."
    above = posixpath.dirname(beside) if is_url(beside) else normalize_path(f"{beside}/..")
    ending = re.sub(r".*_", "", Path(name).stem)
    for folder in (
        f"{base}{own}" for base in (beside, above) for own in (f"/images/{ending}", f"/{ending}", "/images", "")
    ):
        if any(listing.neighbour(f"{folder}/{image}") for image in images[:5]):
            return normalize_path(folder)
    return None
