"""A Delta table's first rows, for `init`."""

import math
from pathlib import Path

import pyarrow as pa

from shardline.errors import DataError
from shardline.sources.delta.copies import live_rows
from shardline.sources.delta.log import Snapshot
from shardline.sources.fields import flattened
from shardline.sources.sample import Sample, first_tables, header_notes, joined_cells, sampling_notes, usable_columns

_MOST_FILES = 50


def sample_table(snapshot: Snapshot, scratch: Path) -> Sample:
    names, empty = list(snapshot.files), flattened(snapshot.schema.empty_table())
    chosen, tables, cut = names[:: math.ceil(len(names) / _MOST_FILES) or 1], [], []
    for number, (name, kept) in enumerate(snapshot.with_kept_rows(chosen)):
        try:
            rest = map(flattened, live_rows(snapshot, name, kept, scratch / str(number)))
            tables += first_tables(rest, len(chosen))
            if next(rest, None) is not None:
                cut.append(Path(name).name)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
    usable = list(usable_columns(empty.column_names))
    cells = joined_cells([table.select([n for n in usable if n in table.column_names]) for table in tables])[0]
    rows = sum(map(len, tables))
    return Sample(
        cells={name: cells.get(name, pa.nulls(rows, empty[name].type)) for name in usable},
        types={name: empty[name].type for name in usable},
        header=empty.column_names,
        notes=sampling_notes(len(names), len(chosen), cut) + header_notes([empty.column_names]),
        files=len(names),
    )
