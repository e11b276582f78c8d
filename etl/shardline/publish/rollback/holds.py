"""Points the partitions that a rollback undoes at their earlier rows, and blocks their present ones."""

from collections.abc import Mapping

from shardline.catalog import PartitionState
from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Rows
from shardline.gate.rollbacks import rolled_back
from shardline.publish.rollback.plan import RollbackPlan
from shardline.store.records import Drop, Run, Staging, new_id, timestamp


def rolled_back_states(dataset: Dataset, plan: RollbackPlan, run: Run, by: str) -> dict[str, PartitionState]:
    """The states that change. An attempt that names the `run` is new."""
    states = {name: state for name, state in dataset.catalog.partitions().items() if name in plan.chosen}
    stagings = [*plan.stagings.values(), *(one for s in states.values() for one in (s.attempt, s.good) if one)]
    drops = dataset.catalog.history.drops(drop for staging in stagings for drop in staging.drops.values())
    restored = {copy for staging in plan.stagings.values() for copy in _copies(staging, drops)}
    changed = {}
    for name, state in states.items():
        attempt, good, old = state.attempt, state.good, plan.stagings.get(name)
        if attempt.rollback:
            if old and old.fingerprint == attempt.fingerprint:
                changed[name] = PartitionState(old, old)
                continue
        elif good is None:
            changed |= {name: PartitionState(attempt, old)} if old else {}
            continue
        elif not _has_other_rows(plan, good, old, drops, restored):
            continue
        before, present = _copies(old, drops) if old else [], [drops[one] for one in attempt.drops.values()]
        undone = [drop for drop in present if drop.sha256 not in before] or present
        for_lookups = before == _copies(attempt, drops) and bool(attempt.lookups)
        finding = rolled_back(name, plan.target.version, by, undone, for_lookups=for_lookups)
        changes = {
            "id": new_id(),
            "run": run.id,
            "created_at": timestamp(),
            "findings": [finding],
            # Under other settings it is due, so that the next run builds the restored rows anew.
            "inputs": attempt.inputs if old is None or old.settings == attempt.settings else "",
            "rows": Rows(read=attempt.rows.read),
            "lookups": {key: join.model_copy(update={"answers": False}) for key, join in attempt.lookups.items()},
        }
        changed[name] = PartitionState(attempt.model_copy(update=changes | _WITHOUT_FILES), old)
    return changed


_WITHOUT_FILES: dict[str, object] = {"parts": [], "checks": [], "reasons": {}}


def _has_other_rows(
    plan: RollbackPlan, good: Staging, old: Staging | None, drops: Mapping[str, Drop], restored: set[str]
) -> bool:
    """Whether the sources have changed it. A split's date, or an edit of the spec, blocks no partition."""
    if old is None:
        return good.rows.read > 0 and not (plan.edited and restored.issuperset(_copies(good, drops)))
    if good.fingerprint == old.fingerprint:
        return False
    joins = [{name: join.state for name, join in one.lookups.items()} for one in (good, old)]
    has_other_inputs = _copies(good, drops) != _copies(old, drops) or (joins[0] != joins[1] and not plan.edited)
    return good.settings == old.settings or has_other_inputs


def _copies(staging: Staging, drops: Mapping[str, Drop]) -> list[str]:
    return sorted(drops[one].sha256 for one in staging.drops.values())
