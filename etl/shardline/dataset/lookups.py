"""What the ledger has of each lookup now, and which of its drops a released partition took its values from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardline.catalog.dataset import PartitionState
from shardline.columns.lookup_tables import lookup_table
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import entries_of, without_overwritten
from shardline.dataset.revocations import Revocations
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import Manifest
from shardline.lookups.state import LookupState, Superseded, reached_drops, times_in
from shardline.spec import Spec
from shardline.spec.settings import TableSpec
from shardline.store.records import Drop, Span, Staging

MAX_EMBEDDED_ROWS = 1_000_000
MAX_EMBEDDED_BYTES = 100_000_000


_OF_OTHER_TABLES = ("unmatched", "conflict", "empty", "refused", "unreadable")
"""What blocks a partition without casting doubt on its own rows."""


def lookup_states(
    context: RunContext,
    ledger: list[Drop],
    revocations: Revocations,
    delivered: Mapping[str, list[Drop]],
    partitions: Mapping[str, PartitionState],
) -> dict[str, LookupState]:
    """`ledger` is `Catalog.ledger`, and `delivered` has the source's drops for each partition."""
    spec, states = context.spec, {}
    refused = context.catalog.state.of("outcome").get("unread", {}) if spec.lookups else {}
    copies = {drop.sha256 for drops in delivered.values() for drop in drops} if spec.lookups else set()
    for name in spec.lookups:
        unread = {label: (first, last) for label, (first, last) in refused.get(name, {}).items()}
        if (source := context.lookups.get(name)) is None:
            passed = _passed_drops(context, revocations, delivered, partitions)
            own = _own_state(context, lookup_table(spec, name).without_secrets(), delivered, passed)
            states[name] = replace(own, refused=unread)
            continue
        drops, _ = without_overwritten(source.spec, entries_of(context.of_lookup(name), ledger).values())
        unreadable = {drop.id: drop for drop in drops if drop.settings != source.settings(drop.name)}
        history = history_of(context, name, ledger) if spec.remembers(name) else []
        states[name] = LookupState(
            table=source.spec.without_secrets(),
            drops=[drop for drop in drops if drop.id not in unreadable],
            unreadable=list(unreadable.values()),
            tombstones=revocations.of_lookup(name),
            history=history,
            newest=label_columns(spec, name) if history else [],
            refused=unread,
            shares_files=bool(source.spec.times) and any(drop.rows and drop.sha256 in copies for drop in drops),
            ordered=source.ordered,
        )
    return states


def history_of(context: RunContext, lookup: str, ledger: Iterable[Drop]) -> list[Superseded]:
    earlier = context.of_history(lookup)
    drops = (drop for drop in entries_of(earlier, ledger).values() if drop.state == "active")
    return [Superseded(drop, earlier.source.options(drop.name)) for drop in drops]


def label_columns(spec: Spec, lookup: str) -> list[str]:
    from shardline.columns.expression_syntax import only_for_labels  # DuckDB, which other specs do without

    return only_for_labels(spec, lookup)


def _passed_drops(
    context: RunContext,
    revocations: Revocations,
    delivered: Mapping[str, list[Drop]],
    partitions: Mapping[str, PartitionState],
) -> dict[str, list[Drop]]:
    """For each partition that has blocked what was delivered, the drops of its last good rows."""
    passed = {}
    for name, state in partitions.items():
        blocking = [finding for finding in state.attempt.findings if finding.blocks]
        if not blocking or name not in delivered or blocking[0].kind in _OF_OTHER_TABLES:
            continue
        if set(state.attempt.drops.values()) != {drop.id for drop in delivered[name]}:
            continue
        good = None if revocations.causes(state.good) else state.good
        drops = context.catalog.history.drops(good.drops.values()).values() if good else ()
        passed[name] = [drop for drop in drops if drop.settings == context.source.settings(drop.name)]
    return passed


