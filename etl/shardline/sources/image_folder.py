"""A folder of images. It is one drop: the list of their paths. The images are loaded like those of any table."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shardline.buckets import is_url
from shardline.errors import DataError, UsageError
from shardline.formats.digest import digest
from shardline.formats.manifest import SPLITS
from shardline.sources.base import Offer, Request, Source, declared_cells
from shardline.sources.listing import Listing, normalize_path, printable_name
from shardline.spec import Spec
from shardline.spec.images import PLACEHOLDER, ImagesSource
from shardline.store.records import Drop, new_id, timestamp
from shardline.wording import counted, listed

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers

# HEIC cannot be decoded, but a phone's photos must not be passed over like a README.
_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|png|gif|bmp|tiff?|webp|avif|jp2|p[bgpn]m|hei[cf])$", re.IGNORECASE)
# Not a leading underscore, as for other drops: cameras name photos _DSC0001.JPG.
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/|@eaDir/)")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "val": "validation", "valid": "validation"}


class ImageFolder(Source):
    section = ImagesSource

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._source = cast(ImagesSource, spec.source)
        self._name = normalize_path(self._source.path)
        self._pattern = compile_pattern(self._source.pattern)

    @property
    def origin(self) -> str:
        return f"images:{self._name}"

    def offers(self, request: Request) -> Iterator[Offer]:
        images, others = self._found
        if not images and not request.known:
            place = self._name if is_url(self._name) else self.spec.path_of(self._name)
            raise UsageError(f"{self.spec.file}: source: there is no image in {place}. Paths are relative to the spec.")
        if others:
            request.notes.append(f"Skipped {counted(len(others), 'file')}, hidden or no image: {listed(others, 2)}.")
        if self.pending(request.known):
            if self._selects and (left := [name for name in images if not self._pattern.fullmatch(name)]):
                request.notes.append(f"Skipped {counted(len(left), 'image')} outside `pattern`: {listed(left, 2)}.")
            file = request.scratch / new_id()
            file.write_text(json.dumps(images))
            yield Offer(self._name, file, digest(images), timestamp())

    def pending(self, known: Mapping[str, Drop]) -> list[str]:
        """The folder, if its list of images has changed. A folder that is gone as a whole keeps its rows."""
        images, drop = self._found[0], known.get(self._name)
        return [self._name] if images and (drop is None or drop.stamp != digest(images)) else []

    def read(self, name: str, file: Path) -> Iterator["pa.Table"]:
        import pyarrow as pa

        from shardline.columns.schema import REASON, SPLIT, VALUE

        images, layout = json.loads(file.read_bytes()), self._source.pattern
        if not images:  # all were erased
            return
        matches = {image: found.groupdict() for image in images if (found := self._pattern.fullmatch(image))}
        if not matches:
            raise DataError(
                f"its images must lie as {layout}, but lie as {images[0]}. Move them, or set the source's `pattern`, "
                'such as "{label}/*".'
            )
        rows = [matches.get(image, {}) | {"image": image} for image in (matches if self._selects else images)]
        reasons = [None if row["image"] in matches else f"the path does not fit the pattern {layout}" for row in rows]
        splits: list[int | None] = [None] * len(rows)
        for position, row in enumerate(rows):
            if "split" in row and (split := _SPLIT_NAMES.get(row["split"].lower())):
                row["split"], splits[position] = split, None if self.spec.split else SPLITS.index(split)
            elif "split" in row and not self.spec.split:
                reasons[position] = f"the {{split}} of the pattern {layout} is not train, validation or test"
        cells = {
            key: pa.array([row.get(key) for row in rows], pa.string()) for key in ("image", *self._pattern.groupindex)
        }
        [table] = declared_cells([pa.table(cells)], self.spec.read_columns)
        table = table.append_column(REASON, pa.array(reasons, pa.string()))
        values = [f"{name}/{row['image']}" if reason else None for row, reason in zip(rows, reasons, strict=True)]
        yield table.append_column(VALUE, pa.array(values, pa.string())).append_column(
            SPLIT, pa.array(splits, pa.int8())
        )

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        images = json.loads(file.read_bytes())
        read = [image for image in images if not self._selects or self._pattern.fullmatch(image)]
        gone = {read[number - 1] for number in rows.tolist()}
        target.write_text(json.dumps([image for image in images if image not in gone] if len(gone) < len(read) else []))
        return False

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        from shardline.columns.cell_edits import edited_json

        target.write_bytes(edited_json(file.read_bytes(), editor))

    def settings(self, name: str) -> str:
        return digest(super().settings(name), self.spec.split is None)

    def image_folders(self, name: str) -> list[str]:
        return [name]

    @property
    def _selects(self) -> bool:
        """Whether the pattern has fixed text, and so picks among the images. Otherwise it must fit them all."""
        return bool(PLACEHOLDER.sub("", self._source.pattern).strip("*/"))

    @cached_property
    def _found(self) -> tuple[list[str], list[str]]:
        return images_among(Listing(self.spec.file.parent, ()).everything(self._name))


def images_among(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The images, and the other files."""
    images, others = list[str](), list[str]()
    for name in sorted(names):
        # A name that is not UTF-8 fits in no row. Spelled out, it is quarantined as missing.
        name = printable_name(name)
        (images if _SUFFIX.search(name) and not _HIDDEN.search(name) else others).append(name)
    return images, others


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A pattern as a regular expression. It matches in any letter case, so that `*.jpg` finds IMG.JPG."""
    pieces = re.findall(r"\{\w+\}|\*\*/|\*\*|.", pattern.strip("/"), re.DOTALL)
    expressions = (f"(?P<{p[1:-1]}>[^/]+?)" if p[0] == "{" else _WILDCARDS.get(p) or re.escape(p) for p in pieces)
    return re.compile("".join(expressions), re.IGNORECASE | re.DOTALL)


def sample_folder(path: str) -> tuple[list[str], list[str]]:
    """The images and the other files below a path that is relative to the working folder."""
    return images_among(Listing(Path(), ()).everything(normalize_path(path)))


def is_image_folder(path: str) -> bool:
    """Whether most of the files below a path are images."""
    images, others = sample_folder(path)
    return len(images) > sum(not Path(name).name.startswith(".") for name in others)


def likely_pattern(images: list[str]) -> str:
    """Takes the top folders for splits if they are named so, and a further level of folders for labels."""
    depths = Counter(name.count("/") for name in images)
    depth = depths.most_common(1)[0][0]
    top_folders = {name.partition("/")[0].lower() for name in images if name.count("/") == depth}
    levels = []
    if depth and top_folders <= _SPLIT_NAMES.keys():
        levels.append("{split}")
    if depth > len(levels):
        levels.append("{label}")
    if max(depths) > len(levels):
        levels.append("**")
    return "/".join([*levels, "*"])
