"""The guards on a partition's rows. `admit` has them all, in their order, and writes nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from shardline.columns.expression_syntax import lookups_behind
from shardline.dataset.status import PartitionStatus
from shardline.gate.approvals import Approvals
from shardline.gate.drops import RAISE_THE_LIMIT, over_limit
from shardline.lookups.state import LookupState
from shardline.profiles.anomalies import FEWEST_PEERS, Comparison
from shardline.profiles.peers import Peers
from shardline.profiles.sketches import ColumnSketch
from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.store.records import Baseline, Finding, Measurements, Staging
from shardline.wording import Control, Message, counted

_FEWEST_LOST_ROWS = 10
_FEWEST_REPEATED_ROWS = 3
_DISTINCT_SHARE = 0.9


@dataclass(frozen=True)
class PartitionHistory:
    """What a partition's new rows are judged by. Few need the two functions, so those read only when called."""

    baseline: Baseline | None
    redelivered: bool
    """Whether a drop that the baseline counts has been replaced, or has left a mirror."""
    transactional: bool
    """Whether the source cannot be cut short, so that a partition which shrinks was meant to."""
    peers: Peers | None
    sketches: Callable[[Staging], Mapping[str, ColumnSketch]]
    has_new_rows: Callable[[], bool]
    """Whether a drop brings rows that the gate has never let through, in whichever partition they lay."""


def unusable_inputs(
    source: Source, status: PartitionStatus, lookups: Mapping[str, LookupState], refused: Mapping[str, str]
) -> Finding | None:
    """Why a partition cannot even be built. `refused` tells why this run could not read each drop."""
    unreadable = [drop for drop in status.drops if drop.settings != source.settings(drop.name)]
    for name, state in lookups.items() if status.delivered and not unreadable else ():
        if unreadable := state.unreadable:
            break
        if not state.rows:
            text = f"the lookup {name} is empty: it has no rows to match."
            return Finding.of("empty", text, "Check its `source`, and run again.")
    if not unreadable:
        return None
    cause = refused.get(unreadable[0].label, "correct either, or `forget` the file.")
    return Finding.of("unreadable", f"{unreadable[0].label} cannot be read under the current spec: {cause}")


def admit(
    spec: Spec,
    status: PartitionStatus,
    staging: Staging,
    measured: Measurements,
    history: PartitionHistory,
    approvals: Approvals,
) -> list[Finding]:
    """The findings on a staging. It is blocked if one of them `blocks`."""
    good, baseline = status.good, history.baseline
    has_fewer_rows = good is not None and staging.rows.written < good.rows.written

    def judged(finding: Finding, *, blocks: bool) -> Finding:
        finding = finding.model_copy(update={"partition": staging.partition})
        accepted = approvals.covers(finding, baseline.approvals if baseline else (), has_fewer_rows=has_fewer_rows)
        return finding.model_copy(update={"accepted": accepted, "blocks": blocks and not accepted})

    findings = []
    for limit in chain(_limits(spec, status, staging, measured), _shrinking(status, staging, history)):
        findings.append(judged(limit, blocks=True))
        if findings[-1].blocks:
            return findings
    if spec.anomalies == "ignore" or not staging.rows.read:
        return findings
    is_same = good is not None and good.fingerprint == staging.fingerprint
    if good and is_same and good.unended != status.ended:
        anomalies = [finding for finding in good.findings if finding.is_anomaly]
    else:
        anomalies = [
            *_repeats(measured),
            *_odd_rows(status, staging, history),
            *_odd_columns(spec, status, staging, history),
        ]
    # Rows that were let through once stay, whatever an edit of the spec or a revocation makes of them.
    can_block = spec.anomalies == "block" and not is_same
    for anomaly in anomalies:
        is_new = can_block and (history.has_new_rows() or _is_from_changed_lookup(spec, status, staging, anomaly))
        findings.append(judged(anomaly, blocks=is_new))
    return findings


def _limits(spec: Spec, status: PartitionStatus, staging: Staging, measured: Measurements) -> Iterator[Finding]:
    """The spec's and the suite's own limits, which need no history."""
    read, limit = staging.rows.read, spec.max_quarantined
    if measured.conflict:
        yield measured.conflict
    for name, join in staging.lookups.items():
        if share := over_limit(join.unmatched, read, most := spec.lookups[name].max_unmatched):
            text = f"{share} found no match in the lookup {name}, such as {measured.unmatched[name]}."
            remedy = "Deliver its missing rows, or raise `max_unmatched`."
            yield Finding.of("unmatched", text, remedy, seen=join.unmatched / read, limit=most or 0)
    blocking = {check.reason for check in staging.checks if check.blocks}
    rejected = sum(count for reason, count in staging.reasons.items() if reason not in blocking)
    if share := over_limit(rejected, read, limit):
        text = f"{share} were quarantined, such as {measured.example}."
        yield Finding.of("quarantined", text, RAISE_THE_LIMIT, seen=rejected / read, limit=limit)
    for drop in status.drops:
        if share := over_limit(drop.unparsed, drop.rows, limit):
            text = f"in {drop.name}, {share} do not parse, such as {drop.example}."
            yield Finding.of("quarantined", text, RAISE_THE_LIMIT, seen=drop.unparsed / drop.rows, limit=limit)
    if failures := [check.failure for check in staging.checks if check.failure]:
        yield Finding.of("suite", f"{'. '.join(failures)}.", "Correct the source or the suite.", seen=len(failures))