def _own_state(
    context: RunContext, table: TableSpec, delivered: Mapping[str, list[Drop]], passed: Mapping[str, list[Drop]]
) -> LookupState:
    """A fragment's span is its partition's, and its checksum stands for its drop, so no row is read for these."""
    partitioning, source = context.spec.partition, context.source
    assert table.times
    time = table.own[table.times.column]

    def narrowed(name: str, drops: list[Drop]) -> list[Drop]:
        window = partitioning.window_named(name) if partitioning and time == partitioning.column else None
        first, last = times_in(window)
        last -= context.spec.columns[time].type != "date"  # a date's end is stored as the next midnight
        found = []
        for drop in drops:
            checksum = int(digest(name, drop.name, drop.copy_sha256, drop.settings)[:16], 16)
            span = Span(first=first, last=last, checksum=checksum, bytes=0)
            found.append(drop.model_copy(update={"fragments": {name: drop.fragments[name]}, "spans": {name: span}}))
        return found

    drops = [drop for name, present in delivered.items() for drop in narrowed(name, passed.get(name, present))]
    return LookupState(
        table=table,
        drops=[drop for drop in drops if drop.settings == source.settings(drop.name)],
        unreadable=[drop for drop in drops if drop.settings != source.settings(drop.name)],
        blocked={
            name: narrowed(name, [one for one in delivered[name] if one.settings == source.settings(one.name)])
            for name in passed
        },
        ordered=source.ordered,
    )


def with_own_rows(context: RunContext, state: LookupState, drop: Drop) -> LookupState:
    """A lookup of the dataset's own rows, with those of a drop that the ledger lacks."""
    added = _own_state(context, state.table, {name: [drop] for name in drop.fragments}, {})
    return replace(state, drops=[*state.drops, *added.drops])


def check_embeddable(spec: Spec, lookups: Mapping[str, LookupState]) -> None:
    for name, state in lookups.items():
        if spec.lookups[name].embed and (state.rows > MAX_EMBEDDED_ROWS or state.bytes > MAX_EMBEDDED_BYTES):
            raise UsageError(
                f"{spec.file}: lookups.{name}.embed: the table is too large to embed. It has {state.rows:,} rows and "
                f"{state.bytes / 1e6:,.0f} MB of values, and the limits are {MAX_EMBEDDED_ROWS:,} rows and "
                f"{MAX_EMBEDDED_BYTES / 1e6:.0f} MB. Remove `embed`, and give its columns at serving."
            )


# Which drops of its lookups a released partition took its values from.


def released_drops(dataset: Dataset, manifest: Manifest) -> dict[str, list[Drop]]:
    """Each lookup's drops, by name, as they were when the release was made."""
    lookups = manifest.lookups or {}
    found = dataset.catalog.history.drops(drop for lookup in lookups.values() for drop in lookup.drops.values())
    return {name: [found[drop] for drop in lookup.drops.values() if drop in found] for name, lookup in lookups.items()}


def joined_ids(dataset: Dataset, staging: Staging) -> list[str]:
    """The ids of the drops that a staging could reach when it was made."""
    path = paths.joined_drops(staging.id)
    if not (staging.lookups and dataset.store.exists(path)):
        return []
    return [drop for ids in json.loads(dataset.store.read(path)).values() for drop in ids]


def drops_by_partition(dataset: Dataset, manifest: Manifest, stagings: Iterable[Staging]) -> dict[str, list[Drop]]:
    """A partition equals a fresh build from the release's drops, unless it is blocked and keeps its older rows."""
    released, found = released_drops(dataset, manifest), {}
    for staging in stagings:
        if staging.partition in manifest.blocked:
            drops = dataset.catalog.history.drops(joined_ids(dataset, staging)).values()
            found[staging.partition] = sorted(drops, key=lambda drop: (drop.lookup, drop.name))
        else:
            reached = (reached_drops(released.get(name, []), join.reach) for name, join in staging.lookups.items())
            found[staging.partition] = [drop for drops in reached for drop in drops]
    return found
