"""Turns the features of records into the cells of the declared columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import list_array, list_parts, mask_of, null_unless, segment_sums
from shardline.columns.schema import REASON, ROW, VALUE, reject
from shardline.columns.texts import utf8_text
from shardline.errors import DataError
from shardline.sources.header import loose_name, match_columns
from shardline.sources.records.features import DAMAGED, FeatureBatch, feature_batches
from shardline.sources.records.framing import TFRECORD, Framing
from shardline.sources.sample import OpenedFile, Sample, usable_columns
from shardline.sources.verdicts import WholeFileError, judging_whole_file
from shardline.spec import Column
from shardline.spec.column import source_names
from shardline.wording import listed

_SHOWN_VALUES = 8
_MOST_NAMES = 20_000  # to suggest from; some files give each record names of its own
_loose_name = lru_cache(maxsize=_MOST_NAMES)(loose_name)


def read_cells(
    framing: Framing, records: Iterable[bytes | None], columns: Mapping[str, Column], first_row: int = 1
) -> Iterator[pa.Table]:
    """As `Source.read`. Records have no header, so a missing column shows only after the last of them."""

    def declared(names: list[str]) -> set[str]:
        return {feature for features in _features_of(columns, names).values() for feature in features}

    row, faults, names = first_row, set[str | None](), set[str]()
    for batch in feature_batches(framing, records, declared):
        table = _table(batch, columns, row)
        row += len(table)
        faults.update(batch.faults)
        names.update(batch.names if len(names) < _MOST_NAMES else batch.lists)
        yield table
    if row == first_row:
        return
    if not any(map(str.isprintable, names)):  # another message may parse, with bytes of its own for names
        raise WholeFileError(_no_features(framing, faults))
    with judging_whole_file():
        # Two spellings of a name are no fault here: each record gives one of them.
        match_columns(list({_loose_name(name): name for name in sorted(names)}.values()), columns)


def _no_features(framing: Framing, faults: Collection[str | None]) -> str:
    if framing is not TFRECORD or DAMAGED in faults:
        return f"none of its records is a valid {framing.message}. Deliver it again, or check `kind`."
    return (
        "its records pass their checksums, but none is a tf.train.Example or SequenceExample with features. They may "
        "be another message, such as TF-Ranking's ExampleListWithContext. Write them as Examples."
    )


def _features_of(columns: Mapping[str, Column], names: list[str]) -> dict[str, list[str]]:
    """For each column, the features that may give it. A record's cell comes from the first that it has."""
    exact, loose = set(names), dict[str, list[str]]()
    for name in names:
        loose.setdefault(_loose_name(name), []).append(name)
    found = {}
    for name, column in columns.items():
        wanted = source_names(name, column)
        alike = (feature for one in wanted for feature in loose.get(_loose_name(one), []))
        found[name] = list(dict.fromkeys([*(one for one in wanted if one in exact), *alike]))
    return found


def _table(batch: FeatureBatch, columns: Mapping[str, Column], first_row: int) -> pa.Table:
    count = len(batch.faults)
    faults = pa.array(batch.faults, pa.string())
    traces = pa.table({ROW: np.arange(first_row, first_row + count), REASON: faults, VALUE: pa.nulls(count, "string")})
    cells = {}
    for name, features in _features_of(columns, batch.names).items():
        column, given = columns[name], [lists for feature in features for lists in batch.lists[feature]]
        if not given:
            continue
        lists = _first_given(given, column)
        for uneven in (batch.uneven[feature] for feature in features if feature in batch.uneven):
            traces = reject(traces, uneven, f"{name}: its steps differ in length, which one list cannot show")
        if pa.types.is_binary(lists.type.value_type) and column.type not in ("bytes", "image"):
            lists, traces = _as_texts(name, lists, traces)
        is_text_to_split = column.separator and pa.types.is_string(lists.type.value_type)
        if column.is_list and not is_text_to_split:
            cells[name] = lists
        else:
            cells[name], traces = _as_scalars(name, lists, traces, column)
    return pa.table(cells | {name: traces[name] for name in traces.column_names})


