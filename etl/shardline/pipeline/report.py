"""Gathers what a release's report shows."""

import base64
import json
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import yaml

from shardline.errors import DataError, UsageError
from shardline.images.decode import thumbnail
from shardline.images.packs import with_files
from shardline.manifest import Manifest
from shardline.noise import heavy_imports, quiet
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.diff import differences, profile_of
from shardline.pipeline.lineage import trace
from shardline.pipeline.look import open_named, release_of, tags_of
from shardline.pipeline.quarantine import owners_of, quarantined
from shardline.profiles.profile import Profile
from shardline.records import Staging
from shardline.report import charts
from shardline.report.page import render_page
from shardline.spec import Partitioning
from shardline.spec.column import TIMES
from shardline.staging.schema import FILE, REASON, ROW, VALUE
from shardline.store import paths

_MOST_SLOTS = 50_000
_SAMPLE_IMAGES = 14


def report_page(reference: str, location: Location) -> str:
    """The HTML report of `NAME[@VERSION]`."""
    with open_named(reference, location) as dataset:
        return _page(dataset, release_of(dataset, reference))


def write_report(reference: str, location: Location, output: Path | None, data_docs: Path | None) -> dict[str, Any]:
    with open_named(reference, location) as dataset:
        manifest = release_of(dataset, reference)
        name = f"{dataset.name}-{manifest.version}.html"
        output = output / name if output and output.is_dir() else output or Path(name)
        page = _page(dataset, manifest)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_text(page, "utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {output} ({error.strerror}). Choose another place.") from None
        if data_docs:
            _data_docs(dataset, manifest, data_docs)
        index = data_docs and str(data_docs / "index.html")
        return {"dataset": dataset.name, "version": manifest.version, "report": str(output), "data_docs": index}


def _page(dataset: Dataset, manifest: Manifest) -> str:
    lineage, profile, blocked = trace(dataset, manifest), profile_of(dataset, manifest), _blocked(dataset, manifest)
    changes = earlier = None
    if older := [version for version in dataset.versions() if version < manifest.version]:
        parent = dataset.manifest(older[-1])
        earlier = profile_of(dataset, parent)
        changes = differences(dataset, parent, dataset, manifest, earlier, profile)
    spec = lineage["spec"]["spec"]
    return render_page(
        manifest=manifest,
        tags=[tag for tag, version in tags_of(dataset).items() if version == manifest.version],
        lineage=lineage,
        changes=changes,
        blocked={staging.partition: staging.reason for staging in blocked},
        timeline=charts.timeline(_slots(manifest, {s.partition for s in blocked}, spec.get("partition"))),
        features=_features(dataset, manifest, profile, earlier),
        images=_images(dataset, manifest),
        checks=_checks(_attempts(dataset, manifest, blocked)),
        quarantine=_quarantine(dataset, manifest),
        drops=sorted({drop["name"] for partition in lineage["partitions"].values() for drop in partition["drops"]}),
        spec_text=yaml.safe_dump(spec, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110),
    )


def _blocked(dataset: Dataset, manifest: Manifest) -> list[Staging]:
    """A block alone makes no release, so the newest one also shows what has been blocked since."""
    found = list(dataset.catalog.history.stagings(manifest.blocked.values()).values())
    if manifest.version == dataset.catalog.releases.newest():
        attempts = (state.attempt for state in dataset.catalog.partitions().values())
        found += [
            attempt for attempt in attempts if attempt.reason and attempt.created_at[:19] >= manifest.created_at[:19]
        ]
    return sorted({staging.partition: staging for staging in found}.values(), key=lambda staging: staging.partition)


def _attempts(dataset: Dataset, manifest: Manifest, blocked: list[Staging]) -> list[Staging]:
    released = dataset.catalog.history.stagings(partition.staging for partition in manifest.partitions.values())
    newest = {staging.partition: staging for staging in [*released.values(), *blocked]}
    return [newest[name] for name in sorted(newest)]


def _slots(manifest: Manifest, blocked: set[str], partition: dict[str, Any] | None) -> list[charts.Slot]:
    names = sorted({*manifest.partitions, *blocked})
    if partition:
        partitioning = Partitioning(**partition)
        windows = [window for name in names if (window := partitioning.window_named(name))]
        if (windows[-1].end - windows[0].start) / (windows[0].end - windows[0].start) < _MOST_SLOTS:
            names = [window.name for window in partitioning.windows(windows[0].start, windows[-1].end)]
    rows = {name: held.rows for name, held in manifest.partitions.items()}
    return [charts.Slot(name, rows.get(name), name in blocked) for name in names]


