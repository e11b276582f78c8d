"""Lists and exports quarantined rows, and samples those of each rule that a partition failed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.audit.spreadsheet import write_csv
from shardline.columns.schema import FILE, REASON, ROW, VALUE
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import counting_drops, newest_by_name
from shardline.dataset.lookups import released_drops
from shardline.errors import UsageError
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.results import Result, optional
from shardline.spec.base import SpecKeys
from shardline.store.records import INGESTING, Staging

UNASSIGNED = "unassigned"
_PARTITION = "__partition"
_TELLING_COLUMNS = 4
_CELL_WIDTH = 40
_TRACES = {_PARTITION: "partition", FILE: "file", ROW: "row", REASON: "reason", VALUE: "value"}


@dataclass(frozen=True)
class QuarantinedRow:
    partition: str
    file: str
    row: int
    reason: str
    value: str | None
    """The text that caused it."""
    values: dict[str, str | None]
    key: dict[str, str | None] | None = optional()
    """The columns that tell it in its source: the spec's `key`, or the first few of a warehouse that has none."""

    @property
    def place(self) -> str:
        if not self.key:
            return f"{self.file}:{self.row}"
        return ", ".join(f"{name}={self.cell(name)}" for name in self.key)

    def cell(self, column: str) -> str:
        """A value, short enough for a table."""
        text = "null" if (value := self.values[column]) is None else value.replace(".000000Z", "Z")
        return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 1]}…"


@dataclass(frozen=True)
class QuarantineResult(Result):
    dataset: str
    version: int | None
    total: int
    reasons: dict[str, int]
    rows: list[QuarantinedRow]
    output: str | None


def list_quarantine(
    dataset: Dataset,
    manifest: Manifest | None,
    *,
    partition: str | None,
    reason: str | None,
    limit: int,
    output: Path | None,
) -> QuarantineResult:
    """Lists a release's rejected rows or, without one, those of the newest ingest, blocked partitions included."""
    owners = [owner for owner in owners_of(dataset, manifest) if partition in (None, owner[0])]
    history = dataset.catalog.history
    key = _key_columns(history.spec_of(manifest or history.last_run(INGESTING)))
    reasons: Counter[str] = Counter()
    rows: list[QuarantinedRow] = []
    for table in quarantined(dataset, owners, reason):
        reasons.update({entry["values"]: entry["counts"] for entry in table[REASON].value_counts().to_pylist()})
        rows += rows_of(table[: limit - len(rows)], key)
    if output:
        _export_quarantine(dataset, owners, output, reason)
    version = manifest.version if manifest else None
    return QuarantineResult(
        dataset.name, version, reasons.total(), dict(reasons.most_common()), rows, str(output) if output else None
    )


def _export_quarantine(
    dataset: Dataset, owners: list[tuple[str, str]], output: Path, reason: str | None = None
) -> None:
    columns: dict[str, str] = {}
    for table in quarantined(dataset, owners, reason):
        columns |= {name: name for name in table.column_names if name not in _TRACES}
    headings = {name: f"{label}_" if label in columns else label for name, label in _TRACES.items()}
    write_csv(output, headings | columns, quarantined(dataset, owners, reason))


def _key_columns(spec: SpecKeys) -> list[str]:
    if spec.get("key") or spec.get("source", {}).get("kind") != "sql":
        return list(spec.get("key") or [])
    return [name for name, keys in spec["columns"].items() if not keys.keys() & {"expr", "lookup"}][:_TELLING_COLUMNS]


def rows_of(table: pa.Table, key: list[str]) -> list[QuarantinedRow]:
    """Of a table from `quarantined`. Rows that did not parse have no values, and a lookup's have other columns."""
    rows = []
    for row in table.to_pylist():
        traces = {label: row.pop(name) for name, label in _TRACES.items()}
        known = set(key) <= row.keys() and any(row[name] is not None for name in key)
        rows.append(QuarantinedRow(**traces, values=row, key={name: row[name] for name in key} if known else None))
    return rows


def owners_of(dataset: Dataset, manifest: Manifest | None) -> list[tuple[str, str]]:
    """Each partition, or lookup, that has quarantined rows, with the id of their file."""
    catalog = dataset.catalog
    if manifest:
        stagings = dataset.stagings(manifest)
        drops = list(catalog.history.drops(manifest.unassigned_in).values())
        drops += [drop for found in released_drops(dataset, manifest).values() for drop in found]
    else:
        stagings = [state.attempt for state in catalog.partitions().values()]
        ledger, lookups = catalog.ledger(), sorted({name for staging in stagings for name in staging.lookups})
        drops = [drop for table in (None, *lookups) for drop in counting_drops(newest_by_name(ledger, table).values())]
    owners = [(staging.partition, staging.id) for staging in stagings if staging.rows.quarantined]
    return sorted(owners) + [
        (f"lookup:{drop.lookup}" if drop.lookup else UNASSIGNED, drop.fragment_file)
        for drop in drops
        if drop.unassigned
    ]


