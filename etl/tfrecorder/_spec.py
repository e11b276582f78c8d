"""Says a TFRecorder schema as a Shardline spec."""

import os
import posixpath
from pathlib import Path
from typing import Any

import pandas as pd

from tfrecorder import types
from tfrecorder._errors import BadCall
from tfrecorder._rows import SPLITS
from tfrecorder.input_schema import Schema

NAME = "tfrecords"
_IMAGE_NAMES = ("image", *(f"image_{name}" for name in ("name", "height", "width", "channels", "bytes", "sha256")))
_NUMBERS = {types.IntegerInput: "int", types.FloatInput: "float", types.IntegerLabel: "int"}
_NO_NUMBER = ["NA", "N/A", "NaN", "nan", "null", "NULL", "None"]


def make_spec(schema: Schema, scale: bool, compression: str, scratch: Path) -> dict[str, Any]:
    """What no built-in transform gives is left to `_features`, as the spec's `preprocess`."""
    columns: dict[str, Any] = {}
    labels, categories = list[str](), list[str]()
    for name, kind in schema.input_schema_map.items():
        if schema.image_uri_key and name in _IMAGE_NAMES and kind != types.ImageUri:
            raise BadCall(f"The column {name!r} has a name that the image needs. Rename it.")
        if kind in _NUMBERS:
            scaled = {"transform": "zscore"} if scale and kind != types.IntegerLabel else {}
            columns[name] = {"type": _NUMBERS[kind], **scaled}
        elif kind == types.ImageUri:
            columns["image"] = {"type": "image", "mode": "keep", "role": "ignore", "on_null": "quarantine"}
            columns |= {"image_name": "bytes", "image_height": "int", "image_width": "int"}
        elif kind == types.StringLabel:
            columns[name] = {"type": "bytes", "role": "ignore", "on_null": "quarantine"}
            labels.append(name)
        elif kind == types.CategoricalInput and scale:
            columns[name] = {"type": "bytes", "role": "ignore"}
            categories.append(name)
        else:
            columns[name] = "string" if kind == types.SplitKey else "bytes"
    preprocess = scratch / "features.py"
    call = f"preprocessing({labels!a}, {categories!a}, {schema.image_uri_key is not None})"
    preprocess.write_text(f"from tfrecorder._features import preprocessing\n\npreprocessing_fn = {call}\n")
    return {
        "name": NAME,
        "source": {"kind": "memory", "trim": False},
        "columns": columns,
        "split": {"column": schema.split_key},
        "max_quarantined": 1,
        "preprocess": f"{preprocess}:preprocessing_fn",
        "output": {"compression": compression},
    }


def spec_rows(frame: pd.DataFrame, schema: Schema) -> dict[str, Any]:
    """The rows under the spec's names."""
    columns = dict(frame.items())
    # Shardline would take `train` as well.
    columns[schema.split_key] = [split if split in SPLITS else "?" for split in map(str, frame[schema.split_key])]
    for name, kind in schema.input_schema_map.items():
        if kind in _NUMBERS and pd.api.types.infer_dtype(frame[name]) == "string":
            columns[name] = frame[name].str.strip().replace(_NO_NUMBER, "")
    if schema.image_uri_key:
        uris = [
            os.fspath(uri) if isinstance(uri, str | os.PathLike) else "" for uri in columns.pop(schema.image_uri_key)
        ]
        columns |= {"image": uris, "image_name": [posixpath.basename(uri) for uri in uris]}
    return columns
