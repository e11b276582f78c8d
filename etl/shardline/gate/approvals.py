"""What a user lets through that the gate would stop."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardline.store.records import Finding

LOSSES = ("shrink", "overwritten")
_SETTLED_BY_ACCEPTING = (*LOSSES, "replaced", "rollback", "refused", "precision")
_FARTHER = 3
"""An approval covers a figure up to this many times as far out as the one that was approved."""


@dataclass(frozen=True)
class Approvals:
    """What one run was told to approve. A finding that it covers is stored as accepted, which lifts no other guard."""

    allow_shrink: bool = False
    accept: frozenset[str] = frozenset()
    """The partitions that are accepted as they are. `all` stands for each one that is blocked."""
    dated: frozenset[str] | None = None
    """The partitions of the run's dates, to which `allow_shrink` keeps."""

    def lets_shrink(self, partition: str | None) -> bool:
        return self.allow_shrink and (self.dated is None or partition in self.dated)

    def covers(self, finding: Finding, earlier: Iterable[Finding] = (), *, has_fewer_rows: bool = False) -> bool:
        """`earlier` has the accepted findings that may stand for this one."""
        if not finding.is_anomaly and finding.kind not in _SETTLED_BY_ACCEPTING:
            return False
        is_loss = finding.kind in LOSSES or (finding.kind == "rows" and has_fewer_rows)
        if finding.partition in self.accept or (is_loss and self.lets_shrink(finding.partition)):
            return True
        return finding.kind not in ("shrink", "rollback", "refused") and any(is_like(finding, old) for old in earlier)


def is_like(finding: Finding, old: Finding) -> bool:
    """Whether it is the same fault as an earlier one: no move in another direction, and no far larger one."""
    if (finding.kind, finding.column) != (old.kind, old.column) or (finding.severe and not old.severe):
        return False
    if old.is_anomaly and not (old.numbers or old.subject):  # version 0.1 kept no figures
        return True
    if finding.subject != old.subject or not {"seen", "usual"} <= finding.numbers.keys() & old.numbers.keys():
        return finding.subject == old.subject
    seen, approved = finding.numbers["seen"], old.numbers["seen"]
    if approved > old.numbers["usual"]:
        return finding.numbers["usual"] < seen <= approved * _FARTHER
    return approved / _FARTHER <= seen < finding.numbers["usual"]