def quarantined(dataset: Dataset, owners: list[tuple[str, str]], reason: str | None = None) -> Iterator[pa.Table]:
    for partition, owner in owners:
        with dataset.store.open(paths.quarantine(owner)) as file:
            for batch in pq.ParquetFile(file).iter_batches():
                table = pa.table(batch).append_column(_PARTITION, pa.repeat(partition, len(batch)))
                yield table.filter(pc.match_substring(table[REASON], reason, ignore_case=True)) if reason else table


# The rules that a partition failed, each with a sample of its failing rows.

_SAMPLE_ROWS = 10
_MOST_REASONS = 20


@dataclass(frozen=True)
class Rejection:
    rule: str
    """In words, with its bounds."""
    expectation: str | None
    """Great Expectations' name for it, if it is one of the suite's."""
    found: str
    blocks: bool
    count: int
    """The rows in quarantine for it. One that fails several rules is there once."""
    sample: list[QuarantinedRow]
    elsewhere: int = 0
    """How many of its rows are in quarantine for another rule."""


@dataclass(frozen=True)
class BlockedPartition:
    reason: str
    read: int
    rejections: list[Rejection]


def rejections_of(dataset: Dataset, staging: Staging) -> list[Rejection]:
    """The expectations that block come first, then the other reasons for quarantine, and last those that only warn."""
    failed = [check for check in staging.checks if not check.success]
    checks = {check.reason: check for check in staging.checks if check.unexpected and check.success}
    blocking = [check for check in failed if check.blocks]
    others = sorted(staging.reasons.keys() - {check.reason for check in blocking}, key=lambda r: -staging.reasons[r])
    others = others[:_MOST_REASONS]
    samples = _samples(dataset, staging, [*(check.reason for check in blocking[:_MOST_REASONS]), *others])
    of_suite = [
        Rejection(
            rule=check.rule or check.expectation,
            expectation=check.expectation,
            found=check.detail,
            blocks=check.blocks or check.raised,
            count=staging.reasons.get(check.reason, 0) if check.blocks else 0,
            sample=samples.get(check.reason, []) if check.blocks else [],
            elsewhere=check.unexpected - staging.reasons.get(check.reason, 0) if check.blocks and check.rule else 0,
        )
        for check in failed
    ]
    quarantines = [
        Rejection(
            rule=checks[reason].rule or reason if reason in checks else reason,
            expectation=reason if reason in checks else None,
            found=f"{staging.reasons[reason]:,} of {staging.rows.read:,} rows",
            blocks=False,
            count=staging.reasons[reason],
            sample=samples[reason],
        )
        for reason in others
    ]
    return sorted([*of_suite, *quarantines], key=lambda rejection: (not rejection.blocks, not rejection.count))


def blocked_partitions(dataset: Dataset, detailed: list[str]) -> dict[str, BlockedPartition]:
    """All that are blocked now. Only the `detailed` ones have their rejections."""
    attempts = (state.attempt for state in dataset.catalog.partitions().values())
    return {
        staging.partition: BlockedPartition(
            staging.reason, staging.rows.read, rejections_of(dataset, staging) if staging.partition in detailed else []
        )
        for staging in attempts
        if staging.reason
    }


def export_rejected(dataset: Dataset, staging_id: str, output: Path) -> str:
    """Writes a staging's quarantined rows as CSV, and returns its partition."""
    staging = dataset.catalog.history.stagings([staging_id]).get(staging_id)
    if staging is None or not staging.reasons:
        raise UsageError("These rows are no longer kept. Open the partition again, for those of its newest reading.")
    _export_quarantine(dataset, [(staging.partition, staging.id)], output)
    return staging.partition


def _samples(dataset: Dataset, staging: Staging, reasons: list[str]) -> dict[str, list[QuarantinedRow]]:
    """Reads no further than the samples need."""
    history = dataset.catalog.history
    run = history.runs([staging.run]).get(staging.run)
    key = _key_columns(history.spec_of(run))
    samples: dict[str, list[QuarantinedRow]] = {reason: [] for reason in reasons if reason in staging.reasons}
    for table in quarantined(dataset, [(staging.partition, staging.id)] if samples else []):
        for reason, rows in samples.items():
            rows += rows_of(table.filter(pc.equal(table[REASON], reason))[: _SAMPLE_ROWS - len(rows)], key)
        if all(len(rows) == min(staging.reasons[reason], _SAMPLE_ROWS) for reason, rows in samples.items()):
            break
    return samples
