"""Gives a partition's rows their derived and looked-up columns, each after those that it reads."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from shardline.formats import paths
from shardline.ingest import block_reasons
from shardline.ingest.rules import RowRules
from shardline.lookups.database import LookupDatabase
from shardline.lookups.join import LookupJoin
from shardline.lookups.state import LookupState, reached_drops
from shardline.store.records import Join


class Joins:
    def __init__(
        self, rules: RowRules, database: LookupDatabase, states: Mapping[str, LookupState], scratch: Path
    ) -> None:
        self._rules, self._store, self._states = rules, database.store, states
        self._joins = {
            name: LookupJoin(rules.spec, database.rows(table), states[name], scratch)
            for name, table in rules.lookup_tables.items()
        }

    def completed(self, tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
        expressions: list[str] = []
        for step in self._rules.expressions.order:
            if step.is_lookup:
                tables, expressions = self._joins[step.name].apply(self._derived(tables, expressions)), []
            else:
                expressions.append(step.name)
        return self._derived(tables, expressions)

    def finish(self, staging_id: str) -> dict[str, Join]:
        """Stores what the joins took, once all rows have passed."""
        joins = {name: join.finish(self._store, staging_id) for name, join in self._joins.items()}
        if joins:
            reached = {name: reached_drops(self._states[name].drops, join.reach) for name, join in joins.items()}
            ids = {name: [drop.id for drop in drops] for name, drops in reached.items()}
            self._store.write(paths.joined_drops(staging_id), json.dumps(ids).encode())
        return joins

    def block_reason(self, joins: Mapping[str, Join], read: int) -> str | None:
        for name, join in self._joins.items():
            if join.conflict:
                cause = block_reasons.conflicting(self._rules.lookup_tables[name], join.conflict)
                return f"in {join.conflict.second.label} of the lookup {name}, {cause}"
            limit = self._rules.spec.lookups[name].max_unmatched
            if reason := block_reasons.too_many_unmatched(name, limit, joins[name].unmatched, read, join.example):
                return reason
        return None

    def _derived(self, tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
        return (self._rules.expressions.derive(table, names) for table in tables)
