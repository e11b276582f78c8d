"""Finds the rows whose label is another spelling of a class. As a class of its own it would keep an id for ever."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import list_parts, mask_of, segment_sums
from shardline.ingest.quality.quarantine import Failure
from shardline.profiles.severe import folded


def misspelled(name: str, labels: pa.Array, known: Collection[str]) -> Iterable[Failure]:
    """A `known` class has an id, or is listed in `tokens`. Of any other, the commonest spelling is the right one."""
    offsets, values = list_parts(labels) if pa.types.is_list(labels.type) else (np.arange(len(labels) + 1), labels)
    counts = sorted((-entry["counts"], entry["values"]) for entry in values.drop_null().value_counts().to_pylist())
    classes: dict[str, str] = {}
    for token in (*known, *(token for _, token in counts)):
        classes.setdefault(folded(token), token)
    if wrong := {token for _, token in counts if classes[folded(token)] != token}.difference(known):
        found = mask_of(pc.is_in(values, pa.array(wrong, values.type)))
        reason = f"{name}: another spelling of a class (join them with `map`, or list both in `tokens`)"
        yield Failure(reason, segment_sums(found.view(np.uint8), offsets) > 0, name)
