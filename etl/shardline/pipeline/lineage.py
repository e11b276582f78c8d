"""From a release back to its sources, and from a source file forward to its releases."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from shardline.errors import UsageError, suggest
from shardline.manifest import Manifest
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.look import open_named, release_of
from shardline.progress import listed
from shardline.records import Drop
from shardline.store import paths

if TYPE_CHECKING:
    from shardline.images.index import Entry

_DROP_FIELDS = {"id", "name", "state", "sha256", "bytes", "rows", "unassigned", "query", "read_at", "run"}


def lineage(reference: str, location: Location, *, partition: str | None = None) -> dict[str, Any]:
    with open_named(reference, location) as dataset:
        manifest = release_of(dataset, reference)
        if partition and partition not in manifest.partitions:
            choices = suggest(partition, manifest.partitions)
            raise UsageError(f"{dataset.name}@{manifest.version} has no partition {partition!r}. {choices}")
        return trace(dataset, manifest, partition)


def trace(dataset: Dataset, manifest: Manifest, only: str | None = None) -> dict[str, Any]:
    history, fitted = dataset.catalog.history, dataset.fitted(manifest)
    stagings = history.stagings(p.staging for name, p in manifest.partitions.items() if only in (None, name)).values()
    drops = history.drops(drop for staging in stagings for drop in staging.drops.values())
    runs = history.runs([manifest.run, fitted.run, *(s.run for s in stagings), *(d.run for d in drops.values())])
    since = dataset.catalog.releases.first_versions(manifest.version)
    shards: dict[str, list[str]] = {}
    for shard in manifest.shards:
        for name in shard.partitions:
            shards.setdefault(name, []).append(shard.path)
    return {
        "dataset": dataset.name,
        "version": manifest.version,
        "parent": manifest.parent,
        "created_at": manifest.created_at,
        "run": manifest.run,
        "spec": {"id": manifest.spec} | history.spec(manifest.spec),
        "transform": {"id": fitted.id, "run": fitted.run, "reasons": fitted.reasons},
        "partitions": {
            staging.partition: {
                "fingerprint": staging.fingerprint,
                "since": since.get(staging.id),
                "rows": asdict(staging.rows),
                "drops": [_drop(drops[drop]) for drop in staging.drops.values() if drop in drops],
                "checks": [check.model_dump() for check in staging.checks],
                "quarantined": staging.reasons,
                "shards": shards.get(staging.partition, []),
                "run": staging.run,
            }
            for staging in sorted(stagings, key=lambda staging: staging.partition)
        },
        "blocked": {s.partition: s.reason for s in history.stagings(manifest.blocked.values()).values()},
        "runs": {run.id: run.model_dump(exclude={"id"}) for run in sorted(runs.values(), key=lambda r: r.started_at)},
    }


def forward(reference: str, file: str, location: Location) -> dict[str, Any]:
    with open_named(reference, location) as dataset:
        history, versions = dataset.catalog.history, dataset.versions()
        images = _images_like(dataset, file)
        name = find_name(file, [*history.drop_names(), *images], dataset.name)
        # A copy's rows are held under the name of its twin.
        ledger = dataset.catalog.ledger()
        counted = {drop.sha256: drop for drop in reversed(ledger.values()) if drop.state == "active"}
        entries = _image_versions(dataset, images.get(name, []), ledger)
        for drop in history.versions_of(name):
            twin = counted.get(drop.sha256, drop) if drop.state == "active" else drop
            holders = sorted(
                {*history.holders(drop, versions), *(history.holders(twin, versions) if twin.name != name else [])}
            )
            state = ledger[name].state if drop.sha256 == ledger[name].sha256 else "replaced"
            entries.append(_drop(drop) | {"state": state, "partitions": sorted(drop.fragments), "releases": holders})
        releases = sorted({version for entry in entries for version in entry["releases"]})
        return {"dataset": dataset.name, "file": name, "releases": releases, "versions": entries}


def _images_like(dataset: Dataset, file: str) -> dict[str, list[tuple[Drop, "Entry"]]]:
    """By path, the images with the file's last name, in every reading of every drop that gc has left."""
    found: dict[str, list[tuple[Drop, Entry]]] = {}
    if stored := {f"{paths.IMAGE_INDEXES}/{name}" for name in dataset.store.names(paths.IMAGE_INDEXES)}:
        from shardline.images.index import load_index

        history = dataset.catalog.history
        for drop in (drop for name in history.drop_names() for drop in history.versions_of(name)):
            if drop.images and paths.image_index(drop.images) in stored:
                for entry in load_index(dataset.store, drop, name=os.path.basename(file)).values():
                    found.setdefault(entry.path, []).append((drop, entry))
    return found


def _image_versions(
    dataset: Dataset, readings: list[tuple[Drop, "Entry"]], ledger: dict[str, Drop]
) -> list[dict[str, Any]]:
    """One for each content that the image has had."""
    found: dict[str, dict[str, Any]] = {}
    versions = dataset.versions()
    for drop, entry in readings:
        first = {"name": entry.path, "sha256": entry.file_sha256, "bytes": entry.bytes, "rows": 1, "state": "replaced"}
        version = found.setdefault(entry.file_sha256, _drop(drop) | first | {"partitions": [], "releases": []})
        if ledger[drop.name].id == drop.id:
            version["state"] = "forgotten" if entry.forgotten else "quarantined" if entry.reason else drop.state
        if entry.pack:
            version["partitions"] = sorted({*version["partitions"], *drop.fragments})
            version["releases"] = sorted({*version["releases"], *dataset.catalog.history.holders(drop, versions)})
    return list(found.values())


def find_name(file: str, names: list[str], dataset: str) -> str:
    """The drop that a name, the end of a name or a longer path means."""

    def tail(path: str) -> str:
        return "/" + "/".join(part for part in path.split("/") if part not in ("", ".", ".."))

    for matches in (
        [name for name in names if name == file],
        sorted((name for name in names if tail(os.path.abspath(file)).endswith(tail(name))), key=len)[-1:],
        [name for name in names if tail(name).endswith(tail(file))],
    ):
        if len(matches) > 1:
            raise UsageError(f"{file} may be {listed(matches)}. Give its whole path.")
        if matches:
            return matches[0]
    raise UsageError(f"{dataset} has no rows from {file}. {suggest(file, names)}")


def _drop(drop: Drop) -> dict[str, Any]:
    return drop.model_dump(include=_DROP_FIELDS)