def _shrinking(status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    """Guards against a delivery that was cut short. Rows that a revocation or an edit removes are meant to go."""
    baseline, rows = history.baseline, staging.rows
    if baseline is None or status.stray or history.transactional:
        return
    same_settings = baseline.settings == staging.settings
    is_intact = same_settings and not baseline.revoked
    counts = [(baseline.read, rows.read)] if history.redelivered and not is_intact else []
    if is_intact or (same_settings and history.redelivered):
        erased = sum(drop.erased_in(status.name) for drop in status.drops) - baseline.erased
        counts.append((baseline.written - (0 if is_intact else max(erased, 0)), rows.written))
    for before, after in [(before, after) for before, after in counts if 2 * after < before][:1]:
        remedy = Message("Deliver it whole, or ", Control("ingest_allowing_shrink"), ".")
        yield Finding.of(
            "shrink", f"it would shrink from {before:,} to {after:,} rows.", remedy, seen=after, usual=before
        )


def _repeats(measured: Measurements) -> Iterator[Finding]:
    """Rows that repeat within their own drop, as those of a few coarse columns do, prove nothing."""
    for repeat in measured.repeats:
        is_telling = all(own >= _DISTINCT_SHARE * rows for own, rows in zip(repeat.distinct, repeat.rows, strict=True))
        if is_telling and repeat.shared >= max(_FEWEST_REPEATED_ROWS, min(repeat.rows) / 2):
            text = (
                f"{counted(repeat.shared, 'row')} of {repeat.drops[1]} are in {repeat.drops[0]} too, and count twice. "
                "If one replaces the other, `forget` that one, or set `key`."
            )
            yield Finding.of("repeats", text, seen=repeat.shared, rows=min(repeat.rows))
            return


def _odd_rows(status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    rows, good = staging.rows.written, status.publishable
    if history.peers and status.window and status.ended and (found := history.peers.odd_rows(status.window, rows)):
        yield found
    elif good and not any(finding.kind in ("rows", "repeats") for finding in good.findings):
        before = good.rows.written
        if before - rows >= _FEWEST_LOST_ROWS and 4 * (before - rows) > before:
            yield Finding.of(
                "rows", f"it has {counted(rows, 'row')}, against {before:,} before.", seen=rows, usual=before
            )


def _odd_columns(spec: Spec, status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    peers = history.peers.of(status.window) if history.peers and status.window else []
    good = status.publishable if status.publishable and status.publishable.rows.written else None
    if not staging.rows.written or (len(peers) < FEWEST_PEERS and good is None):
        return
    others = [(peer, history.sketches(peer)) for peer in peers]
    before = history.sketches(good) if good and good.fingerprint != staging.fingerprint else {}
    were_odd = {finding.column for finding in good.findings} if good else set()
    few_keys = {name for name, join in staging.lookups.items() if join.few_keys}
    for name, own in history.sketches(staging).items():
        column = spec.columns[name]
        shared = bool(few_keys) and column.role != "label" and not few_keys.isdisjoint(lookups_behind(spec, name))
        comparison = Comparison(name, column, own, _usual(name, others), unended=not status.ended, shared=shared)
        found = comparison.anomaly()
        if found is None and good and name in before and name not in were_odd:
            unended = good.unended or not status.ended
            found = replace(comparison, peers=[before[name]], earlier=True, unended=unended).anomaly()
        if found:
            yield found


def _usual(column: str, peers: list[tuple[Staging, Mapping[str, ColumnSketch]]]) -> list[ColumnSketch]:
    """Leaves out the peers in which the column was odd, unless that was accepted or has become the rule."""
    having = [(peer, sketches[column]) for peer, sketches in peers if column in sketches]
    normal = [sketch for peer, sketch in having if all(one.column != column or one.accepted for one in peer.findings)]
    return normal if len(having) - len(normal) < FEWEST_PEERS else [sketch for _, sketch in having]


def _is_from_changed_lookup(spec: Spec, status: PartitionStatus, staging: Staging, anomaly: Finding) -> bool:
    """Whether a lookup's new rows may have caused an anomaly that the last good rows lacked."""
    good = status.publishable
    if good is None or any((old.column, old.kind) == (anomaly.column, anomaly.kind) for old in good.findings):
        return False
    changed = {name for name, join in staging.lookups.items() if join.state != good.lookups[name].state}
    return bool(changed.intersection(lookups_behind(spec, anomaly.column) if anomaly.column else changed))
