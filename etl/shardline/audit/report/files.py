"""Writes a release's report, and its Data Docs, as files."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from shardline.audit.health import load_health
from shardline.audit.report.release_page import newest_attempts, release_page
from shardline.audit.report.request import PageRequest
from shardline.dataset.dataset import Dataset
from shardline.errors import UsageError, cannot_write
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.results import Result
from shardline.runtime import heavy_imports
from shardline.telemetry.progress import quiet_libraries


@dataclass(frozen=True)
class ReportResult(Result):
    dataset: str
    version: int
    report: str
    data_docs: str | None


def write_report(dataset: Dataset, manifest: Manifest, output: Path | None, data_docs: Path | None) -> ReportResult:
    """Writes the report to `output`, which is a file or a folder. The default is the working folder."""
    file = output or Path()
    if file.is_dir():
        file /= f"{dataset.name}-{manifest.version}.html"
    page = release_page(dataset, manifest, PageRequest(), None)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, "utf-8")
    except OSError as error:
        raise cannot_write(file, error) from None
    if data_docs:
        _write_data_docs(dataset, manifest, data_docs)
    return ReportResult(dataset.name, manifest.version, str(file), str(data_docs / "index.html") if data_docs else None)


def _write_data_docs(dataset: Dataset, manifest: Manifest, folder: Path) -> None:
    health = load_health(dataset, manifest, datetime.now(UTC), scheduled=False)
    stagings = [staging for staging in newest_attempts(dataset, manifest, health) if staging.checks]
    if not stagings:
        raise UsageError(f"{dataset.name}@{manifest.version} had no suite, so there are no Data Docs to build.")
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "validations").is_dir():
        raise UsageError(f"{folder} holds other files, which Data Docs would replace. Give a new folder.")
    with quiet_libraries():
        with heavy_imports():
            from shardline.audit.report.data_docs import build_data_docs
        results = ((staging, json.loads(dataset.store.read(paths.validation(staging.id)))) for staging in stagings)
        build_data_docs(folder, dataset.name, results)
