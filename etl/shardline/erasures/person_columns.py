"""Which columns of each table tell whose row it is."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, list_parts, mask_of, segment_sums
from shardline.columns.expression_syntax import used_columns
from shardline.columns.lookup_tables import lookup_table
from shardline.columns.scalars import partitions_of
from shardline.columns.texts import as_text
from shardline.erasures.hints import hints_of
from shardline.erasures.records import ErasedColumn, Erasures, FollowedKey, declared_as, erased_columns
from shardline.spec import Column, Spec
from shardline.spec.base import BUILD, PARSE, Effect, SpecKeys
from shardline.spec.windows import Partitioning

# `map` may name other people, and the others cannot hide a value.
_READING_KEYS = Column.keys_of(PARSE | BUILD) - Column.keys_with(Effect.ROWS) - {"map", "max_length", "cut"}


@dataclass(frozen=True)
class PersonColumn:
    name: str
    columns: dict[str, Column]
    """The column, and those that its `expr` uses."""
    hashes: frozenset[str]
    required: bool = False
    """Whether a copy that lacks it cannot be searched, where the table's spec does not declare it."""
    is_key: bool = False
    """Whether only the erased rows of the source can match the lookup's rows that it finds."""
    hints: Collection[int] | None = None
    followed: FollowedKey | None = None
    parts: tuple[str, ...] = ()
    """The columns of a followed key, in its order."""
    erases: bool = True
    """It does not in the table from which a lookup's key is followed."""

    @property
    def is_claimable(self) -> bool:
        return bool(self.followed and self.followed.is_shared)


def as_erased(spec: Spec, name: str) -> ErasedColumn:
    """What an erasure remembers of a column."""
    definitions = {}
    for used, column in with_sources(spec, name).items():
        keys = column.settings(*_READING_KEYS)
        definitions[used] = {key.rstrip("_"): value for key, value in keys.items()}
    return ErasedColumn(name=name, definitions=definitions)


def person_columns(spec: Spec, erasures: Erasures, lookup: str | None) -> list[PersonColumn]:
    """Those of one lookup, or of the source itself."""
    people = _of_source(spec, erasures) if lookup is None else _of_lookup(spec, erasures, lookup)
    hints = erasures.hints
    return [replace(person, hints=hints) for person in people]


def followed_columns(spec: Spec, keys: Iterable[FollowedKey], lookup: str | None) -> Iterator[PersonColumn]:
    """The keys that a table has: those that are followed from it, and those that are followed into it."""
    table = lookup_table(spec, lookup) if lookup else None
    for key in keys:
        person = PersonColumn(key.id, {}, frozenset(key.hints), hints=list(key.hints.values()), followed=key)
        names = [declared_as(spec, column) or column.name for column in key.columns]
        if table is None and key.columns[0].lookup is None:
            columns = {name: Column(**keys) for column in key.columns for name, keys in column.definitions.items()}
            columns |= {name: spec.columns[name] for name in columns if _is_read_alike(spec, name, columns[name])}
            yield replace(
                person, columns=columns, parts=tuple(one.name for one in key.columns), erases=not key.is_match
            )
        elif table and key.is_match and sorted(table.keys.values()) == sorted(names):
            parts = tuple(next(own for own, ours in table.keys.items() if ours == name) for name in names)
            yield replace(person, columns={own: table.columns[own] for own in parts}, parts=parts, is_key=True)
        elif table and key.columns[0].lookup == lookup and table.columns.keys() >= set(names):
            yield replace(person, columns={own: table.columns[own] for own in names}, parts=tuple(names), erases=False)


def _is_read_alike(spec: Spec, name: str, column: Column) -> bool:
    return name in spec.columns and spec.columns[name].settings(*_READING_KEYS) == column.settings(*_READING_KEYS)


def rows_with(
    values: pa.Array, erasures: Erasures, hashes: Collection[str], hints: NDArray[np.bool_] | None = None
) -> tuple[Mask, list[str]]:
    """Which cells are an erased value, or a list with one, and those values. `hints` is a table of theirs."""
    if pa.types.is_list(values.type):
        offsets, elements = list_parts(values)
        holds, found = rows_with(elements, erasures, hashes, hints)
        return segment_sums(holds.view(np.uint8), offsets) > 0, found
    if not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return np.zeros(len(values), bool), []
    texts = values.drop_null().cast(pa.string())
    texts = texts if hints is None else texts.filter(hints[hints_of(texts)])
    if not (found := erasures.among(texts.unique().to_pylist(), hashes)):
        return np.zeros(len(values), bool), []
    return mask_of(pc.is_in(values, pa.array(found, pa.string()).cast(values.type))), found


def key_texts(rows: pa.Table, parts: Sequence[str], partitioning: SpecKeys | None) -> pa.Array:
    """A followed key as one text for each row, null if a part is. With `partitioning`, the last is the time."""
    texts = [as_text(combined(rows[name])) for name in parts]
    if partitioning:
        codes, names = partitions_of(combined(rows[parts[-1]]), Partitioning(**partitioning))
        texts[-1] = pa.array(names, pa.string()).take(codes)
    return pc.binary_join_element_wise(*texts, "\x1f")


def _of_source(spec: Spec, erasures: Erasures) -> Iterator[PersonColumn]:
    """A column is also read as it was when its values were erased, since another type or `expr` may hide them."""
    for erased, hashes in erasures.by_column():
        if erased.lookup:
            continue
        if name := declared_as(spec, erased):
            yield PersonColumn(name, with_sources(spec, name), hashes)
        if name is None or as_erased(spec, name) != erased:
            columns = {used: Column(**keys) for used, keys in erased.definitions.items()}
            yield PersonColumn(erased.name, columns, hashes, required=name is None)


def _of_lookup(spec: Spec, erasures: Erasures, lookup: str) -> Iterator[PersonColumn]:
    table = lookup_table(spec, lookup)
    for name, hashes in erased_columns(spec, erasures).items():
        for key in (key for key, ours in table.keys.items() if ours == name):
            yield PersonColumn(key, {key: table.columns[key]}, hashes, is_key=not spec.columns[name].lookup)
        # A history of the same tokens lists people. In a plain lookup, such a column is part of someone else's row.
        sharing = next((columns for columns in spec.vocabularies.values() if name in columns), {})
        for value in table.values:
            if value == name or (value in sharing and spec.lookups[lookup].last):
                yield PersonColumn(value, {value: table.columns[value]}, hashes)


def borrowed(column: PersonColumn) -> PersonColumn:
    """Another table's column, for a table that reads the same rows."""
    return replace(column, required=False, is_key=False)


def with_sources(spec: Spec, name: str) -> dict[str, Column]:
    """The column, and all that its `expr` uses."""
    needed = [name]
    for one in needed:
        needed += [used for used in used_columns(spec.columns[one].expr or "NULL", spec.columns) if used not in needed]
    return {used: column for used, column in spec.columns.items() if used in needed}
