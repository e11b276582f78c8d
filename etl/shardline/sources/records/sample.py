"""Samples record files for `init`. Every feature is a list, so only all sampled rows together tell its type."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import list_array, list_parts, mask_of
from shardline.columns.parse import utf8_text
from shardline.columns.schema import REASON
from shardline.errors import DataError
from shardline.sources.records.features import FeatureBatch, feature_batches
from shardline.sources.records.framing import Framing
from shardline.sources.sample import OpenedFile, Sample, usable_columns
from shardline.wording import listed

_MOST_FEATURES = 2000  # each takes memory in every row, whether the row has it or not


def open_for_sample(framing: Framing, file: Path) -> OpenedFile:
    batches = _batches(framing, file)
    if (first := next(batches, None)) is None:
        return OpenedFile([], iter(()))
    if all(first.faults):
        raise DataError(f"its first records are no valid {framing.message}s. Deliver it again, or check `kind`.")
    notes = [f"its feature lists ({listed(sorted(first.sequences))}) are not read."] if first.sequences else []
    if len(first.names) > _MOST_FEATURES:
        notes.append(f"only the first {_MOST_FEATURES:,} of its {len(first.names):,} features are drafted.")
    return OpenedFile(first.names, map(_sampled, chain([first], batches)), notes=notes)


def with_types(sample: Sample) -> Sample:
    """Makes scalars, lists of one size and text of the features that are such in every sampled row."""
    features = {name: _narrowed(cells) for name, cells in sample.cells.items() if pa.types.is_list(cells.type)}
    # The other columns come from folders' names. They are text, whose type is yet to be guessed.
    types = dict.fromkeys(sample.cells, pa.null()) | {name: cells.type for name, cells in features.items()}
    header = list(dict.fromkeys([*sample.header, *features]))
    return replace(sample, cells=sample.cells | features, types=types, header=header)


def _batches(framing: Framing, file: Path) -> Iterator[FeatureBatch]:
    with framing.open(file) as stream:
        yield from feature_batches(
            framing, framing.records(stream), lambda names: usable_columns(names[:_MOST_FEATURES])
        )


def _sampled(batch: FeatureBatch) -> pa.Table:
    """A damaged record has its reason. A feature of several kinds is sampled in its commonest."""
    cells = {name: min(kinds, key=lambda lists: lists.null_count) for name, kinds in batch.lists.items() if kinds}
    return pa.table(cells | {REASON: pa.array(batch.faults, pa.string())})


def _narrowed(lists: pa.Array) -> pa.Array:
    offsets, values = list_parts(lists)
    if pa.types.is_binary(values.type) and not (texts := utf8_text(values)).null_count:
        values = texts
    lengths = pc.list_value_length(lists)
    fewest, most = (bound.as_py() or 0 for bound in pc.min_max(lengths).values())
    if most <= 1:
        return values.take(pa.array(offsets[:-1], mask=~mask_of(pc.equal(lengths, 1))))
    lists = list_array(offsets, values, mask_of(lists.is_valid()))
    return lists.cast(pa.list_(values.type, most)) if fewest == most else lists
