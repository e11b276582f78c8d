"""Writes records out as data.csv and image files."""

import base64
import io
import os
from pathlib import PurePosixPath
from typing import Any

from shardline.errors import DataError
from shardline.sources.listing import normalize_path
from shardline.store import Store
from tfrecorder._folder import BadCall, new_folder
from tfrecorder._job import PathArgument
from tfrecorder._load import compression_of, matching_files, records, split_files

_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP", ".gif": "GIF", ".webp": "WEBP"}
_FORMATS |= {".tif": "TIFF", ".tiff": "TIFF"}


def inspect(
    tfrecord_dir: PathArgument, split: str = "TRAIN", num_records: int = 1, output_dir: PathArgument = "output"
) -> str:
    """Writes a split's first records as data.csv and images, and returns their folder."""
    splits = split_files(normalize_path(os.fspath(tfrecord_dir)))
    if split not in splits:
        raise BadCall(f"{tfrecord_dir} has no split {split!r}. Choose from: {', '.join(splits)}.")
    return _dump(splits[split], compression_of(splits[split][0]), num_records, output_dir)


def check_tfrecords(
    file_pattern: PathArgument,
    num_records: int = 1,
    output_dir: PathArgument = "output",
    compression_type: str | None = "GZIP",
) -> str:
    """Writes the first records of some files as data.csv and images, and returns their folder."""
    return _dump(matching_files(os.fspath(file_pattern)), (compression_type or "").upper(), num_records, output_dir)


def _dump(files: list[str], compression: str, count: int, output_dir: PathArgument) -> str:
    if not isinstance(count, int):
        raise BadCall(f"num_records is {count!r}. Give a whole number.")
    with new_folder(normalize_path(os.fspath(output_dir)), "check-tfrecords-{}") as store:
        _write_records(store, files, compression, count)
    return store.url


def _write_records(store: Store, files: list[str], compression: str, count: int) -> None:
    import pyarrow as pa
    import tensorflow as tf

    from shardline.audit.spreadsheet import write_csv

    rows, taken = [], {"data.csv"}
    try:
        for record in records(files, compression).take(count).as_numpy_iterator():
            row = _values(tf.train.Example.FromString(record).features.feature)
            if {"image", "image_name", "image_height", "image_width", "image_channels"} <= row.keys():
                row["image_name"] = name = _free_name(_text(row["image_name"]), taken)
                store.write(name, _image_file(row.pop("image"), row, _FORMATS[PurePosixPath(name).suffix.lower()]))
            rows.append({name: _text(value) for name, value in row.items()})
    except tf.errors.DataLossError:
        raise DataError(
            f"{files[0]} or a file after it is damaged, or its compression is not {compression or None}."
        ) from None
    table = pa.Table.from_pylist(rows)
    with store.scratch() as scratch:
        write_csv(scratch / "data.csv", {name: name for name in table.column_names}, [table], bom=False)
        store.put("data.csv", scratch / "data.csv")


def _values(features: Any) -> dict[str, Any]:
    lists = {name: list(getattr(f, f.WhichOneof("kind") or "bytes_list").value) for name, f in sorted(features.items())}
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


def _text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _free_name(wanted: str, taken: set[str]) -> str:
    """A plain file name of a format that can be written, which no earlier image has."""
    path = PurePosixPath(PurePosixPath(wanted.replace("\\", "/").replace("\0", "")).name[-100:])
    stem, suffix = (path.stem, path.suffix) if path.suffix.lower() in _FORMATS else (path.name or "image", ".png")
    name, number = stem + suffix, 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}{suffix}"
    taken.add(name.casefold())
    return name


def _image_file(text: bytes, row: dict[str, Any], kind: str) -> bytes:
    from PIL import Image

    mode, sink = "L" if row["image_channels"] == 1 else "RGB", io.BytesIO()
    image = Image.frombytes(mode, (row["image_width"], row["image_height"]), base64.urlsafe_b64decode(text))
    image.save(sink, kind, **({"quality": 95} if kind == "JPEG" else {}))
    return sink.getvalue()
