"""What a user lets through that the gate would stop."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardline.store.records import Finding


@dataclass(frozen=True)
class Approvals:
    """What one run was told to approve. A finding that it covers is stored as accepted, which lifts no other guard."""

    allow_shrink: bool = False
    accept: frozenset[str] = frozenset()
    """The partitions whose anomalies are accepted."""

    def covers(self, finding: Finding, earlier: Iterable[Finding] = (), *, has_fewer_rows: bool = False) -> bool:
        """`earlier` has the accepted findings of the partition's last good rows."""
        if not finding.is_anomaly:
            return finding.kind == "shrink" and self.allow_shrink
        if finding.partition in self.accept or (finding.kind == "rows" and self.allow_shrink and has_fewer_rows):
            return True
        return any((old.kind, old.column) == (finding.kind, finding.column) for old in earlier)
