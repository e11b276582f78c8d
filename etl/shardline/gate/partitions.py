"""The guards on a partition's rows. `admit` has them all, in their order, and writes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from operator import attrgetter

from shardline.columns.expression_syntax import columns_behind, lookups_behind
from shardline.dataset.status import PartitionStatus, is_blocking
from shardline.formats.values import END_OF_TIME, EPOCH, SECOND
from shardline.gate.approvals import Approvals, is_like
from shardline.gate.drops import RAISE_THE_LIMIT, over_limit
from shardline.gate.files import overwritten, repeats, replaced, ruined_files
from shardline.gate.history import PartitionHistory
from shardline.gate.precision import collapsed_columns
from shardline.gate.rollbacks import still_rolled_back
from shardline.lookups.state import LookupState, reached_drops, refused_within
from shardline.profiles.anomalies import FEWEST_PEERS, Comparison
from shardline.profiles.severe import SevereComparison, biased_quarantine, respelled_class
from shardline.profiles.sketches import ColumnSketch
from shardline.sources.base import Source
from shardline.spec import Spec
from shardline.store.records import Finding, Measurements, Staging
from shardline.wording import Control, Message, counted

_FEWEST_LOST_ROWS = 10


def unusable_inputs(
    source: Source, status: PartitionStatus, lookups: Mapping[str, LookupState], refused: Mapping[str, str]
) -> Finding | None:
    """Why a partition cannot even be built. `refused` tells why this run could not read each drop."""
    unreadable = [drop for drop in status.drops if drop.settings != source.settings(drop.name)]
    for name, state in lookups.items() if status.delivered and not unreadable else ():
        if state.table.own:
            continue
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
    good = status.good
    has_fewer_rows = good is not None and staging.passed < good.passed
    beside = history.peers.beside(status.window) if history.peers and status.window else []
    earlier = [
        *(history.baseline.approvals if history.baseline else ()),
        *(one for peer in beside for one in peer.findings if one.accepted and one.severe and one.column),
    ]

    def judged(finding: Finding, *, blocks: bool) -> Finding:
        finding = finding.model_copy(update={"partition": staging.partition})
        accepted = approvals.covers(finding, earlier, has_fewer_rows=has_fewer_rows)
        return finding.model_copy(update={"accepted": accepted, "blocks": blocks and not accepted})

    findings = []
    for limit in chain(
        still_rolled_back(status, staging, history),
        _lacking_lookups(status, staging, history),
        _limits(spec, status, staging, measured),
        collapsed_columns(spec, staging),
        overwritten(status),
        replaced(spec, status, history),
        _shrinking(status, staging, history),
    ):
        findings.append(judged(limit, blocks=True))
        if findings[-1].blocks:
            return findings
    if not staging.rows.read:
        return findings
    is_same = good is not None and good.fingerprint == staging.fingerprint
    if good and is_same and good.unended != status.ended and spec.anomalies != "ignore":
        anomalies = [finding for finding in good.findings if finding.is_anomaly]
    else:
        anomalies = repeats(spec, status, measured, history)
        if spec.anomalies != "ignore":
            anomalies += [*_odd_rows(status, staging, history), *_odd_columns(spec, status, staging, history)]
            anomalies += _odd_classes(spec, status, staging, history)
            named = {anomaly.column for anomaly in anomalies if anomaly.severe}
            anomalies += [one for one in ruined_files(spec, status, history) if one.column not in named]
    # Rows that were let through once stay, whatever an edit of the spec or a revocation makes of them.
    for anomaly in anomalies:
        can_block = is_blocking(spec, anomaly) and not is_same and not _is_from_own_rows(spec, anomaly, history)
        is_new = can_block and (history.has_new_rows() or _is_from_changed_lookup(spec, status, staging, anomaly))
        findings.append(judged(anomaly, blocks=is_new))
    return findings


def _lacking_lookups(status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    """Rows that were published before a file was refused stay, so that the refusal takes nothing out of a release."""
    for name, join in staging.lookups.items():
        for drop in reached_drops(history.lookups[name].unreadable, join.reach)[:1]:
            text = f"the lookup {name} needs {drop.label}, which cannot be read under the current spec."
            yield Finding.of("unreadable", text, "Correct either, or `forget` the file.")
    refused = refused_within(history.lookups, staging)
    if refused and (status.good is None or history.has_new_rows()):
        lookup, file = refused[0]
        remedy = Message("Correct or remove that file. To go without its rows, ", Control("accept", status.name), ".")
        yield Finding.of("refused", f"the lookup {lookup} may have rows for it in {file}, which was refused.", remedy)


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
    if baseline is None or status.stray or history.transactional or _has_same_inputs(status.good, staging):
        return
    same_settings = baseline.settings == staging.settings
    is_intact = same_settings and not baseline.revoked
    counts = [(baseline.read, rows.read)] if history.redelivered and not is_intact else []
    if is_intact or (same_settings and history.redelivered):
        erased = sum(drop.erased_in(status.name) for drop in status.drops) - baseline.erased
        counts.append((baseline.written - (0 if is_intact else max(erased, 0)), staging.passed))
    for before, after in [(before, after) for before, after in counts if 2 * after < before][:1]:
        remedy = Message(
            *("Deliver it whole, or ", Control("accept", status.name), ". "),
            *(Control("allow_shrink"), " accepts every such loss."),
        )
        yield Finding.of(
            "shrink", f"it would shrink from {before:,} to {after:,} rows.", remedy, seen=after, usual=before
        )


def _has_same_inputs(good: Staging | None, staging: Staging) -> bool:
    """Then only a correction of Shardline's own has changed its rows."""
    return good is not None and good.drops == staging.drops and not _changed_lookups(good, staging)