def _features(dataset: Dataset, manifest: Manifest, profile: Profile, earlier: Profile | None) -> list[dict[str, Any]]:
    found = []
    for name, settings in dataset.fitted(manifest).recipe.columns.items():
        if settings["type"] == "image":
            continue
        series = {split: profile.summary([name], [split]) for split in manifest.splits}
        first = next(iter(series.values()))
        if earlier:
            series["parent"] = earlier.summary([name])
        found.append(
            {
                "name": name,
                "about": ", ".join(settings[key] for key in ("type", "transform", "role") if key in settings),
                "nulls": first.nulls / max(first.count + first.nulls, 1),
                "chart": charts.distribution(series, times=settings["type"] in TIMES),
            }
        )
    return found


def _images(dataset: Dataset, manifest: Manifest) -> list[dict[str, str]]:
    """The first staged rows of the newest partition, which are a fair sample. Captions are labels, or else names."""
    fitted = dataset.fitted(manifest)
    if not fitted.images:
        return []
    newest = manifest.partitions[max(name for name, held in manifest.partitions.items() if held.rows.written)]
    parts = [part for staging in dataset.catalog.history.stagings([newest.staging]).values() for part in staging.parts]
    name, found = fitted.images[0], list[dict[str, str]]()
    labels = [n for n, keys in fitted.recipe.columns.items() if keys.get("role") == "label" and n not in fitted.images]
    with suppress(DataError):  # the rest of the report is of use without them
        for part in parts:
            with dataset.store.open(paths.part(part.fingerprint)) as file:
                table = pq.ParquetFile(file).read()
            table = table.filter(table[name].is_valid())[: _SAMPLE_IMAGES - len(found)]
            for row, data in zip(
                table.to_pylist(), with_files(dataset.store, table, [name])[name].to_pylist(), strict=True
            ):
                words = [word for label in labels[:2] for word in _words(row[label])]
                caption = ", ".join(dict.fromkeys(words))[:60] or posixpath.basename(row[name])[:60]
                found.append({"data": base64.b64encode(thumbnail(data, 256)).decode(), "caption": caption})
            if len(found) == _SAMPLE_IMAGES:
                break
    return found


def _words(value: Any) -> list[str]:
    """Of a label. Lists of numbers, such as boxes, have none."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else [str(value)]


def _checks(stagings: Iterable[Staging]) -> list[dict[str, Any]]:
    found: dict[tuple[int, str], dict[str, Any]] = {}
    for staging in stagings:
        for position, check in enumerate(staging.checks):
            blank = {"name": check.expectation, "severity": check.severity, "total": 0, "unexpected": 0, "failed": []}
            entry = found.setdefault((position, check.expectation), blank)
            entry["total"] += 1
            entry["unexpected"] += check.unexpected
            entry["failed"] += [] if check.success else [f"{staging.partition} ({check.detail})"]
    return list(found.values())


def _quarantine(dataset: Dataset, manifest: Manifest) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    firsts = [(ROW, "count"), *((name, "first") for name in (FILE, ROW, VALUE))]
    for table in quarantined(dataset, owners_of(dataset, manifest)):
        for row in table.group_by(REASON, use_threads=False).aggregate(firsts).to_pylist():
            first = {"file": row[f"{FILE}_first"], "row": row[f"{ROW}_first"], "value": row[f"{VALUE}_first"]}
            found.setdefault(row[REASON], first | {"reason": row[REASON], "count": 0})["count"] += row[f"{ROW}_count"]
    return sorted(found.values(), key=lambda entry: -entry["count"])


def _data_docs(dataset: Dataset, manifest: Manifest, folder: Path) -> None:
    stagings = [staging for staging in _attempts(dataset, manifest, _blocked(dataset, manifest)) if staging.checks]
    if not stagings:
        raise UsageError(f"{dataset.name}@{manifest.version} had no suite, so there are no Data Docs to build.")
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "validations").is_dir():
        raise UsageError(f"{folder} holds other files, which Data Docs would replace. Give a new folder.")
    with quiet():
        with heavy_imports():
            from shardline.report.data_docs import build_data_docs

        results = ((staging, json.loads(dataset.store.read(paths.validation(staging.id)))) for staging in stagings)
        build_data_docs(folder, dataset.name, results)
