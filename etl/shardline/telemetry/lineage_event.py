"""Describes a run as an OpenLineage event. The sources are its inputs, and a release that it made its output."""

import os
import re
import uuid
from datetime import UTC, datetime
from typing import Any

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, RunEvent, RunState
from openlineage.client.event_v2 import Run as EventRun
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

from shardline.formats.manifest import Manifest
from shardline.spec import Spec
from shardline.spec.column import source_names
from shardline.store.records import Check, Run, Staging
from shardline.telemetry.openlineage import DatasetName, path_name

_CLOSING_SECONDS = 10
_SQL_WORD = re.compile(r"""'(?:[^']|'')*'|"((?:[^"]|"")+)"|(\w+)(?!\w|\s*\()""")


def emit(
    state: str,
    run: Run,
    sources: list[tuple[Spec, DatasetName]],
    stagings: list[Staging],
    store_url: str,
    release: Manifest | None,
) -> None:
    """Sends one event. `stagings` are the partitions to report on, and `release` is the one that the run made.

    `sources` has the dataset's spec and then each lookup's table, with the names of their sources.
    """
    spec = sources[0][0]
    names = dict(zip([None, *spec.lookups], (name for _, name in sources), strict=True))
    ids = {"shardline_run": run.id, "dag_id": run.dag_id, "dag_run_id": run.dag_run_id}
    tags = [tags_run.TagsRunFacetFields(key, value, "SHARDLINE") for key, value in ids.items() if value]
    facets: dict[str, Any] = {"tags": tags_run.TagsRunFacet(tags)}
    if run.error:
        facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(run.error, "python")
    event = RunEvent(
        eventType=RunState(state),
        eventTime=datetime.now(UTC).isoformat(),
        run=EventRun(str(uuid.UUID(run.id.ljust(32, "0"))), facets),
        job=Job(os.environ.get("OPENLINEAGE_NAMESPACE") or "shardline", f"{spec.name}.{run.command}"),
        inputs=_inputs(sources, stagings),
        outputs=[_output(spec, store_url, names, release)] if release else [],
    )
    client = OpenLineageClient()
    try:
        client.emit(event)
    finally:
        client.close(_CLOSING_SECONDS)


def _inputs(sources: list[tuple[Spec, DatasetName]], stagings: list[Staging]) -> list[InputDataset]:
    """A source that several tables read is one input."""
    types: dict[DatasetName, dict[str, str]] = {}
    for table, source in sources:
        fields = {_source_field(table, name): column.type for name, column in table.read_columns.items()}
        types[source] = fields | types.get(source, {})
    spec, own = sources[0]
    return [
        InputDataset(
            *name, facets={"schema": _schema(fields)}, inputFacets=_quality(spec, stagings) if name == own else {}
        )
        for name, fields in types.items()
    ]


def _quality(spec: Spec, stagings: list[Staging]) -> dict[str, Any]:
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
    return quality


def _assertion(spec: Spec, outcomes: list[Check]) -> assertions.Assertion:
    """Sums up one expectation's outcomes in all partitions."""
    kind, _, subject = outcomes[0].expectation.removesuffix(")").partition("(")
    return assertions.Assertion(
        kind,
        all(check.success for check in outcomes),
        column=_source_field(spec, subject) if subject in spec.read_columns else None,
        severity="error" if outcomes[0].severity == "critical" else "warn",
        name=outcomes[0].expectation,
    )


def _output(spec: Spec, store_url: str, sources: dict[str | None, DatasetName], release: Manifest) -> OutputDataset:
    fields = {}
    for name in release.features.keys() & spec.columns.keys():  # what `preprocess` reads is not known
        column = spec.columns[name]
        timing = spec.lookups[column.lookup].timing if column.lookup and column.aggregate else None
        summed = f"{column.aggregate} over {column.over or timing.within}" if timing else None
        how = ", ".join(filter(None, [column.expr, summed, None if column.transform == "keep" else column.transform]))
        kind = "AGGREGATION" if summed else "TRANSFORMATION" if how else "IDENTITY"
        step = columns.Transformation("DIRECT", kind, how or None)
        origins = [(spec.columns[origin].lookup, origin, step) for origin in _origins(spec, name)]
        keys = (key for lookup, _, _ in origins if lookup for key in _asked(spec, lookup))
        join = columns.Transformation("INDIRECT", "JOIN")
        origins += [(spec.columns[key].lookup, key, join) for key in sorted(set(keys))]
        fields[name] = columns.Fields(
            [columns.InputField(*sources[table], _source_field(spec, origin), [how]) for table, origin, how in origins]
        )
    shards = release.shards
    statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
        release.rows.written, sum(shard.bytes for shard in shards), len(shards)
    )
    facets: dict[str, Any] = {
        "schema": _schema({name: f.dtype + "[]" * len(f.shape) for name, f in release.features.items()}),
        "version": dataset_version_dataset.DatasetVersionDatasetFacet(str(release.version)),
        "columnLineage": columns.ColumnLineageDatasetFacet(fields),
    }
    return OutputDataset(*path_name(store_url), facets=facets, outputFacets={"outputStatistics": statistics})


def _schema(types: dict[str, Any]) -> schema_dataset.SchemaDatasetFacet:
    return schema_dataset.SchemaDatasetFacet([schema_dataset.SchemaDatasetFacetFields(*pair) for pair in types.items()])


def _source_field(spec: Spec, name: str) -> str:
    column = spec.columns[name]
    timing = spec.lookups[column.lookup].timing if column.lookup and column.reads_no_column else None
    return timing.column if timing else source_names(name, column)[0]


def _asked(spec: Spec, lookup: str) -> list[str]:
    """The columns by which our rows find their match."""
    names = [*spec.lookups[lookup].match, *filter(None, [spec.time_of(lookup)])]
    return [origin for name in names for origin in _origins(spec, name)]


def _origins(spec: Spec, name: str) -> list[str]:
    """The read and looked-up columns that a column comes from. An `expr` may use those and derived ones above it."""
    if not (expression := spec.columns[name].expr):
        return [name]
    words = {(quoted.replace('""', '"') or bare).casefold() for quoted, bare in _SQL_WORD.findall(expression)}
    names = list(spec.columns)
    usable = {*spec.read_columns, *(key for key in names if spec.columns[key].lookup), *names[: names.index(name)]}
    return sorted({field for used in usable if used.casefold() in words for field in _origins(spec, used)})
