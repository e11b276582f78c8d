"""Streams ranges of shards with TensorFlow's own file reader, and names a shard that is not whole."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from shardline.formats.manifest import Feature, Manifest
from shardline.formats.tfrecord import PACKED_ROWS
from shardline.reader.core.layouts import MANY_COLUMNS
from shardline.reader.core.reading import Reading
from shardline.reader.tf.batching import TensorBlock, do_not_convert
from shardline.reader.tf.pipeline import parse_examples

# Rows as tf.data can join and cut them: a tuple of tensors whose first axis is the row.
# TensorFlow optimises a dataset's functions again for each iterator, in a time that grows with their operations. So
# this package uses a raw operation where its wrapper would add many.

RowTensors = tuple[tf.Tensor, ...]


def _as_rows(columns: Mapping[str, Any], features: Mapping[str, Feature]) -> RowTensors:
    """A ragged column becomes a variant for each row."""
    return tuple(_variants(columns[name]) if feature.ragged else columns[name] for name, feature in features.items())


def as_block(keys: tf.Tensor, rows: RowTensors, features: Mapping[str, Feature]) -> TensorBlock:
    values, offsets = [], []
    for column, feature in zip(rows, features.values(), strict=True):
        if feature.ragged:
            [splits], elements = tf.raw_ops.RaggedTensorFromVariant(
                encoded_ragged=column,
                input_ragged_rank=0,
                output_ragged_rank=1,
                Tvalues=feature.dtype,
                Tsplits=tf.int64,
            )
            offsets.append(splits)
        values.append(tf.ensure_shape(elements, [None]) if feature.ragged else column)
    return TensorBlock(keys, tuple(values), tuple(offsets))


def taken(rows: RowTensors, picks: tf.Tensor) -> RowTensors:
    return tuple(tf.raw_ops.Gather(params=column, indices=picks) for column in rows)


def indexes_of(mask: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(tf.where(mask), 1)


def rebatched(rows: tf.data.Dataset, sizes: tf.Tensor) -> tf.data.Dataset:
    """The same rows in chunks of one size, or of each size in turn. Given a slice, TensorFlow would log an error."""
    specs = tuple(tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in rows.element_spec)
    chunks = tf.raw_ops.RebatchDatasetV2(
        input_dataset=tf.data.experimental.to_variant(rows),
        batch_sizes=sizes,
        drop_remainder=False,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    return tf.data.experimental.from_variant(chunks, specs)


def _variants(lists: tf.RaggedTensor) -> tf.Tensor:
    return tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=[lists.row_splits], rt_dense_values=lists.values, batched_input=True
    )


# Turns the records of each layout into rows, with TensorFlow operations.

_CHUNK_BYTES = 2**20


class TensorDecoder(Protocol):
    def chunks(self, records: tf.data.Dataset, stop: tf.Tensor) -> tf.data.Dataset:
        """A shard's records in batches, at least as far as the row `stop`, which is included to notice a surplus."""

    def most_chunks(self, stop: tf.Tensor) -> tf.Tensor:
        """How many of them that can take."""

    def count(self, records: tf.Tensor) -> tf.Tensor:
        """How many rows a chunk holds."""

    def rows(self, records: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> RowTensors:
        """Some of those rows."""


def tensor_decoder_for(manifest: Manifest, features: Mapping[str, Feature], row_bytes: int) -> TensorDecoder:
    if manifest.layout == "packed":
        return PackedTensors(features)
    # Every step of shuffling costs time for each column, and for each row of a ragged one.
    is_costly = len(features) > MANY_COLUMNS or any(feature.ragged for feature in features.values())
    return (SerializedTensors if is_costly else ExampleTensors)(features, row_bytes)


class ExampleTensors:
    """Parses records while they are in the processor's cache, since shuffling them first would copy each many times."""

    def __init__(self, features: Mapping[str, Feature], row_bytes: int) -> None:
        self._features = features
        self._chunk_rows = max(_CHUNK_BYTES // row_bytes, 1)

    def chunks(self, records: tf.data.Dataset, stop: tf.Tensor) -> tf.data.Dataset:
        # Given a raw dataset of records, the operation of `batch` logs that type inference has failed.
        chunks = tf.raw_ops.BatchDataset(
            input_dataset=tf.data.experimental.to_variant(records),
            batch_size=self._chunk_rows,
            output_types=[tf.string],
            output_shapes=[[None]],
        )
        return tf.data.experimental.from_variant(chunks, tf.TensorSpec([None], tf.string))

    def most_chunks(self, stop: tf.Tensor) -> tf.Tensor:
        return stop // self._chunk_rows + 1

    def count(self, records: tf.Tensor) -> tf.Tensor:
        return tf.size(records, tf.int64)

    @do_not_convert
    def rows(self, records: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> RowTensors:
        return _as_rows(parse_examples(records[start:stop], self._features), self._features)


class SerializedTensors(ExampleTensors):
    """Leaves each row serialised, to be parsed a batch at a time."""

    @do_not_convert
    def rows(self, records: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> RowTensors:
        return (records[start:stop],)


class PackedTensors:
    """Decodes one record at a time."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._features = features

    def chunks(self, records: tf.data.Dataset, stop: tf.Tensor) -> tf.data.Dataset:
        @do_not_convert
        def counted(before: tf.Tensor, pair: tf.Tensor) -> Any:
            chunk = tf.gather(pair, indexes_of(pair[:1] != b""))
            return before + self.count(chunk), ((before <= stop) & (tf.size(chunk) > 0), chunk)

        # There may be a try for each row, too many to let all fail. So a blank follows each record, and an error
        # shows as two blanks, like the end.
        blanks, turns = tf.data.Dataset.from_tensors(b"").repeat(), tf.data.Dataset.range(2).repeat()
        spaced = tf.data.Dataset.choose_from_datasets([records, blanks], turns, stop_on_empty_dataset=False)
        chunks = spaced.ignore_errors(log_warning=True).batch(2).scan(tf.constant(0, tf.int64), counted)
        return chunks.take_while(lambda wanted, _: wanted).map(lambda _, chunk: chunk)

    def most_chunks(self, stop: tf.Tensor) -> tf.Tensor:
        return stop + 1

    def count(self, records: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(parse_examples(records, {PACKED_ROWS: Feature("int64", [], "feature")})[PACKED_ROWS])

    @do_not_convert
    def rows(self, records: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> RowTensors:
        stored = parse_examples(records, dict.fromkeys(self._features, Feature("string", [None], "feature")))
        count = self.count(records)
        columns = {name: _unpacked(stored[name].values, feature, count) for name, feature in self._features.items()}
        return taken(_as_rows(columns, self._features), tf.range(start, stop))


def _unpacked(stored: tf.Tensor, feature: Feature, rows: tf.Tensor) -> Any:
    if not feature.ragged:
        return tf.reshape(_elements(stored, feature, rows * feature.size), [-1, *feature.shape])
    splits = tf.pad(tf.cumsum(_ints(stored[:1], rows)), [[1, 0]])
    return tf.RaggedTensor.from_row_splits(_elements(stored[1:], feature, splits[-1]), splits, validate=False)


def _elements(stored: tf.Tensor, feature: Feature, count: tf.Tensor) -> tf.Tensor:
    if feature.dtype == "string":
        return stored
    return (
        tf.reshape(tf.io.decode_raw(stored, tf.float32), [-1]) if feature.dtype == "float32" else _ints(stored, count)
    )


def _ints(data: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Packed ints of any width. Each becomes the high bytes of an int64, so that shifting it down keeps its sign."""
    octets = tf.io.decode_raw(data, tf.uint8)
    width = tf.maximum(tf.size(octets, tf.int64) // tf.maximum(count, 1), 1)
    high = tf.pad(tf.reshape(octets, [count, width]), [[0, 0], [8 - width, 0]])
    return tf.bitwise.right_shift(tf.bitcast(tf.ensure_shape(high, [None, 8]), tf.int64), 8 * (8 - width))


_BUFFER_BYTES = 256 * 2**10
_BUCKET_BUFFER_BYTES = 4 * 2**20
_COMPRESSIONS = {"gzip": "GZIP", "zlib": "ZLIB", "none": ""}
_DAMAGED = " is missing or damaged, unless TensorFlow has logged another cause. Copy it again, or open another release."


class RangeTensors(NamedTuple):
    """Ranges of shards' rows, laid end to end."""

    shards: tf.Tensor
    """Each one's index in the reading's pieces."""
    starts: tf.Tensor
    stops: tf.Tensor

    def take(self, picks: tf.Tensor) -> "RangeTensors":
        return RangeTensors(*taken(self, picks))

    def cut(self, start: tf.Tensor, stop: tf.Tensor) -> "RangeTensors":
        """As `core.order.cut`."""
        shift = self.starts - tf.cumsum(self.stops - self.starts, exclusive=True)
        starts, stops = tf.maximum(self.starts, start + shift), tf.minimum(self.stops, stop + shift)
        return RangeTensors(self.shards, starts, stops).take(indexes_of(starts < stops))


class _Shard(NamedTuple):
    url: tf.Tensor
    total: tf.Tensor
    start: tf.Tensor
    stop: tf.Tensor


class NativeShards:
    def __init__(self, reading: Reading, decoder: TensorDecoder) -> None:
        self._reading, self._decoder = reading, decoder
        self._pieces = reading.schedule.order.pieces

    def selected(self) -> RangeTensors:
        """The reading's rows, in stored order."""
        columns = zip(*((index, start, stop) for index, (_, start, stop) in enumerate(self._pieces)), strict=True)
        return RangeTensors(*(tf.constant(column, tf.int64) for column in columns))

    def rows(self, ranges: RangeTensors) -> tf.data.Dataset:
        """A dataset of `RowTensors`, in chunks of any size."""
        urls = tf.constant([self._reading.folder.url_of(piece.shard.path) for piece in self._pieces])
        totals = tf.constant([piece.shard.records for piece in self._pieces], tf.int64)
        shards = _Shard(tf.gather(urls, ranges.shards), tf.gather(totals, ranges.shards), ranges.starts, ranges.stops)
        # Steps within a shard's own dataset would be set up again for each shard, which costs more than a small one.
        chunks = tf.data.Dataset.from_tensor_slices(shards).flat_map(self._chunks)
        placed = chunks.scan(tf.constant(0, tf.int64), self._placed)
        return placed.filter(lambda _, start, stop: start < stop).map(self._decoder.rows)

    @do_not_convert
    def _chunks(self, shard: _Shard) -> tf.data.Dataset:
        """The shard with each chunk of its records up to `stop`, and then with an empty one."""
        # TensorFlow's errors do not all name the file. So one only ends the shard, whose count is then too low.
        # A file that cannot be opened fails for ever, so the tries are counted, which `take` would not do.
        tries = tf.data.Dataset.from_tensors(shard).repeat(self._decoder.most_chunks(shard.stop))
        chunks = tf.data.Dataset.zip((tries, self._decoder.chunks(self._records(shard.url), shard.stop)))
        end = tf.data.Dataset.from_tensors((shard, tf.zeros([0], tf.string)))
        return chunks.ignore_errors(log_warning=True).concatenate(end)

    @do_not_convert
    def _placed(self, before: tf.Tensor, chunk: tuple[_Shard, tf.Tensor]) -> Any:
        """Counts a shard's rows, and gives each chunk the range of its own rows that is wanted."""
        shard, records = chunk
        count = self._decoder.count(records)
        as_listed = tf.where(count > 0, before + count <= shard.total, before >= shard.stop)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=as_listed, data=[shard.url + _DAMAGED])]):
            after = tf.where(count > 0, before + count, 0)
        return after, (records, tf.maximum(shard.start - before, 0), tf.minimum(shard.stop - before, count))

    def _records(self, url: tf.Tensor) -> tf.data.Dataset:
        """`tf.data.TFRecordDataset` would wrap this in a step that every record pays for."""
        records = tf.raw_ops.TFRecordDataset(
            filenames=url,
            compression_type=_COMPRESSIONS[self._reading.manifest.compression],
            buffer_size=_BUCKET_BUFFER_BYTES if self._reading.folder.remote else _BUFFER_BYTES,
        )
        return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))
