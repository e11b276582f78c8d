"""The steps of ingest that touch rows: splitting one drop, and staging one partition."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardline.digest import digest
from shardline.errors import DataError
from shardline.images.index import Index, load_index
from shardline.manifest import Rows
from shardline.noise import heavy_imports
from shardline.pipeline import guards
from shardline.pipeline.survey import Target
from shardline.pipeline.work import Work
from shardline.profiles.stored import save_profile
from shardline.quality.quarantine import Quarantine
from shardline.records import Drop, Fragment, Part, Staging, new_id
from shardline.spec import ALL
from shardline.spool import read_batches
from shardline.staging.candidates import Candidates
from shardline.staging.derive import Deriver
from shardline.staging.fragments import split_drop
from shardline.staging.images import located, measured, places_of
from shardline.staging.parts import Sorter, write_part
from shardline.staging.schema import FILE
from shardline.staging.split import assign_splits
from shardline.store import paths

if TYPE_CHECKING:
    from shardline.quality.gate import Gate


class Stager:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.spec = work.spec
        self.deriver = Deriver(work.spec)
        self._index: tuple[str | None, Index] = (None, {})
        self._places: dict[str, tuple[str, int]] = {}
        """Where the images of the partition in hand lie, by their hashes."""

    @cached_property
    def gate(self) -> "Gate | None":
        if self.work.suite is None or not self.work.suite.expectations:
            return None
        with heavy_imports():
            from shardline.quality.gate import Gate

        return Gate(self.work.suite, self.spec)

    def split(self, name: str, copy: Path, partition: str | None, scratch: Path) -> dict[str, Any]:
        """Stores a drop's fragments, and returns the fields of its ledger entry that describe them."""
        source, file_id = self.work.source, new_id()
        found = split_drop(source.read(name, copy), self.spec, source.options(name), self.deriver, scratch / file_id)
        if source.limits_unassigned(name) and (excess := guards.excess(self.spec, found.unassigned, found.rows)):
            raise DataError(f"{excess} have no usable time, such as {found.example}. {guards.CORRECT}")
        fragments = found.index()
        if not found.rows and (home := partition if self.spec.partition else ALL):
            fragments[home] = Fragment(rows=0, batches=[])
        elif not found.rows and source.limits_unassigned(name):
            self._check_empty(scratch)
        quarantine = Quarantine(list(self.spec.read_columns), [name], scratch / new_id())
        for table in found.spool.read(None):
            quarantine.take(table)
        quarantine.save(self.work.store, file_id)
        self.work.store.put(paths.fragments(file_id), found.spool.file)
        return {
            "settings": source.settings(name),
            "rows": found.rows,
            "unparsed": found.unparsed,
            "unassigned": found.unassigned,
            "example": found.example,
            "fragment_file": file_id,
            "fragments": fragments,
        }

    def stage(self, target: Target, ledger: Mapping[str, Drop], *, allow_shrink: bool) -> Staging:
        """Rebuilds a partition from its fragments. It counts only once the catalog has swapped it in."""
        staging = Staging(
            partition=target.name,
            settings=target.settings,
            inputs=target.inputs,
            drops={drop.name: drop.id for drop in target.drops},
            run=self.work.run.id,
        )
        if reason := guards.unreadable(self.work.source, target):
            return staging.model_copy(update={"reason": reason})
        with self.work.store.scratch() as scratch:
            candidates = self._candidates(target, scratch)
            verdict = self.gate.check(candidates.live, candidates.columns) if self.gate and target.drops else None
            if verdict:
                candidates.quarantine(verdict.failures)
                self.work.store.write(paths.validation(staging.id), json.dumps(verdict.results).encode())
            quarantine = Quarantine(list(self.spec.columns), list(staging.drops), scratch / "quarantine")
            sorter = Sorter(self.spec, candidates.bytes, scratch / "sorted")
            for table in candidates.outcome():
                sorter.add(quarantine.take(assign_splits(table, self.spec, target.starts)))
            quarantine.save(self.work.store, staging.id)
            rows = Rows(candidates.read, sorter.rows, quarantine.rows, candidates.filtered, candidates.duplicate)
            reason = (
                guards.too_many_quarantined(self.spec, target, rows, quarantine.example)
                or guards.failed_suite(verdict.blocking if verdict else [])
                or (None if allow_shrink else guards.shrunk(target, rows, ledger))
            )
            parts = [] if reason else [self._store(part, table, scratch) for part, table in sorter.parts()]
        outcome = {"reason": reason, "rows": rows, "differing": candidates.differing, "parts": parts}
        findings = {"checks": verdict.checks if verdict else [], "reasons": dict(quarantine.reasons)}
        names = {"fingerprint": digest([part.fingerprint for part in parts]), "training": sorter.training}
        return staging.model_copy(update=outcome | findings | names)

    def _candidates(self, target: Target | None, scratch: Path) -> Candidates:
        rows = sum(drop.fragments[target.name].rows for drop in target.drops) if target else 0
        tables = self._fragments(target) if target else ()
        return Candidates(tables, rows, self.spec, self.deriver, scratch, ordered=self.work.source.ordered)

    def _fragments(self, target: Target) -> Iterator[pa.Table]:
        self._places.clear()
        for index, drop in enumerate(target.drops):
            images = self._image_index(drop)
            with self.work.store.open(paths.fragments(drop.fragment_file)) as file:
                for table in read_batches(file, drop.fragments[target.name].batches):
                    table = measured(table, self.spec, images)
                    self._places |= places_of(table, self.spec, images)
                    yield table.append_column(FILE, pa.array(np.full(len(table), index, np.int32)))

    def _image_index(self, drop: Drop) -> Index:
        """The last one is kept, since one drop may span many partitions."""
        if self._index[0] != drop.images:
            self._index = (drop.images, load_index(self.work.store, drop))
        return self._index[1]

    def _store(self, part: Part, table: pa.Table, scratch: Path) -> Part:
        write_part(located(table, self.spec, self._places), scratch / "part")
        self.work.store.put(paths.part(part.fingerprint), scratch / "part")
        save_profile(self.work.store, part, table, self.spec.token_columns)
        return part

    def _check_empty(self, scratch: Path) -> None:
        """A file without rows belongs to no partition, so the suite's row counts judge the file itself."""
        if self.gate:
            blocking = self.gate.check(0, self._candidates(None, scratch).columns).blocking
            if counts := [failure for failure in blocking if failure.startswith("expect_table_row_count")]:
                raise DataError(f"it has no rows, and {counts[0]}. Deliver it again, or remove it.")
