"""Tells which stagings hold erased rows, or values that were looked up in them."""

from collections.abc import Collection, Iterator
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.columns.arrays import Mask, combined
from shardline.columns.lookup_tables import lookup_table
from shardline.columns.schema import VALUE
from shardline.dataset.lookups import joined_ids
from shardline.dataset.runs import RunContext
from shardline.erasures.hints import table_of
from shardline.erasures.mentions import cells_in, redactor_of
from shardline.erasures.names import is_named_after
from shardline.erasures.person_columns import key_texts, rows_with
from shardline.erasures.records import declared_as, erased_columns
from shardline.formats import paths
from shardline.maintain.erase.copies import SearchedDrop
from shardline.publish.staged_rows import StagedRows
from shardline.store.records import SpecDocument, Staging


class StagedSearch:
    """Reads staged parts, whichever spec they were staged under."""

    def __init__(self, context: RunContext) -> None:
        self._store, self._erasures = context.store, context.erasures
        self.columns: dict[str, frozenset[str]] = {}
        """The source's erased columns, under their present names and their earlier ones, each with its hashes."""
        for erased, hashes in context.erasures.by_column():
            for name in () if erased.lookup else {erased.name, declared_as(context.spec, erased) or erased.name}:
                self.columns[name] = self.columns.get(name, frozenset()) | hashes
        self._hints = None if (hints := context.erasures.hints) is None else table_of(hints)
        keys = (key for key in context.erasures.followed if not key.is_match)
        self._keys = [(key, [declared_as(context.spec, one) or one.name for one in key.columns]) for key in keys]

    def parts(self, fingerprints: Collection[str], columns: Collection[str]) -> Iterator[pa.Table]:
        """Those of the columns that each part has, and the erased ones."""
        for fingerprint in sorted(fingerprints):
            with self._store.open(paths.part(fingerprint)) as file:
                wanted = {*columns, *self.columns}.union(*(names for _, names in self._keys)).intersection(
                    pq.read_schema(file).names
                )
            rows = StagedRows(self._store, fingerprint, sorted(wanted), [])
            yield rows.slice(0, len(rows))

    def erased(self, rows: pa.Table) -> Mask | None:
        """None if the rows have no erased column to tell by."""
        present = [name for name in self.columns if name in rows.column_names]
        masks = [
            rows_with(combined(rows[name]), self._erasures, self.columns[name], self._hints)[0] for name in present
        ]
        for key, names in self._keys:
            if masks and set(names) <= set(rows.column_names):
                texts = key_texts(rows, names, key.partitioning)
                masks.append(rows_with(texts, self._erasures, key.hints, table_of(list(key.hints.values())))[0])
        return sum(masks[1:], masks[0]) if masks else None

    def may_hold(self, staging: Staging) -> bool:
        masks = map(self.erased, self.parts({part.fingerprint for part in staging.parts}, ()))
        return any(mask is None or mask.any() for mask in masks) or self._in_quarantine(staging)

    def _in_quarantine(self, staging: Staging) -> bool:
        if not staging.rows.quarantined:
            return False
        with self._store.open(paths.quarantine(staging.id)) as file:
            rows = pq.ParquetFile(file).read()
        present = [name for name in self.columns if name in rows.column_names]
        texts = {text for name in (VALUE, *present) for text in rows[name].drop_null().unique().to_pylist()}
        cells = {cell for text in texts for cell in (text, *cells_in(text))}
        return not present or bool(self._erasures.among(cells, self._erasures.hashes))


def holding_stagings(context: RunContext, stagings: Collection[Staging], searched: list[SearchedDrop]) -> set[str]:
    """The ids of the stagings that may hold erased rows."""
    by_id, staged = {one.drop.id: one for one in searched}, StagedSearch(context)
    names = {one.drop.name for one in searched if one.is_active and one.holds_only_erased_rows and not one.drop.lookup}
    former = {one.drop.name for one in searched} - {one.drop.name for one in searched if one.is_active}
    names |= {name for name in former if is_named_after(name, context.erasures, by_number=False)}
    shared = [one.drop for one in searched if one.drop.lookup and _reaches_others(context, one)]
    lookups, shared_ids = {drop.lookup for drop in shared}, {drop.id for drop in shared}
    with_erased = {name for one in searched if one.found and not one.drop.lookup for name in one.found.partitions}
    by_person = set() if any(one.is_blanked for one in searched) else lookups_by_person(context)
    history, redactor = context.catalog.history, redactor_of(context.spec, context.erasures)
    runs = history.runs(staging.run for staging in stagings)

    @cache
    def suite_names_one(spec_id: str) -> bool:
        return bool(redactor.places(SpecDocument(suite=history.spec(spec_id).suite)))

    def holds(staging: Staging) -> bool:
        own = [by_id[drop] for drop in staging.drops.values() if drop in by_id]
        holders = [one for one in own if one.holds_rows]
        # A pack has the images of several partitions.
        if any(one.drop.images or (one.found and staging.partition in one.found.partitions) for one in holders):
            return True
        if names.intersection(staging.drops) or (staging.run in runs and suite_names_one(runs[staging.run].spec)):
            return True
        if any(join.reaches_own(with_erased) for name, join in staging.lookups.items() if name not in by_person):
            return True
        # A staging outlives the drops of a plain lookup whose change did not reach it.
        joins = [join for name, join in staging.lookups.items() if name in lookups]
        if joins and (
            any(join.answers for join in joins) or shared_ids.intersection(joined_ids(context.dataset, staging))
        ):
            return True
        return any(one.found is None for one in own) and staged.may_hold(staging)

    known = set(context.erasures.pending.stagings)
    return {staging.id for staging in stagings if staging.id in known or holds(staging)}


def lookups_by_person(context: RunContext) -> set[str]:
    """The lookups of the dataset's own rows in which only an erased person's rows can have found that person's."""
    spec, erased = context.spec, erased_columns(context.spec, context.erasures)
    if any(not key.is_match for key in context.erasures.followed):  # a version may stand under another name
        return set()
    tables = (lookup_table(spec, name) for name in spec.lookups.keys() - context.lookups.keys())
    return {
        table.lookup
        for table in tables
        if erased.keys() <= {ours for key, ours in table.keys.items() if table.own[key] == ours}
    }


def _reaches_others(context: RunContext, one: SearchedDrop) -> bool:
    return one.found.reaches_others if one.found else context.store.exists(one.drop.copy_path)
