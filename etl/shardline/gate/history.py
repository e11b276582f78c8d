"""What the gate is told of a partition's past, and of the partitions around it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shardline.dataset.drop_rows import DropRows
from shardline.lookups.state import LookupState
from shardline.profiles.peers import Peers
from shardline.profiles.sketches import ColumnSketch
from shardline.store.records import Baseline, Drop, Finding, Staging


@dataclass(frozen=True)
class PartitionHistory:
    """What a partition's new rows are judged by. Few need the functions, so those read only when called."""

    lookups: Mapping[str, LookupState]
    baseline: Baseline | None
    redelivered: bool
    """Whether a drop that the baseline counts has been replaced, or has left a mirror."""
    transactional: bool
    """Whether the source cannot be cut short, so that a partition which shrinks was meant to."""
    peers: Peers | None
    classes: Mapping[str, list[str]]
    """For each label with named classes, those that are listed or have an id."""
    gone: list[Drop]
    """The files that have gone and whose rows count here, if only through a copy. The last one read comes first."""
    sketches: Callable[[Staging], Mapping[str, ColumnSketch]]
    has_new_rows: Callable[[], bool]
    """Whether a drop brings rows that the gate has never let through, in whichever partition they lay."""
    quarantined: Callable[[str], Mapping[str, int]]
    """How often each value of a column is among the rows that were quarantined for another column."""
    outdated_copies: Callable[[], list[tuple[Drop, Drop]]]
    """Each of its drops that has an earlier content of another one, with that other."""
    passed_files: Callable[[], list[Drop]]
    """The files whose rows have passed, in any partition, in the natural order of their names."""
    file_sketches: Callable[[Drop], Mapping[str, ColumnSketch]]
    rows: DropRows
    rollback: Finding | None
    """The rollback that held the partition when it was last judged: here, or in a trial's original."""
    attempted: Callable[[], list[Drop]]
    """The drops of its last attempt."""
