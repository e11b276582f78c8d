"""Reads any of TFRecorder's sources as a DataFrame with the schema's columns."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from shardline.buckets import is_url
from shardline.errors import DataError, suggest
from shardline.sources.image_folder import images_among
from shardline.sources.listing import Listing, normalize_path
from tfrecorder._folder import BadCall
from tfrecorder.input_schema import Schema

SPLITS = ("TRAIN", "VALIDATION", "TEST")


def read_rows(source: Any, schema: Schema, header: Any, names: Sequence[str] | None) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        frame = source
    elif not isinstance(source, str | os.PathLike):
        raise BadCall(f"The source is a {type(source).__name__}. Give a DataFrame, a CSV file or a folder.")
    elif Listing(Path(), ()).status(path := normalize_path(os.fspath(source))):
        frame = _csv(path, header, schema.get_input_keys() if header is None and not names else names)
    elif is_url(path) or os.path.isdir(path):
        frame = _folder(path, schema)
    else:
        raise FileNotFoundError(f"There is no file or folder {path}. Check the path.")
    columns = [str(name) for name in frame.columns]
    for name in schema.input_schema_map:
        if columns.count(name) > 1:
            raise BadCall(f"The source has several columns {name!r}. Rename all but one.")
        if name not in columns:
            raise BadCall(f"The source has no column {name!r}, which the schema names. {suggest(name, columns)}")
    frame = frame.set_axis(columns, axis="columns")[schema.get_input_keys()].reset_index(drop=True)
    if not frame[schema.split_key].isin(["TRAIN"]).any():
        raise BadCall(f"No row has TRAIN in {schema.split_key!r}. Mark the training rows so, in capitals.")
    return frame


def _csv(path: str, header: Any, names: Sequence[str] | None) -> pd.DataFrame:
    """Reads every cell as text, so that the label 007 stays 007 and the label NA is no null."""
    try:
        return pd.read_csv(path, header=header, names=names, dtype=str, keep_default_na=False)
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeDecodeError) as error:
        raise DataError(
            f"{path} cannot be read as CSV in UTF-8 ({str(error).strip()}). Correct it, or pass a DataFrame."
        ) from None


def _folder(path: str, schema: Schema) -> pd.DataFrame:
    """An image at another depth gets no split, so it is discarded with that reason."""
    images = images_among(Listing(Path(), ()).everything(path))[0]
    parts = [name.split("/") if name.count("/") == 2 else ["", name, name] for name in images]
    if not any(split == "TRAIN" for split, _, _ in parts):
        found = f"its images lie as {images[0]}" if images else "it has no images"
        raise BadCall(f"{path} must hold <SPLIT>/<label>/<image>, such as TRAIN/cat/a.jpg, but {found}.")
    columns = {
        schema.split_key: [split for split, _, _ in parts],
        schema.image_uri_key or "image_uri": [f"{path}/{name}" for name in images],
        schema.label_key or "label": [label for _, label, _ in parts],
    }
    return pd.DataFrame(columns)
