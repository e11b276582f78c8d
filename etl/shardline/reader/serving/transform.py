"""A release's fitted transform, run with TensorFlow alone."""

import functools
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from shardline.errors import DataError, UsageError, suggest
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform
from shardline.reader.core.folder import Folder
from shardline.reader.core.options import Lists, Names
from shardline.reader.image.batch import Steps
from shardline.reader.serving.inputs import RawInput
from shardline.reader.tf.batch_format import BatchFormat


class ServingTransform:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder = folder
        self._path = manifest.transform.path
        self.outputs = manifest.features
        description = f"{self._path}/{paths.TRANSFORM_JSON}"
        fitted = FittedTransform.loads(folder.read(description), folder.url_of(description))
        self._recipe = recipe = fitted.recipe
        self._needs = fitted.needs
        self.inputs = {
            name: RawInput(name, raw.type, raw.dtype, raw.shape, recipe.columns[name], recipe.timezone)
            for name, raw in fitted.inputs.items()
        }

    @functools.cached_property
    def graph(self) -> Any:
        """The graph, from a private copy: TensorFlow must open no bucket, and an export reads the assets again."""
        source = f"{self._path}/transform_fn"
        copy = tempfile.TemporaryDirectory(prefix="shardline-")
        for name in {"saved_model.pb", *self._folder.files(source)}:
            (file := Path(copy.name, name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._folder.read(f"{source}/{name}"))
        try:
            with tf.init_scope():
                graph = tf.saved_model.load(copy.name)
        except (OSError, tf.errors.OpError) as error:
            url = self._folder.url_of(source)
            raise DataError(
                f"{url} does not load ({type(error).__name__}). Copy the dataset's folder again."
            ) from error
        self._copy = copy
        return graph

    def vocabulary(self, name: str) -> list[Any]:
        columns = self._recipe.columns
        numbered = [key for key in self.outputs if columns.get(key, {}).get("transform") == "vocabulary"]
        if name not in numbered:
            raise UsageError(f"{name!r} has no `transform: vocabulary`. {suggest(name, numbered)}")
        vocabulary = self._recipe.vocabularies[self._recipe.numbering[name]]
        tokens = json.loads(self._folder.read(f"{self._path}/{vocabulary.file}"))
        return [
            *[None] * vocabulary.reserved,
            *(tokens if self.inputs[name].dtype == "string" else map(int, tokens)),
        ]

    def needs(self, features: Iterable[str]) -> list[str]:
        return sorted({name for feature in features for name in self._needs[feature]})

    def features(
        self,
        raw: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        columns: Names | None,
        lists: Lists,
        images: Steps | None,
    ) -> dict[str, Any]:
        given = _by_column(raw)
        if columns is None:
            outputs = self.outputs.items()
            columns = [name for name, f in outputs if f.role != "label" or given.keys() >= set(self._needs[name])]
        form = BatchFormat(self.outputs, columns, None, lists, images)
        needed = self.needs(form.features)
        if missing := [name for name in needed if name not in given]:
            raise UsageError(
                f"The raw values lack {', '.join(map(repr, missing))}. Give each column, with None for a null. "
                "A column with `expr` takes the derived value."
            )
        tensors = {name: self.inputs[name].tensor(given[name]) for name in needed}
        counts = {name: tensor.shape[0] for name, tensor in tensors.items() if tensor.shape[0] is not None}
        if len(set(counts.values())) > 1:
            raise UsageError(f"The columns have different numbers of rows: {counts}. Give a value for each row.")
        first = tensors[needed[0]]
        rows = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first, tf.int64)[0]
        inputs = {name: tensors[name] if name in tensors else it.nulls(rows) for name, it in self.inputs.items()}
        return form(self.graph.transform_fn(inputs))


def _by_column(raw: Any) -> dict[str, Any]:
    if hasattr(raw, "keys"):
        return dict(raw)
    if not isinstance(raw, Sequence) or not all(isinstance(row, Mapping) for row in raw):
        raise UsageError("Give the raw values as a dict of columns, a DataFrame, or a list with a dict for each row.")
    return {name: [row.get(name) for row in raw] for name in {name for row in raw for name in row}}