def _changed_lookups(good: Staging, staging: Staging) -> set[str]:
    states = {name: join.state for name, join in good.lookups.items()}
    return {name for name, join in staging.lookups.items() if join.state != states.get(name)}


def _odd_rows(status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    rows, good = staging.passed, status.publishable
    if history.peers and status.window and status.ended and (found := history.peers.odd_rows(status.window, rows)):
        yield found
    elif good and not any(finding.kind in ("rows", "repeats") for finding in good.findings):
        before = good.passed
        if before - rows >= _FEWEST_LOST_ROWS and 4 * (before - rows) > before:
            yield Finding.of(
                "rows", f"it has {counted(rows, 'row')}, against {before:,} before.", seen=rows, usual=before
            )


def _odd_columns(spec: Spec, status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    """Each column's gravest anomaly: against the peers, or else against the partition's own earlier rows."""
    peers, beside = [], []
    if history.peers and status.window:
        peers, beside = history.peers.of(status.window), history.peers.beside(status.window)
    good = status.publishable if status.publishable and status.publishable.passed else None
    if not staging.passed or (len(peers) < FEWEST_PEERS and good is None):
        return
    others = [(peer, history.sketches(peer)) for peer in sorted(peers, key=attrgetter("partition"))]
    neighbours = [(peer, history.sketches(peer)) for peer in beside]
    before = history.sketches(good) if good and good.fingerprint != staging.fingerprint else {}
    were_odd = {finding.column for finding in good.findings if not finding.accepted} if good else set()
    few_keys = {name for name, join in staging.lookups.items() if join.few_keys}
    for name, own in history.sketches(staging).items():
        if staging.partition < (first := _first_whole_partition(spec, name, history)):
            continue
        whole = [(peer, sketches) for peer, sketches in others if peer.partition >= first]
        column, usual = spec.columns[name], _usual(name, whole)
        shared = bool(few_keys) and column.role != "label" and not few_keys.isdisjoint(lookups_behind(spec, name))
        comparisons = [Comparison(name, column, own, usual, unended=not status.ended, shared=shared)]
        if good and name in before and name not in were_odd:
            unended = good.unended or not status.ended
            comparisons.append(replace(comparisons[0], peers=[before[name]], earlier=True, unended=unended))
        gravest = comparisons[0 if len(usual) >= FEWEST_PEERS else -1]
        alike = [one[name] for peer, one in neighbours if name in one and not _is_odd(peer, name)]
        comparisons.insert(0, SevereComparison(**vars(gravest), neighbours=alike))
        if found := next(filter(None, (comparison.anomaly() for comparison in comparisons)), None):
            yield found


def _odd_classes(spec: Spec, status: PartitionStatus, staging: Staging, history: PartitionHistory) -> Iterator[Finding]:
    labels = [name for name, column in spec.columns.items() if column.role == "label" and not column.is_list]
    for name in labels if staging.passed and (staging.rows.quarantined or history.classes) else ():
        if (own := history.sketches(staging).get(name)) is None or not (own.tokens and own.tokens.complete):
            continue
        rows, found = staging.rows, None
        if rows.quarantined:
            share = rows.quarantined / (rows.quarantined + staging.passed)
            found = biased_quarantine(name, own.tokens.counts, history.quarantined(name), share)
        if found is None and name in history.classes and history.peers and status.window:
            sketches = (history.sketches(peer).get(name) for peer in history.peers.of(status.window))
            usual = (token for one in sketches if one and one.tokens for token in one.tokens.counts)
            found = respelled_class(name, own.tokens.counts, {*history.classes[name], *usual})
        if found:
            yield found


def _first_whole_partition(spec: Spec, column: str, history: PartitionHistory) -> str:
    """Before it, the window of one of the column's aggregates begins before the lookup's rows do, so it still grows."""
    starts = [
        history.lookups[one.lookup].first_time + as_of.delay_micros + spec.lookups[one.lookup].window_of(one)
        for one in map(spec.columns.__getitem__, columns_behind(spec, [column]) if spec.lookups else ())
        if one.aggregate and one.lookup and (as_of := spec.lookups[one.lookup].as_of)
    ]
    if not (spec.partition and starts and 0 < max(starts) < END_OF_TIME * SECOND // 2):
        return ""
    return spec.partition.window_at(spec.partition.window_at(EPOCH + timedelta(microseconds=max(starts) - 1)).end).name


def _is_from_own_rows(spec: Spec, anomaly: Finding, history: PartitionHistory) -> bool:
    """Such a feature blocks nothing. The rows that it comes from are judged themselves, and leave it if they fail."""
    if anomaly.column not in spec.columns or spec.columns[anomaly.column].role == "label":
        return False
    return any(history.lookups[name].table.own for name in lookups_behind(spec, anomaly.column))


def _is_odd(peer: Staging, column: str) -> bool:
    return any(one.column == column and not one.accepted for one in peer.findings)


def _usual(column: str, peers: list[tuple[Staging, Mapping[str, ColumnSketch]]]) -> list[ColumnSketch]:
    """Leaves out the peers in which the column was odd, unless that was accepted or has become the rule."""
    having = [(peer, sketches[column]) for peer, sketches in peers if column in sketches]
    normal = [sketch for peer, sketch in having if not _is_odd(peer, column)]
    return normal if len(having) - len(normal) < FEWEST_PEERS else [sketch for _, sketch in having]


def _is_from_changed_lookup(spec: Spec, status: PartitionStatus, staging: Staging, anomaly: Finding) -> bool:
    """Whether a lookup's new rows may have caused an anomaly that the last good rows lacked."""
    good = status.good if spec.split and spec.split.is_relative else status.publishable
    if good is None or any(is_like(anomaly, old) for old in good.findings):
        return False
    changed = _changed_lookups(good, staging)
    return bool(changed.intersection(lookups_behind(spec, anomaly.column) if anomaly.column else changed))
