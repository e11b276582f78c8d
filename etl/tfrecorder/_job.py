"""One conversion: a Shardline run in a folder of its own, whose release is then laid out as TFRecorder's output."""

import itertools
import json
import logging
import os
import posixpath
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from zlib_ng import gzip_ng

import shardline
from shardline import api
from shardline.dataset.dataset import system_faults
from shardline.errors import DataError
from shardline.formats import paths, tfrecord
from shardline.formats.manifest import Manifest, Split
from shardline.sources.listing import normalize_path
from shardline.store import Store
from shardline.wording import counted
from tfrecorder import types
from tfrecorder._folder import BadCall, empty_folder, new_folder
from tfrecorder._rows import SPLITS
from tfrecorder.input_schema import Schema

NAME = "tfrecords"
_IMAGE_NAMES = ("image", *(f"image_{name}" for name in ("name", "height", "width", "channels", "bytes", "sha256")))
_NUMBERS = {types.IntegerInput: "int", types.FloatInput: "float", types.IntegerLabel: "int"}
_NO_NUMBER = ["NA", "N/A", "NaN", "nan", "null", "NULL", "None"]


def _make_spec(schema: Schema, scale: bool, compression: str, scratch: Path) -> dict[str, Any]:
    """What no built-in transform gives is left to `_features`, as the spec's `preprocess`."""
    columns: dict[str, Any] = {}
    labels, categories = list[str](), list[str]()
    for name, kind in schema.input_schema_map.items():
        if schema.image_uri_key and name in _IMAGE_NAMES and kind != types.ImageUri:
            raise BadCall(f"The column {name!r} has a name that the image needs. Rename it.")
        if kind in _NUMBERS:
            scaled = {"transform": "zscore"} if scale and kind != types.IntegerLabel else {}
            kept_nan = {"fill": ".nan"} if kind == types.FloatInput else {}
            columns[name] = {"type": _NUMBERS[kind], **(scaled or kept_nan)}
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


def _spec_rows(frame: pd.DataFrame, schema: Schema) -> dict[str, Any]:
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


# Gives a release's files TFRecorder's names.

_LEVEL = 5


def _lay_out(store: Store, work: str, manifest: Manifest, num_shards: int, *, compressed: bool) -> None:
    """Moves a release's files out of the folder `work`. With `num_shards`, its shards must not be compressed."""
    suffix = tfrecord.SUFFIXES["gzip" if compressed else "none"]
    for name, split in manifest.splits.items():
        count = num_shards or len(split.shards)
        targets = [f"{name}-{index:05d}-of-{count:05d}{suffix}" for index in range(count)]
        if num_shards:
            _deal(store, work, split, targets, compressed)
        else:
            for shard, target in zip(split.shards, targets, strict=True):
                _move(store, f"{work}/{shard.path}", target)
    transform = f"{work}/{manifest.transform.path}/"
    for entry in [*store.walk(transform + "transform_fn"), *store.walk(transform + "transformed_metadata")]:
        _move(store, entry.path, entry.path.removeprefix(transform))


def _move(store: Store, source: str, target: str) -> None:
    with store.local(source) as file:
        store.put(target, file)


def _deal(store: Store, work: str, split: Split, targets: list[str], compressed: bool) -> None:
    """Copies the records, as they are, into files of equal numbers."""
    records = (record for shard in split.shards for record in _framed(store, f"{work}/{shard.path}"))
    with store.scratch() as scratch:
        for index, target in enumerate(targets):
            with gzip_ng.open(scratch / target, "wb", _LEVEL) if compressed else open(scratch / target, "wb") as file:
                file.writelines(islice(records, len(range(index, split.records, len(targets)))))
            store.put(target, scratch / target)


def _framed(store: Store, path: str) -> Iterator[bytes]:
    """Each record with its length and its two checksums."""
    with store.local(path) as local, local.open("rb") as file:
        for data, bounds in tfrecord.scan(iter(lambda: file.read(2**20), b"")):
            yield from (data[start:stop] for start, stop in itertools.pairwise(bounds))


PathArgument = str | os.PathLike[str]

_WORK = "work"
_DISCARDED = "discarded-data-00000-of-00001"
_RUNNERS = ("DirectRunner", "DataflowRunner")


