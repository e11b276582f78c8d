"""What `erase` did, or would do. It has counts, and no value."""

from dataclasses import dataclass

from shardline.formats.manifest import ReleaseRows
from shardline.publish.plan.explain import ShardCounts
from shardline.results import RunResult


@dataclass(frozen=True, kw_only=True)
class DatasetErasure(RunResult):
    """What became of one dataset. `version` and `rows` describe its newest release."""

    erased: int
    """How many of the source's rows this call found."""
    lookups: dict[str, int]
    """Likewise, for each lookup that had any."""
    drops: int
    """How many stored copies had to be written again."""
    partitions: list[str]
    retired: dict[str, int]
    """For each vocabulary, how many tokens lose their ids."""
    elsewhere: dict[str, int]
    """For each other column that has one of the values, in how many of the rows that stay."""
    version: int | None
    published: bool
    shards: ShardCounts
    rows: ReleaseRows
    holding: list[int]
    """The releases that still hold the rows or the values."""
    removed: list[int]
    discarded: bool = False
    """Whether it is a trial that could not be published again, and so was removed whole."""


@dataclass(frozen=True, kw_only=True)
class EraseResult(DatasetErasure):
    dry_run: bool
    purge: bool
    columns: list[str]
    values: int
    found: int
    """How many of the values a stored row had."""
    erased_at: str
    recorded: int
    """How many rows are on record for these values, with those of earlier calls."""
    trials: list[DatasetErasure]

    @property
    def problems(self) -> list[str]:
        return super().problems + [
            f"In the trial {one.dataset}: {text}" for one in self.trials for text in one.problems
        ]

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"trials": [trial.as_json() for trial in self.trials]}
