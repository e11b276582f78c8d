"""Describes a run as an OpenLineage event. The source is its input, and a release that it made its output."""

import os
import re
import uuid
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import column_lineage_dataset as columns
from openlineage.client.facet_v2 import data_quality_assertions_dataset as assertions
from openlineage.client.facet_v2 import data_quality_metrics_input_dataset as metrics
from openlineage.client.facet_v2 import (
    dataset_version_dataset,
    error_message_run,
    output_statistics_output_dataset,
    schema_dataset,
    tags_run,
)

from shardline.errors import UsageError
from shardline.manifest import Manifest
from shardline.records import Check, Staging
from shardline.sources.sql.connection import resolved_url
from shardline.spec import Spec
from shardline.spec.source import FileSource, SqlSource

if TYPE_CHECKING:
    from shardline.pipeline.work import Work

Name = tuple[str, str]
"""A dataset's namespace and name, by OpenLineage's naming rules."""

_CLOSING_SECONDS = 10
_SQL_WORD = re.compile(r"""'(?:[^']|'')*'|"((?:[^"]|"")+)"|(\w+)(?!\w|\s*\()""")


def emit(work: "Work", state: str) -> None:
    run, source = work.run, _source_name(work.spec)
    newest = work.dataset.newest() if state == "COMPLETE" else None
    release = newest if newest and newest.run == run.id else None
    if release:
        stagings = list(work.catalog.history.stagings(p.staging for p in release.partitions.values()).values())
    else:
        states = work.catalog.partitions().values() if state == "COMPLETE" else ()
        stagings = [found.attempt for found in states if found.attempt.run == run.id]
    ids = {"shardline_run": run.id, "dag_id": run.dag_id, "dag_run_id": run.dag_run_id}
    tags = [tags_run.TagsRunFacetFields(key, value, "SHARDLINE") for key, value in ids.items() if value]
    facets: dict[str, Any] = {"tags": tags_run.TagsRunFacet(tags)}
    if run.error:
        facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(run.error, "python")
    event = RunEvent(
        eventType=RunState(state),
        eventTime=datetime.now(UTC).isoformat(),
        run=Run(str(uuid.UUID(run.id.ljust(32, "0"))), facets),
        job=Job(os.environ.get("OPENLINEAGE_NAMESPACE") or "shardline", f"{work.spec.name}.{run.command}"),
        inputs=[_input(work.spec, source, stagings)],
        outputs=[_output(work, source, release)] if release else [],
    )
    client = OpenLineageClient()
    try:
        client.emit(event)
    finally:
        client.close(_CLOSING_SECONDS)


def _input(spec: Spec, source: Name, stagings: list[Staging]) -> InputDataset:
    types = {_source_field(spec, name): column.type for name, column in spec.read_columns.items()}
    quality: dict[str, Any] = {}
    if stagings:
        rows = sum(staging.rows.read for staging in stagings)
        quality["dataQualityMetrics"] = metrics.DataQualityMetricsInputDatasetFacet({}, rowCount=rows)
    checks: dict[tuple[int, str], list[Check]] = {}
    for staging in stagings:
        for position, check in enumerate(staging.checks):
            checks.setdefault((position, check.expectation), []).append(check)
    if checks:
        found = [_assertion(spec, outcomes) for outcomes in checks.values()]
        quality["dataQualityAssertions"] = assertions.DataQualityAssertionsDatasetFacet(found)
    return InputDataset(*source, facets={"schema": _schema(types)}, inputFacets=quality)


def _assertion(spec: Spec, outcomes: list[Check]) -> assertions.Assertion:
    """One expectation, over all partitions."""
    kind, _, subject = outcomes[0].expectation.removesuffix(")").partition("(")
    return assertions.Assertion(
        kind,
        all(check.success for check in outcomes),
        column=_source_field(spec, subject) if subject in spec.read_columns else None,
        severity="error" if outcomes[0].severity == "critical" else "warn",
        name=outcomes[0].expectation,
    )


def _output(work: "Work", source: Name, release: Manifest) -> OutputDataset:
    spec, fields = work.spec, {}
    for name in release.features.keys() & spec.columns.keys():  # what `preprocess` reads is not known
        column = spec.columns[name]
        how = ", ".join(filter(None, [column.expr, None if column.transform == "keep" else column.transform]))
        step = columns.Transformation("DIRECT", "TRANSFORMATION" if how else "IDENTITY", how or None)
        fields[name] = columns.Fields([columns.InputField(*source, field, [step]) for field in _origins(spec, name)])
    shards = release.shards
    statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
        release.row_counts()["written"], sum(shard.bytes for shard in shards), len(shards)
    )
    facets: dict[str, Any] = {
        "schema": _schema({name: f.dtype + "[]" * len(f.shape) for name, f in release.features.items()}),
        "version": dataset_version_dataset.DatasetVersionDatasetFacet(str(release.version)),
        "columnLineage": columns.ColumnLineageDatasetFacet(fields),
    }
    return OutputDataset(*_path_name(work.store.url), facets=facets, outputFacets={"outputStatistics": statistics})


def _schema(types: dict[str, Any]) -> schema_dataset.SchemaDatasetFacet:
    return schema_dataset.SchemaDatasetFacet([schema_dataset.SchemaDatasetFacetFields(*pair) for pair in types.items()])


def _source_field(spec: Spec, name: str) -> str:
    return (spec.columns[name].from_ or [name])[0]


def _origins(spec: Spec, name: str) -> list[str]:
    """The source's columns that a column comes from. An `expr` may use those and the derived ones above it."""
    if not (expression := spec.columns[name].expr):
        return [_source_field(spec, name)]
    words = {(quoted.replace('""', '"') or bare).casefold() for quoted, bare in _SQL_WORD.findall(expression)}
    names = list(spec.columns)
    usable = {*spec.read_columns, *names[: names.index(name)]}
    return sorted({field for used in usable if used.casefold() in words for field in _origins(spec, used)})


def _source_name(spec: Spec) -> Name:
    source = spec.source
    if isinstance(source, SqlSource):
        return _table_name(spec, source)
    if isinstance(source, FileSource):
        path = source.places()[0].path
        folder = re.sub(r"/[^/]*[*?\[].*", "", path if "://" in path else str(spec.path_of(path).absolute()))
        return _path_name(folder)
    return source.kind, spec.name


def _table_name(spec: Spec, source: SqlSource) -> Name:
    table = source.table or f"{spec.name}_query"
    try:
        url = resolved_url(spec, source)
    except UsageError:  # a publish needs no warehouse
        return "sql", table
    backend = url.get_backend_name()
    if backend == "postgresql":
        qualified = table if "." in table else f"public.{table}"
        return f"postgres://{url.host}:{url.port or 5432}", f"{url.database}.{qualified}"
    if backend == "bigquery":
        return backend, ".".join([*filter(None, [url.host, url.database]), *table.split(".")][-3:])
    if not url.host:
        return f"{backend}://{url.database or ''}", table
    address = f"{url.host}:{url.port}" if url.port else url.host
    return f"{backend}://{address}", ".".join(filter(None, [(url.database or "").replace("/", "."), table]))


def _path_name(path: str) -> Name:
    scheme, remote, rest = path.partition("://")
    if not remote:
        return "file", os.path.abspath(path)
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key or "/"