def _first_given(given: list[pa.Array], column: Column) -> pa.Array:
    """Each record's first list. Where their kinds differ, numbers become text, which parses to the same values."""
    if len({lists.type for lists in given}) > 1:
        given = [_spelled(lists, column) for lists in given]
    return given[0] if len(given) == 1 else pc.coalesce(*given)


def _spelled(lists: pa.Array, column: Column) -> pa.Array:
    offsets, values = list_parts(lists)
    if pa.types.is_floating(values.type):
        values = null_unless(pc.invert(pc.is_nan(values)), values)
        values = values if column.raw_dtype == "string" else values.cast(pa.float64())
    values = values if pa.types.is_binary(values.type) else values.cast(pa.string()).cast(pa.binary())
    return list_array(offsets, values, mask_of(lists.is_valid()))


def _as_texts(name: str, lists: pa.Array, traces: pa.Table) -> tuple[pa.Array, pa.Table]:
    """Bytes are these formats' only text, so options such as `null_values` must apply to them."""
    offsets, values = list_parts(lists)
    texts = utf8_text(values)
    if texts.null_count > values.null_count:
        failed = mask_of(pc.and_(texts.is_null(), values.is_valid()))
        bad = segment_sums(failed.view(np.uint8), offsets) > 0
        reason = f"{name}: its bytes are not UTF-8 text (to keep them, use `type: bytes` or `type: image`)"
        traces = reject(traces, bad, reason)
    return list_array(offsets, texts, mask_of(lists.is_valid())), traces


def _as_scalars(name: str, lists: pa.Array, traces: pa.Table, column: Column) -> tuple[pa.Array, pa.Table]:
    offsets, values = list_parts(lists)
    lengths = np.diff(offsets)
    if (several := lengths > 1).any():
        cure = "remove `separator`" if column.is_list else "declare a list type"
        shown = None if pa.types.is_binary(values.type) else pc.list_slice(lists, 0, _SHOWN_VALUES)
        traces = reject(traces, several, f"{name}: the record has several values ({cure})", shown)
    return (values if (lengths == 1).all() else values.take(pa.array(offsets[:-1], mask=lengths != 1))), traces


# Samples record files for `init`. Every feature is a list, so only all sampled rows together tell its type.

_MOST_FEATURES = 2000  # each takes memory in every row, whether the row has it or not


def open_for_sample(framing: Framing, file: Path) -> OpenedFile:
    batches = _batches(framing, file)
    if (first := next(batches, None)) is None:
        return OpenedFile([], iter(()))
    if not any(map(str.isprintable, first.names)):
        raise DataError(_no_features(framing, first.faults))
    uneven = sorted(name for name, records in first.uneven.items() if records.any())
    notes = [f"left out {listed(uneven)}, whose steps differ in length."] if uneven else []
    if len(first.names) > _MOST_FEATURES:
        notes.append(f"only the first {_MOST_FEATURES:,} of its {len(first.names):,} features are drafted.")
    return OpenedFile(first.names, (_sampled(batch, uneven) for batch in chain([first], batches)), notes=notes)


def with_types(sample: Sample) -> Sample:
    """Makes scalars and text of the features that are such in every sampled row."""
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


def _sampled(batch: FeatureBatch, uneven: Collection[str]) -> pa.Table:
    """A damaged record has its reason. A feature of several kinds is sampled in its commonest."""
    found = {name: kinds for name, kinds in batch.lists.items() if kinds and name not in uneven}
    cells = {name: min(kinds, key=lambda lists: lists.null_count) for name, kinds in found.items()}
    return pa.table(cells | {REASON: pa.array(batch.faults, pa.string())})


def _narrowed(lists: pa.Array) -> pa.Array:
    offsets, values = list_parts(lists)
    if pa.types.is_binary(values.type) and not (texts := utf8_text(values)).null_count:
        values = texts
    lengths = pc.list_value_length(lists)
    if (pc.max(lengths).as_py() or 0) <= 1:
        return values.take(pa.array(offsets[:-1], mask=~mask_of(pc.equal(lengths, 1))))
    return list_array(offsets, values, mask_of(lists.is_valid()))
