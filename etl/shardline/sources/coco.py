"""COCO's annotation files, read as one row for each image."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, TypeAdapter, ValidationError

from shardline.columns.cell_edits import edited_json
from shardline.columns.schema import REASON, VALUE
from shardline.errors import DataError
from shardline.sources.base import declared_cells
from shardline.sources.files import Files
from shardline.spec import Column
from shardline.spec.images import STATED_SIZE, CocoSource

if TYPE_CHECKING:
    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers

_TEXTS = pa.list_(pa.string())
_SCHEMA = pa.schema(
    {"image": pa.string(), "image_id": pa.string(), "boxes": pa.list_(pa.float64()), "categories": _TEXTS}
    | {"category_ids": _TEXTS, "crowd": pa.list_(pa.int64())}
    | dict.fromkeys(STATED_SIZE, pa.int64())
)
_BOX = TypeAdapter(tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat])


class _Lenient(BaseModel):
    """Tools write ids as numbers or as text."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Lenient):
    id: str
    file_name: str
    height: NonNegativeInt | None = Field(None, lt=2**31)
    width: NonNegativeInt | None = Field(None, lt=2**31)


class _Annotation(_Lenient):
    image_id: str
    category_id: str | None = None
    bbox: Any = None
    iscrowd: bool | None = False


class _Category(_Lenient):
    id: str
    name: str


class _Document(_Lenient):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


class CocoFiles(Files):
    section = CocoSource
    suffixes = (".json",)

    def read_file(self, file: Path, options: CocoSource) -> Iterator[pa.Table]:
        return _read_coco(file, self.spec.read_columns)

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        document, gone = json.loads(file.read_bytes()), set((rows - 1).tolist())
        ids = {str(document["images"][index]["id"]) for index in gone}
        document["images"] = [image for index, image in enumerate(document["images"]) if index not in gone]
        document["annotations"] = [one for one in document.get("annotations", []) if str(one["image_id"]) not in ids]
        target.write_text(json.dumps(document))
        return False

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        target.write_bytes(edited_json(json.dumps(json.loads(file.read_bytes())).encode(), editor))

    def image_folders(self, name: str) -> list[str]:
        return [cast(CocoSource, self.options(name)).images or posixpath.dirname(name)]


def image_names(file: Path) -> list[str]:
    return [image.file_name.replace("\\", "/") for image in _parse(file).images]


def _read_coco(file: Path, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    document = _parse(file)
    names = {category.id: category.name for category in document.categories}
    objects: dict[str, list[_Annotation]] = {}
    for image in document.images:
        if image.id in objects:
            raise DataError(f"two of its images have the id {image.id}. Give each its own.")
        objects[image.id] = []
    for position, annotation in enumerate(document.annotations):
        if annotation.image_id not in objects:
            raise DataError(
                f"annotations[{position}] is of image {annotation.image_id}, which is not in `images`. "
                "Add the image, or remove its annotations."
            )
        objects[annotation.image_id].append(annotation)
    rows = [_row(image, objects[image.id], names) for image in document.images]
    [table] = declared_cells([pa.Table.from_pylist(rows, _SCHEMA)], columns)
    for trace in (REASON, VALUE):
        table = table.append_column(trace, pa.array([row.get(trace) for row in rows], pa.string()))
    yield table


def _parse(file: Path) -> _Document:
    def without_masks(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)  # most of a file's memory
        return entry

    try:
        return _Document.model_validate(json.loads(file.read_bytes(), object_hook=without_masks))
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).lstrip(".")
        cause = f"{place}: {fault['msg'].lower()}" if place else "it is not an object with `images`"
        raise DataError(f"it is not in COCO's format ({cause}). Correct it, or check `path`.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not valid JSON ({error}). Deliver it again.") from None


def _row(image: _Image, objects: list[_Annotation], names: Mapping[str, str]) -> dict[str, Any]:
    row = {"image": image.file_name.replace("\\", "/"), "image_id": image.id}
    try:
        boxes = [_BOX.validate_python(annotation.bbox) for annotation in objects]
    except ValidationError:
        return row | {REASON: "boxes: a `bbox` is not four numbers", VALUE: image.file_name}
    if any(min(box[2:]) < 0 for box in boxes):
        return row | {REASON: "boxes: a `bbox` has a negative width or height", VALUE: image.file_name}
    if any(annotation.category_id not in names for annotation in objects):
        return row | {REASON: "categories: a `category_id` is not in `categories`", VALUE: image.file_name}
    return row | {
        "boxes": [number for box in boxes for number in box],
        "categories": [names[annotation.category_id or ""] for annotation in objects],
        "category_ids": [annotation.category_id for annotation in objects],
        "crowd": [int(bool(annotation.iscrowd)) for annotation in objects],
        **dict(zip(STATED_SIZE, (image.height, image.width), strict=True)),
    }
