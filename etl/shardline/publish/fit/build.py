"""Has TFT build a recipe's graph, and puts the result in the store."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shardline.formats import paths
from shardline.formats.meanings import is_quantity, null_value
from shardline.formats.transform import FittedTransform, GraphInput, Recipe
from shardline.publish import id_table
from shardline.publish.derive.graph import save_derive_fn
from shardline.publish.fit import archive
from shardline.publish.fit.analysis import Analysis, type_specs
from shardline.publish.fit.on_workers import WorkerFit
from shardline.publish.fit.preprocess import Preprocess
from shardline.publish.recipe import Refit, builtin_features, input_columns, preprocess_target
from shardline.publish.transforms import GraphColumn
from shardline.spec import Spec
from shardline.spec.column import Column
from shardline.store import Store
from shardline.store.records import Part
from shardline.workers.run import Workers


def build_transform(
    spec: Spec, refit: Refit, parts: Sequence[Part], store: Store, run_id: str, workers: Workers
) -> list[str]:
    """Returns notes for the run's summary."""
    notes: list[str] = []

    def make(scratch: Path) -> FittedTransform:
        fitted, fit_notes = _fit(spec, refit, parts, store, run_id, workers, scratch)
        notes.extend(fit_notes)
        return fitted

    archive.provide(store, refit, make)
    return notes


def _fit(
    spec: Spec, refit: Refit, parts: Sequence[Part], store: Store, run_id: str, workers: Workers, scratch: Path
) -> tuple[FittedTransform, list[str]]:
    columns = graph_columns(spec, refit.recipe)
    inputs = {name: columns[name].raw for name in sorted(columns)}
    id_table.write_empty_table(ids := scratch / id_table.NAME)  # TFT would only load all tokens to save their file
    own = _own_function(spec)
    features, needs, analyzed = own.inspect(spec, type_specs(columns)) if own else ({}, {}, [])
    analysis = Analysis(columns, ids, own, analyzed)
    training = [part for part in parts if analyzed and "train" in part.splits]
    out, notes = scratch / archive.GRAPH, []
    with _worded_faults(own, store):
        if training and workers.remote:
            notes = WorkerFit(analysis, refit.recipe.id, store, workers).write_graph(training, out)
        else:
            analysis.write_graph(store, training, out)
    if refit.recipe.numbered:
        id_table.write_table(out / id_table.ASSET, refit.recipe, refit.tokens)
    if (derivation := refit.recipe.derivation) and derivation.reads:
        save_derive_fn(spec, derivation, out / paths.DERIVE_FN)
    fitted = FittedTransform(
        id=refit.recipe.id,
        recipe=refit.recipe,
        inputs=inputs,
        features=builtin_features(spec, refit.recipe) | features,
        needs={name: [name] for name in spec.written_columns} | needs,
        analyzed=analyzed,
        reasons=refit.reasons,
        run=run_id,
        own=list(features) or None,
    )
    return fitted, notes


def _own_function(spec: Spec) -> Preprocess | None:
    if not spec.preprocess:
        return None
    file, name = preprocess_target(spec)
    return Preprocess(spec.path_of(file).absolute(), name, str(spec.file))


@contextmanager
def _worded_faults(own: Preprocess | None, store: Store) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if os.strerror(errno.ENOSPC) in str(error):  # Beam and TensorFlow each raise it as their own
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), store.url) from error
        if own is None or isinstance(error, OSError):
            raise
        with own.blamed():
            raise


def graph_columns(spec: Spec, recipe: Recipe) -> dict[str, GraphColumn]:
    prefixes, written, columns = id_table.prefixes(recipe), spec.written_columns, {}
    for name, column in input_columns(spec).items():
        columns[name] = GraphColumn(
            raw=GraphInput(type=column.type, dtype=column.raw_dtype, shape=column.raw_shape),
            is_list=column.is_list,
            max_length=column.max_length,
            cut=column.cut,
            replacements=list(column.served_map(spec.zone).items()),
            fill=column.raw_fill(spec.zone),
            null=null_value(recipe, name),
            own_null=_own_null(recipe, name, column),
            written=name in written,
            role=column.role,
            tokenized=bool(column.tokenize),
            transform=column.transform,
            buckets=column.buckets,
            scale=recipe.scales.get(name),
            id_prefix=prefixes[recipe.numbering[name]] if name in recipe.numbered else None,
            reserved_ids=column.reserved_ids,
        )
    return columns


def _own_null(recipe: Recipe, name: str, column: Column) -> float | None:
    is_int = column.raw_dtype == "int64"
    if recipe.preprocess is None or not is_quantity(recipe.columns[name]):
        return 0 if is_int else None
    return round(recipe.scales[name].mean) if is_int else recipe.scales[name].mean
