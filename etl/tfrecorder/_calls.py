"""The calls that convert, with the arguments and defaults of each generation."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tfrecorder._job import PathArgument, Settings, run_job
from tfrecorder._load import load
from tfrecorder._rows import read_rows
from tfrecorder.input_schema import IMAGE_CSV_SCHEMA, Schema

AnySchema = Schema | Mapping[str, Any]


def convert(
    source: PathArgument | pd.DataFrame,
    output_dir: PathArgument = "./tfrecords",
    schema: AnySchema = IMAGE_CSV_SCHEMA,
    header: Any = "infer",
    names: Sequence[str] | None = None,
    runner: str = "DirectRunner",
    project: str | None = None,
    region: str | None = None,
    tfrecorder_wheel: str | None = None,
    dataflow_options: Mapping[str, Any] | None = None,
    job_label: str = "convert",
    compression: str | None = "gzip",
    num_shards: int = 0,
    *,
    scale: bool = True,
) -> dict[str, Any]:
    """Converts a DataFrame, a CSV file, or a folder <SPLIT>/<label>/<image> to TFRecords.

    With `scale=False`, numeric and categorical inputs are written as they are, as TFRecorder wrote them.
    """
    schema = schema if isinstance(schema, Schema) else Schema(schema)
    settings = Settings(
        runner, project, region, tfrecorder_wheel, dataflow_options or {}, job_label, compression, num_shards, scale
    )
    return run_job(read_rows(source, schema, header, names), schema, output_dir, settings)


def convert_and_load(*arguments: Any, **keywords: Any) -> dict[str, Any]:
    """`convert`, then `load`."""
    return load(convert(*arguments, **keywords)["tfrecord_dir"])


def create_tfrecords(
    source: PathArgument | pd.DataFrame,
    output_dir: PathArgument,
    schema_map: AnySchema = IMAGE_CSV_SCHEMA,
    header: Any = "infer",
    names: Sequence[str] | None = None,
    runner: str = "DirectRunner",
    project: str | None = None,
    region: str | None = None,
    tfrecorder_wheel: str | None = None,
    dataflow_options: Mapping[str, Any] | None = None,
    job_label: str = "create-tfrecords",
    compression: str | None = "gzip",
    num_shards: int = 0,
    *,
    scale: bool = True,
) -> dict[str, Any]:
    """`convert`, as TFRecorder 1.x calls it."""
    running = (runner, project, region, tfrecorder_wheel, dataflow_options)
    return convert(
        source, output_dir, schema_map, header, names, *running, job_label, compression, num_shards, scale=scale
    )


@pd.api.extensions.register_dataframe_accessor("tensorflow")
class Accessor:
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    def to_tfr(
        self,
        output_dir: PathArgument,
        schema: AnySchema = IMAGE_CSV_SCHEMA,
        runner: str = "DirectRunner",
        project: str | None = None,
        region: str | None = None,
        tfrecorder_wheel: str | None = None,
        dataflow_options: Mapping[str, Any] | None = None,
        job_label: str = "to-tfr",
        compression: str | None = "gzip",
        num_shards: int = 0,
        *,
        schema_map: AnySchema | None = None,
        scale: bool = True,
    ) -> dict[str, Any]:
        """`convert` for this DataFrame. `schema_map` is the name that 1.x has for `schema`."""
        reading = (self._frame, output_dir, schema_map or schema, "infer", None)
        running = (runner, project, region, tfrecorder_wheel, dataflow_options)
        return convert(*reading, *running, job_label, compression, num_shards, scale=scale)
