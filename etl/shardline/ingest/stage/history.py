"""Reads the history by which the gate judges the partitions of one round."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache, partial
from operator import attrgetter

import pyarrow as pa

from shardline.catalog import PartitionState
from shardline.columns.expressions import Expressions
from shardline.columns.lookup_tables import judged_columns
from shardline.dataset.baselines import baselines_of, stored_baselines
from shardline.dataset.drop_rows import DropRows
from shardline.dataset.runs import RunContext
from shardline.dataset.status import DatasetStatus, PartitionStatus
from shardline.formats import paths
from shardline.formats.names import natural_order
from shardline.gate.history import PartitionHistory
from shardline.ingest.quality.quarantine import quarantined_values
from shardline.ingest.stage.samples import sketch_drop
from shardline.profiles.anomalies import FEWEST_PEERS
from shardline.profiles.peers import Peers
from shardline.profiles.sketches import ColumnSketch
from shardline.profiles.stored import sketch_staging
from shardline.store.base import DamagedFileError
from shardline.store.records import Baseline, Drop, Finding, Staging
from shardline.store.transforms import load_tokens

_KEPT_SKETCHES = 40  # a little over the four weeks that a day's peers reach back


class HistoryReader:
    """It reads rows only where a guard asks for them. Each partition that passes is a peer for the next."""

    def __init__(self, context: RunContext, current: DatasetStatus, due: Sequence[PartitionStatus]) -> None:
        self._context, self._current = context, current
        self.classes = _known_classes(context, current)
        self._rows, self._judged = DropRows(context), judged_columns(context.spec)
        self._of_files: dict[str, dict[str, ColumnSketch]] = {}
        self._stored = stored_baselines(context.dataset)
        own = self._baselines(status.state for status in due if status.state and status.good)
        self._by_name = self._stored | {baseline.partition: baseline for baseline in own}
        self._present = {drop.sha256 for drop in current.ledger.values() if drop.state in ("active", "renamed")}
        self._stagings: dict[str, Staging] = {}
        self._given: dict[str, dict[str, ColumnSketch]] = {}
        self._cached_sketches = lru_cache(_KEPT_SKETCHES)(self._load_sketches)
        self._peers = Peers(context.spec.partition, {}) if context.spec.partition else None
        for status in current.partitions:
            self.passed(status, status.publishable)

    def of(self, status: PartitionStatus, built: Staging, sketches: dict[str, ColumnSketch]) -> PartitionHistory:
        """`sketches` are those of the `built` staging, unless no worker has made them."""
        self._given, baseline = {built.id: sketches}, self._by_name.get(status.name)
        is_comparable = baseline is not None and baseline.origin == self._context.origin
        return PartitionHistory(
            lookups=self._current.lookups,
            baseline=baseline,
            redelivered=bool(baseline and is_comparable and not self._present.issuperset(baseline.copies)),
            transactional=self._context.source.transactional,
            peers=self._peers,
            classes=self.classes,
            gone=self._gone.get(status.name, []),
            sketches=self._sketches,
            has_new_rows=cache(partial(self._has_new_rows, status)),
            quarantined=partial(quarantined_values, self._context.store, paths.quarantine(built.id)),
            outdated_copies=partial(self._outdated_copies, status),
            passed_files=lambda: self._passed_files,
            file_sketches=self._file_sketches,
            rows=self._rows,
            rollback=self.rollback_of(status),
            attempted=partial(self._attempted, status),
        )

    def passed(self, status: PartitionStatus, staging: Staging | None) -> None:
        is_whole = staging and staging.passed and status.ended and not (staging.unended or staging.reason)
        if self._peers and staging and status.window and is_whole and not (status.stray or status.waiting):
            self._peers.add(status.window, staging)

    def rollback_of(self, status: PartitionStatus) -> Finding | None:
        if status.state and not self._context.trial:
            return status.state.attempt.rollback
        return stored.rollback if (stored := self._stored.get(status.name)) else None

    def _attempted(self, status: PartitionStatus) -> list[Drop]:
        ids = status.state.attempt.drops.values() if status.state else ()
        return list(self._context.catalog.history.drops(ids).values())

    def lacks_peers(self, status: PartitionStatus) -> bool:
        return bool(self._peers and status.window and len(self._peers.of(status.window)) < FEWEST_PEERS)

    def _has_new_rows(self, status: PartitionStatus) -> bool:
        """An edit of `partition` moves rows to other partitions, so they are known again by their drop and time."""
        span = (status.window.start, status.window.end) if status.window else None
        own = self._by_name.get(status.name)

        def has_passed(copy: str) -> bool:
            verdicts = [passed for baseline, passed in self._by_copy.get(copy, ()) if baseline.overlaps(span)]
            return bool(verdicts) and all(verdicts)

        unknown = (drop.sha256 for drop in status.drops if not (own and own.span == span and drop.sha256 in own.copies))
        return not all(map(has_passed, unknown))

    def _outdated_copies(self, status: PartitionStatus) -> list[tuple[Drop, Drop]]:
        """A name such as latest.csv, which each night is a copy of that night's file, corrects nothing."""
        if getattr(self._context.spec.source, "append", True):
            return []
        passed, present = set(self._by_name[status.name].copies), {drop.identity: drop for drop in status.drops}
        new = {one.name: one for one in status.drops if one.sha256 not in passed and self._copies[one.identity] == 1}
        earlier = (old for old in self._context.catalog.history.versions_of(*new) if not old.lookup)
        pairs = dict.fromkeys((old.identity, old.name) for old in earlier if old.identity != new[old.name].identity)
        return [(present[identity], new[name]) for identity, name in pairs if identity in present]

    @cached_property
    def _gone(self) -> dict[str, list[Drop]]:
        found: dict[str, list[Drop]] = {}
        for drop in sorted(self._current.ledger.values(), key=attrgetter("read_at"), reverse=True):
            if drop.state == "active" and drop.rows and not (drop.stamp or drop.is_earlier_version):
                for name in drop.fragments:
                    found.setdefault(name, []).append(drop)
        return found

    @cached_property
    def _copies(self) -> Counter[tuple[str, str | None]]:
        return Counter(drop.identity for drop in self._current.ledger.values() if drop.state == "active")

    @cached_property
    def _passed_files(self) -> list[Drop]:
        goods = (state.good for state in self._current.states.values() if state.good)
        ids, present = {one for good in goods for one in good.drops.values()}, self._current.drops
        earlier = self._context.catalog.history.drops(ids.difference(drop.id for drop in present)).values()
        hashes = {drop.sha256 for drop in (*present, *earlier) if drop.id in ids}
        passed = (drop for drop in self._current.drops if drop.sha256 in hashes)
        return sorted(passed, key=lambda drop: natural_order(drop.name))

    def _file_sketches(self, drop: Drop) -> dict[str, ColumnSketch]:
        context = self._context
        if drop.id not in self._of_files:
            is_readable = drop.settings == context.source.settings(drop.name)
            self._of_files[drop.id] = (
                sketch_drop(context.store, context.spec, self._expressions, drop) if is_readable else {}
            )
        return self._of_files[drop.id]

    @cached_property
    def _expressions(self) -> Expressions:
        return Expressions(self._context.spec)

    @cached_property
    def _by_copy(self) -> dict[str, list[tuple[Baseline, bool]]]:
        """For each drop's hash, where its rows have passed, and where they are held."""
        states, newest = self._current.states, self._context.dataset.newest()
        # The release remembers the partitions that an interrupted run has staged under an edited zone already.
        released = [PartitionState(one, one) for one in self._context.dataset.stagings(newest)] if newest else []
        known = [*self._baselines([*states.values(), *released]), *self._stored.values()]
        passed = {(copy, baseline.span) for baseline in known for copy in baseline.copies}
        found: dict[str, list[tuple[Baseline, bool]]] = {}
        for baseline in known:
            for copy in (*baseline.copies, *baseline.held):
                found.setdefault(copy, []).append((baseline, (copy, baseline.span) in passed))
        return found

    def _baselines(self, states: Iterable[PartitionState]) -> list[Baseline]:
        return baselines_of(self._context.dataset, states, self._current.revocations, self._current.drops)

    def _sketches(self, staging: Staging) -> dict[str, ColumnSketch]:
        self._stagings[staging.id] = staging
        return self._cached_sketches(staging.id)

    def _load_sketches(self, staging_id: str) -> dict[str, ColumnSketch]:
        store, columns = self._context.store, self._judged
        try:
            return self._given.pop(staging_id, None) or sketch_staging(store, self._stagings[staging_id], columns)
        except (DamagedFileError, pa.ArrowInvalid):  # staging that partition again must stay possible, to mend it
            return {}


def _known_classes(context: RunContext, current: DatasetStatus) -> dict[str, list[str]]:
    known = {name: list(listed) for name, listed in current.settings.classes.items()}
    if known and (newest := context.dataset.newest()):
        fitted = context.dataset.fitted(newest)
        numbering = fitted.recipe.numbering
        tokens = load_tokens(context.store, fitted, [numbering[name] for name in known if name in numbering])
    elif known and context.trial and context.trial.transform:
        numbering, tokens = context.trial.transform.recipe.numbering, dict(context.trial.tokens)
    else:
        return known
    for name in known.keys() & numbering.keys():
        known[name] += filter(None, tokens[numbering[name]].tokens)
    return known