@dataclass(frozen=True)
class Settings:
    runner: str
    project: str | None
    region: str | None
    wheel: str | None
    dataflow_options: Mapping[str, Any]
    job_label: str
    compression: str | None
    num_shards: int
    scale: bool

    def __post_init__(self) -> None:
        if self.runner not in _RUNNERS:
            raise BadCall(f"runner is {self.runner!r}. Give {' or '.join(_RUNNERS)}.")
        if self.on_dataflow and not (self.project and self.region):
            raise BadCall("DataflowRunner needs `project` and `region`.")
        if self.compression not in ("gzip", None):
            raise BadCall(f"compression is {self.compression!r}. Give 'gzip' or None.")
        if not isinstance(self.dataflow_options, Mapping):
            raise BadCall('dataflow_options must be a dict, such as {"max_num_workers": 4}.')
        if not isinstance(self.num_shards, Integral) or not 0 <= self.num_shards < 100_000:
            raise BadCall(f"num_shards is {self.num_shards!r}. Give a whole number, or 0 to leave it open.")
        if "/" in self.job_label:
            raise BadCall(f"job_label is {self.job_label!r}. It names a folder, so leave out the slash.")

    @property
    def on_dataflow(self) -> bool:
        return self.runner == "DataflowRunner"

    def beam_options(self, folder: str) -> dict[str, Any]:
        if not self.on_dataflow:
            return {}
        name = re.sub("[^a-z0-9]+", "-", folder.rpartition("/")[2].lower()).strip("-")
        options: dict[str, Any] = {"project": self.project, "region": self.region, "job_name": name}
        options["temp_location"] = f"{folder}/{_WORK}/beam"
        if self.wheel and Path(self.wheel).name.startswith("shardline-"):
            options["extra_package"] = os.fspath(self.wheel)
        elif self.wheel:
            warnings.warn(f"{self.wheel} is not used: workers get the running copy of Shardline.", stacklevel=4)
        return options | dict(self.dataflow_options)


def run_job(frame: pd.DataFrame, schema: Schema, output_dir: PathArgument, settings: Settings) -> dict[str, Any]:
    parent, rows = normalize_path(os.fspath(output_dir)), _spec_rows(frame, schema)
    if settings.on_dataflow:
        for path in filter(None, [parent, *(rows["image"] if schema.image_uri_key else [])]):
            if not path.startswith("gs://"):
                raise BadCall(f"Dataflow's workers cannot reach {path}. Put the images and output_dir on gs://.")
    with system_faults(), tempfile.TemporaryDirectory(prefix="tfrecorder-") as scratch:
        # Records that are dealt into a set number of files are compressed then.
        compression = "gzip" if settings.compression and not settings.num_shards else "none"
        spec = _make_spec(schema, settings.scale, compression, Path(scratch))
        with new_folder(parent, f"tfrecorder-{{}}-{settings.job_label}") as store:
            place = api.Location(store.url_of(_WORK), f"sqlite:///{scratch}/catalog.sqlite")
            options = settings.beam_options(store.url)
            discarded = _convert(spec, rows, place, settings.runner, options)
            work = f"{_WORK}/{NAME}"
            manifest = Manifest.loads(store.read(f"{work}/{paths.manifest(1)}"), store.url)
            _lay_out(store, work, manifest, settings.num_shards, compressed=bool(settings.compression))
            store.write(_DISCARDED, _discarded_lines(frame, discarded))
        empty_folder(store, _WORK)
    if discarded:
        logging.getLogger("tfrecorder").warning(
            "Discarded %s. See %s.", counted(len(discarded), "row"), store.url_of(_DISCARDED)
        )
    if settings.on_dataflow:
        url = f"https://console.cloud.google.com/dataflow/jobs?project={quote(str(options['project']))}"
        return {"job_id": options["job_name"], "dataflow_url": url, "tfrecord_dir": store.url}
    bad = sum(reason.startswith("image: ") for reason in discarded.values()) if schema.image_uri_key else 0
    metrics = {"rows": len(frame), "good_images": len(frame) - bad if schema.image_uri_key else 0, "bad_images": bad}
    return {"job_id": settings.runner, "metrics": metrics, "tfrecord_dir": store.url}


def _convert(
    spec: dict[str, Any], rows: Any, place: api.Location, runner: str, options: dict[str, Any]
) -> dict[int, str]:
    """Returns why each discarded row was, by its number from 1."""
    failure = None
    try:
        where: dict[str, Any] = {
            "root": place.root,
            "catalog": place.catalog,
            "runner": runner,
            "beam_options": options,
        }
        shardline.run(spec, source=rows, accept=["all"], **where)  # TFRecorder wrote floats whatever digits they lost
    except DataError as error:
        failure = error
    splits = rows[spec["split"]["column"]]
    discarded = {row.row: row.reason for row in api.quarantine(NAME, place, limit=len(splits)).rows}
    training = [number for number, split in enumerate(splits, 1) if split == "TRAIN"]
    if all(number in discarded for number in training):
        row, image = training[0], f" ({rows['image'][training[0] - 1]})" if "image_name" in rows else ""
        raise BadCall(
            f"Every TRAIN row was discarded, such as row {row}: {_worded(discarded[row])}{image}. Correct them."
        )
    if failure:
        raise failure
    return discarded


def _discarded_lines(frame: pd.DataFrame, reasons: Mapping[int, str]) -> bytes:
    lines = []
    for row, reason in sorted(reasons.items()):
        values = {name: None if pd.isna(value) is True else str(value) for name, value in frame.loc[row - 1].items()}
        lines.append(json.dumps({"row": row, "reason": _worded(reason), "values": values}) + "\n")
    return "".join(lines).encode()


def _worded(reason: str) -> str:
    """A reason without its hint at the keys of a spec, which TFRecorder's users do not have."""
    return reason.split(" (")[0].replace("train, validation or test", "TRAIN, VALIDATION or TEST")
