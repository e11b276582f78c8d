"""Lists and exports quarantined rows."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.manifest import Manifest
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.look import open_named, release_of
from shardline.report.spreadsheet import write_csv
from shardline.staging.schema import FILE, REASON, ROW, VALUE
from shardline.store import paths

UNASSIGNED = "unassigned"
_PARTITION = "__partition"
_TRACES = {_PARTITION: "partition", FILE: "file", ROW: "row", REASON: "reason", VALUE: "value"}


def quarantine(
    reference: str,
    location: Location,
    *,
    partition: str | None = None,
    reason: str | None = None,
    limit: int = 20,
    output: Path | None = None,
) -> dict[str, Any]:
    """Of a release or, without a version, of the newest ingest, blocked partitions included."""
    with open_named(reference, location) as dataset:
        manifest = release_of(dataset, reference) if "@" in reference else None
        owners = [owner for owner in owners_of(dataset, manifest) if partition in (None, owner[0])]
        reasons, rows, columns = Counter[str](), list[dict[str, Any]](), dict[str, None]()
        for table in quarantined(dataset, owners, reason):
            reasons.update({entry["values"]: entry["counts"] for entry in table[REASON].value_counts().to_pylist()})
            columns |= dict.fromkeys(name for name in table.column_names if name not in _TRACES)
            for row in table[: limit - len(rows)].to_pylist():
                rows.append({label: row.pop(name) for name, label in _TRACES.items()} | {"values": row})
        if output:
            labels = {name: label + "_" * (label in columns) for name, label in _TRACES.items()}
            write_csv(output, labels | {name: name for name in columns}, quarantined(dataset, owners, reason))
        return {
            "dataset": dataset.name,
            "version": manifest.version if manifest else None,
            "total": reasons.total(),
            "reasons": dict(reasons.most_common()),
            "rows": rows,
            "output": output and str(output),
        }


def owners_of(dataset: Dataset, manifest: Manifest | None) -> list[tuple[str, str]]:
    """Each partition that has quarantined rows, with the id of their file."""
    catalog = dataset.catalog
    if manifest:
        stagings = list(catalog.history.stagings(p.staging for p in manifest.partitions.values()).values())
        drops = list(catalog.history.drops(manifest.unassigned_in).values())
    else:
        stagings = [state.attempt for state in catalog.partitions().values()]
        drops = list({d.sha256: d for d in reversed(catalog.ledger().values()) if d.state == "active"}.values())
    owners = [(staging.partition, staging.id) for staging in stagings if staging.rows.quarantined]
    return sorted(owners) + [(UNASSIGNED, drop.fragment_file) for drop in drops if drop.unassigned]


def quarantined(dataset: Dataset, owners: list[tuple[str, str]], reason: str | None = None) -> Iterator[pa.Table]:
    for partition, owner in owners:
        with dataset.store.open(paths.quarantine(owner)) as file:
            for batch in pq.ParquetFile(file).iter_batches():
                table = pa.table(batch).append_column(_PARTITION, pa.repeat(partition, len(batch)))
                yield table.filter(pc.match_substring(table[REASON], reason, ignore_case=True)) if reason else table
