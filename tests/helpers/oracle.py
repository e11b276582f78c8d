"""TFT's own analyzers, run the ordinary way."""

import apache_beam as beam
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

from shardline.workers.beam_runner import local_pipeline


def analyze(columns, preprocessing_fn, folder):
    """`columns` are NumPy arrays of int64, float32 or text."""
    dtypes = {name: tf.string if array.dtype == object else tf.as_dtype(array.dtype) for name, array in columns.items()}
    metadata = tft.DatasetMetadata.from_feature_spec({n: tf.io.FixedLenFeature([], t) for n, t in dtypes.items()})
    arrays = {
        name: pa.array(array, pa.large_binary() if array.dtype == object else None) for name, array in columns.items()
    }
    batch = pa.record_batch({name: pa.LargeListArray.from_arrays(range(len(a) + 1), a) for name, a in arrays.items()})
    tensors = tensor_representation_util.InferTensorRepresentationsFromSchema(metadata.schema)
    with local_pipeline() as pipeline, tft_beam.Context(temp_dir=str(folder / "temporary")):
        rows = (pipeline | beam.Create([batch]), tensor_adapter.TensorAdapterConfig(batch.schema, tensors))
        _ = rows | tft_beam.AnalyzeDataset(preprocessing_fn) | tft_beam.WriteTransformFn(str(folder / "oracle"))
    return tft.TFTransformOutput(str(folder / "oracle"))
