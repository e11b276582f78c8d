"""All that a plan depends on, as values."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardline.erasures.records import Erasures
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform, Tokens
from shardline.gate.release import ReleaseContents
from shardline.publish.plan.reuse import TransformChange
from shardline.publish.recipe import Refit
from shardline.spec import Spec
from shardline.spec.base import SpecKeys
from shardline.store.records import Finding

if TYPE_CHECKING:
    from shardline.profiles.totals import Totals

RECENT = 10


@dataclass(frozen=True)
class RefitRequest:
    """What the caller asks for, beyond the spec's `refit` policy."""

    refit: bool = False
    reset_vocabulary: bool = False


@dataclass(frozen=True)
class PlanInputs:
    spec: Spec
    request: RefitRequest
    contents: ReleaseContents
    last: Manifest | None
    verdict: Finding | None = None
    """What the gate found of the release as a whole."""
    hashed: list[str] = field(default_factory=list)
    """The columns that `split.hash` stands for."""
    notes: list[str] = field(default_factory=list)
    """What the partitions' status has to tell."""
    fitted: FittedTransform | None = None
    """The last release's transform."""
    tokens: dict[str, Tokens] = field(default_factory=dict)
    """That transform's vocabularies. They are loaded only where it may change."""
    inherited: FittedTransform | None = None
    """For a trial's first release, the transform whose ids it starts from. `tokens` are then that one's."""
    erasures: Erasures = field(default_factory=Erasures)
    preprocess: str | None = None
    """A fingerprint of the user's `preprocess` function."""
    totals: "Totals | None" = None
    """The statistics of the contents, or None where no refit can be due."""
    refit: Refit | None = None
    change: TransformChange | None = None
    """What becomes of the last release's values, where they may change."""
    recent_refits: int = 0
    """How many of the last `RECENT` releases changed the transform. They are counted only where this one does."""
    last_spec: SpecKeys = field(default_factory=dict)
    """The spec of the last release, where it is known and is not this one."""
    edited: bool = False
    """Whether that differs from this one in a key that shapes a release."""

    @property
    def holds_erased(self) -> bool:
        """Whether the last release holds erased rows or values, and so must be followed by another."""
        return self.last is not None and self.last.version in self.erasures.pending.releases
