"""Checks a release, and has what is damaged repaired."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from shardline.dataset.dataset import Dataset
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.maintain.damage import (
    DeepFindings,
    count_damage,
    repair_release,
    shard_damage,
    table_damage,
    transform_damage,
)
from shardline.results import Result
from shardline.runtime import heavy_imports
from shardline.telemetry.progress import Progress
from shardline.wording import listed


@dataclass(frozen=True)
class VerifyResult(Result):
    dataset: str
    version: int
    ok: bool
    shards: int
    records: int
    sampled: int
    """How many staged rows the deep check compared."""
    derived: list[str]
    """The columns that it also computed from source columns, as serving does."""
    notes: list[str]
    repaired: list[str]
    damaged: dict[str, str]
    """For each file that is still damaged, what is wrong and what to do."""

    @property
    def problems(self) -> list[str]:
        return list(self.damaged.values())

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"damaged": list(self.damaged), "problems": self.problems}


def verify_release(
    dataset: Dataset, manifest: Manifest, progress: Progress, *, deep: bool, repair: bool
) -> VerifyResult:
    damage = transform_damage(dataset.store, manifest) | table_damage(dataset.store, manifest) | count_damage(manifest)
    with progress.step("Checking shards", len(manifest.shards)) as advance, ThreadPoolExecutor(4) as pool:
        findings = pool.map(lambda shard: shard_damage(dataset.store, manifest, shard), manifest.shards)
        for shard, finding in zip(manifest.shards, findings, strict=True):
            if finding:
                damage[shard.path] = finding
            advance(1)
    asked = manifest.version
    manifest, left = repair_release(dataset, manifest, damage) if repair and damage else (manifest, damage)
    republished = (
        f"The rebuilt shards have the same records in other bytes, so they are published as release "
        f"{manifest.version}. Release {asked} still lacks them: move any tag that names it."
    )
    found = DeepFindings()
    if deep and not left:
        with heavy_imports():
            from shardline.maintain.deep_check import compare_samples
        found = compare_samples(dataset, manifest, progress)
        left = found.damage
    step = (
        "Restore it from a backup, or delete it and publish anew with --refit." if repair else "Try `verify --repair`."
    )
    damaged = {path: f"{dataset.store.url_of(path)} {finding}. {step}" for path, finding in left.items()}
    if found.skewed:
        path, partition = f"{manifest.transform.path}/{paths.DERIVE_FN}", next(iter(found.skewed.values()))
        damaged[path] = (
            f"{dataset.store.url_of(path)} gives other values of {listed(list(found.skewed))} than {partition} was "
            "staged with, as when DuckDB or its time zones have changed between the two. Stage and fit again, with "
            "`run --start FIRST --end LAST --refit`. Until then, give these columns at serving."
        )
    return VerifyResult(
        dataset=dataset.name,
        version=manifest.version,
        ok=not damaged,
        shards=len(manifest.shards),
        records=sum(shard.records for shard in manifest.shards),
        sampled=found.sampled,
        derived=found.derived,
        notes=found.notes if manifest.version == asked else [republished, *found.notes],
        repaired=[path for path in damage if path not in left],
        damaged=damaged,
    )
