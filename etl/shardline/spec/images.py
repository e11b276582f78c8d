"""The sources of images, and the columns that an `image` column brings with it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from shardline.formats.manifest import Content
from shardline.spec.base import PARSE, SYNC, Effect, fault
from shardline.spec.column import Column, source_names
from shardline.spec.source import FILES_KEY, FileEntry, FileSource, SourceSection

PLACEHOLDER = re.compile(r"\{(\w+)\}")
PER_BOX = ("categories", "category_ids", "crowd")
"""The columns of a `coco` source that have a value for each box."""
STATED_SIZE = ("stated_height", "stated_width")
"""The columns that give the size of the frame in which a `coco` file's boxes were drawn."""
_IMAGES = "The folder that `file_name` is relative to. Default: that of the JSON file."


class Measures(NamedTuple):
    """The names of the columns that describe an image, as it is stored."""

    height: str
    width: str
    bytes: str
    sha256: str

    @classmethod
    def of(cls, image: str) -> Self:
        return cls(*(f"{image}_{field}" for field in cls._fields))


class ImagesSource(SourceSection):
    path: Annotated[str, SYNC, Effect.PLACE] = Field(
        min_length=1, pattern=r"^[^\x00]*$", description="A folder: relative, gs:// or s3://."
    )
    pattern: Annotated[str, PARSE] = Field(
        "{split}/{label}/*", min_length=1, description="Where images lie. Each {name} is a column."
    )

    @model_validator(mode="after")
    def _usable_pattern(self) -> Self:
        names = PLACEHOLDER.findall(self.pattern)
        if len({*names, "image"}) <= len(names) or not all(map(str.isidentifier, names)):
            raise fault("pattern", "each {name} must be a word, come once, and not be {image}, the whole path.")
        if {"{", "}"} & set(PLACEHOLDER.sub("", self.pattern)):
            raise fault("pattern", "braces go around a column's name, as in {split}/{label}/*.")
        return self


class CocoEntry(FileEntry):
    images: Annotated[str | None, PARSE, Effect.PLACE] = Field(None, description=_IMAGES)


class CocoSource(FileSource):
    images: Annotated[str | None, PARSE, Effect.PLACE] = Field(None, description=_IMAGES)
    files: Annotated[list[CocoEntry], SYNC | PARSE, Effect.PLACE] = Field([], description=FILES_KEY)  # type: ignore[assignment]


def with_measures(raw: Any) -> Any:
    """A spec as plain data, with the columns that its images bring and that it does not declare itself."""
    if not isinstance(raw, dict) or not isinstance(columns := raw.get("columns"), dict):
        return raw
    added: dict[str, dict[str, str]] = {}
    for name, column in columns.items():
        keys = column if isinstance(column, dict) else {"type": column}
        if keys.get("type") == "image":
            size, names = {"type": "int", "role": "ignore"}, Measures.of(name)
            written = size if keys.get("role") == "ignore" else {"type": "int"}
            added |= {names.height: written, names.width: written, names.bytes: size}
            added[names.sha256] = {"type": "string", "role": "ignore"}
    if isinstance(source := raw.get("source"), dict) and source.get("kind") == "coco":
        added |= {name: {"type": "int", "role": "ignore"} for name in STATED_SIZE}
    return raw | {"columns": columns | {name: keys for name, keys in added.items() if name not in columns}}


def contents_of(columns: Mapping[str, Column], source: SourceSection) -> dict[str, Content]:
    """Which columns hold an image, its boxes, or a value for each box."""
    contents = _coco_contents(columns) if source.kind == "coco" else {}
    for name, column in columns.items():
        if column.type == "image":
            contents[name] = "pixel_values" if column.mode == "values" else "image"
    return contents


def check_image_columns(columns: Mapping[str, Column], source: SourceSection) -> None:
    images = [name for name, column in columns.items() if column.type == "image"]
    for name in images:
        _check_measures(name, columns)
    if "boxes" in contents_of(columns, source).values() and len(images) != 1:
        raise fault("columns", "boxes need their one image. Declare `image: image`.")


def _check_measures(image: str, columns: Mapping[str, Column]) -> None:
    for field, name in Measures.of(image)._asdict().items():
        kind, column = "string" if field == "sha256" else "int", columns[name]
        if column.type != kind or column.from_ or column.expr or column.lookup or column.map:
            raise fault(
                ("columns", name),
                f"this name is for the {field} of {image!r}, which is measured and has type {kind}. "
                "To read a column of the source, give it another name and use `from`.",
            )


def _coco_contents(columns: Mapping[str, Column]) -> dict[str, Content]:
    """Which columns of a `coco` source are the boxes, and which have a value for each box."""
    contents: dict[str, Content] = {}
    for name, column in columns.items():
        if column.lookup:
            continue
        given = source_names(name, column)[0].lower()
        if given == "boxes" and not column.expr:
            if column.type != "list[float]" or column.settings("shape", "max_length", "transform", "map"):
                raise fault(("columns", name), "boxes have type list[float], with no shape, limit or transform.")
            contents[name] = "boxes"
        elif given in PER_BOX and column.raw_shape == [None] and not (column.max_length or column.expr):
            contents[name] = "per_box"
    return contents
