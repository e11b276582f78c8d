"""Gives a partition's rows their derived and looked-up columns, each after those that it reads."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import pyarrow as pa

from shardline.formats import paths
from shardline.ingest.stage.context import BuildContext
from shardline.lookups.join import FEW_KEYS, LookupJoin
from shardline.lookups.state import LookupState, Reach
from shardline.store import Store
from shardline.store.records import Finding, Join, Record


class JoinTally(Record):
    """What some rows of a partition took from one lookup."""

    reach: Reach
    plain: bool
    unmatched: int
    keys: list[int]  # hashes of the keys asked of a lookup with times. Past `FEW_KEYS`, only some
    example: str | None
    conflict: Finding | None

    @classmethod
    def total(cls, slices: Sequence["JoinTally"]) -> Self:
        return cls(
            reach=(min(one.reach[0] for one in slices), max(one.reach[1] for one in slices)),
            plain=slices[0].plain,
            unmatched=sum(one.unmatched for one in slices),
            keys=sorted({key for one in slices for key in one.keys})[:FEW_KEYS],
            example=next((one.example for one in slices if one.example), None),
            conflict=next((one.conflict for one in slices if one.conflict), None),
        )

    def record(self, state: LookupState) -> Join:
        found = {"answers": self.plain, "unmatched": self.unmatched, "few_keys": 0 < len(self.keys) < FEW_KEYS}
        return state.join(self.reach).model_copy(update=found)


class Joins:
    def __init__(self, context: BuildContext, scratch: Path) -> None:
        self._context, self._store = context, context.store
        self._joins = {name: LookupJoin(context.spec, opened, scratch) for name, opened in context.joined.items()}

    def completed(self, tables: Iterable[pa.Table], only: Collection[str] | None = None) -> Iterable[pa.Table]:
        """With `only`, it derives no other columns than those, and joins only the lookups that the context has."""
        expressions: list[str] = []
        for step in self._context.expressions.order:
            if step.is_lookup and step.name in self._joins:
                tables, expressions = self._joins[step.name].apply(self._derived(tables, expressions)), []
            elif not step.is_lookup and (only is None or step.name in only):
                expressions.append(step.name)
        return self._derived(tables, expressions)

    def tallies(self) -> dict[str, JoinTally]:
        """What the joins found, once all rows have passed."""
        return {
            name: JoinTally(
                reach=join.reach,
                plain=join.answers is not None,
                unmatched=join.unmatched,
                keys=sorted(join.keys),
                example=join.example,
                conflict=self._conflict(name),
            )
            for name, join in self._joins.items()
        }

    def save_answers(self, path_of: Callable[[str], str]) -> dict[str, str]:
        """Stores what each plain lookup was asked, and returns where."""
        files = {}
        for name, join in self._joins.items():
            if join.answers:
                files[name] = path_of(name)
                join.answers.save(self._store, files[name])
        return files

    def _conflict(self, name: str) -> Finding | None:
        if (conflict := self._joins[name].conflict) is None:
            return None
        found = conflict.finding(self._context.lookups[name].table)
        return Finding.of(found.kind, f"in {conflict.second.label} of the lookup {name}, {found.text}", found.remedy)

    def _derived(self, tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
        return (self._context.expressions.derive(table, names) for table in tables)


def save_joined_drops(
    store: Store, states: Mapping[str, LookupState], joins: Mapping[str, JoinTally], staging_id: str
) -> None:
    if joins:
        ids = {name: [drop.id for drop in states[name].own_drops(join.reach)] for name, join in joins.items()}
        store.write(paths.joined_drops(staging_id), json.dumps(ids).encode())
