"""Great Expectations' Data Docs, from stored results."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import great_expectations as gx
from great_expectations.core import ExpectationSuiteValidationResult, ExpectationValidationResult, RunIdentifier
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from shardline.store.records import Staging


def build_data_docs(folder: Path, suite: str, results: Iterable[tuple[Staging, list[dict[str, Any]]]]) -> None:
    context = gx.get_context(mode="ephemeral")
    for name in context.get_site_names():
        context.delete_data_docs_site(name)
    site = {
        "class_name": "SiteBuilder",
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder.absolute())},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
        "show_how_to_buttons": False,
    }
    context.add_data_docs_site("shardline", site)
    for staging, stored in results:
        run = RunIdentifier(staging.partition, datetime.fromisoformat(staging.created_at))
        key = ValidationResultIdentifier(ExpectationSuiteIdentifier(suite), run, staging.partition)
        context.validation_results_store.set(key, _suite_result(suite, run, stored))
    context.build_data_docs()


def _suite_result(suite: str, run: RunIdentifier, stored: list[dict[str, Any]]) -> ExpectationSuiteValidationResult:
    results = []
    for entry in stored:
        given = {key: entry["expectation_config"][key] for key in ("type", "kwargs", "severity")}
        results.append(
            ExpectationValidationResult(entry["success"], ExpectationConfiguration(**given), entry["result"])
        )
    passed = sum(bool(result.success) for result in results)
    statistics = {
        "evaluated_expectations": len(results),
        "successful_expectations": passed,
        "unsuccessful_expectations": len(results) - passed,
        "success_percent": 100 * passed / len(results),
    }
    meta = {"run_id": run, "great_expectations_version": gx.__version__, "batch_markers": {}, "batch_spec": {}}
    return ExpectationSuiteValidationResult(passed == len(results), results, suite, statistics=statistics, meta=meta)
