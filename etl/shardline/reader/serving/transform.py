"""A release's fitted transform, with the expressions and embedded lookups before it, run with TensorFlow alone."""

import functools
import hashlib
import io
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.manifest import LookupEntry, Manifest
from shardline.formats.transform import Derivation, Recipe
from shardline.formats.values import element_of
from shardline.reader.core.folder import Folder, fitted_transform
from shardline.reader.serving.columns import RequestColumn, Values
from shardline.reader.serving.ops.images import sizes, stored_form
from shardline.reader.serving.ops.tensors import Tensor, null_of, with_nulls

# A lookup with `embed`: its table as tensors, and the search in it.


class EmbeddedTable:
    """Each column has one more row than the file, a null one, for the keys that find no match."""

    def __init__(self, folder: Folder, lookup: LookupEntry) -> None:
        assert lookup.table
        content = folder.read(lookup.table)
        if hashlib.sha256(content).hexdigest() != lookup.sha256:
            raise DataError(
                f"{folder.url_of(lookup.table)} is damaged. Copy the dataset's folder again, or run "
                "`shardline verify --repair`."
            )
        with np.load(io.BytesIO(content)) as arrays, tf.init_scope():
            count = int(arrays["keys"])
            keys = _joined([_flat(arrays, index) for index in range(count)])
            rows = tf.size(keys, tf.int64)
            # The initialiser takes the numbers as an array, since an export stores it as constants.
            numbers = tf.lookup.KeyValueTensorInitializer(keys, np.arange(int(rows)))
            self.index = tf.lookup.StaticHashTable(numbers, default_value=int(rows))
            self._columns = {name: _column(arrays, count + at) for at, name in enumerate(arrays["values"].tolist())}

    def column(self, name: str, keys: Sequence[Values]) -> Values:
        """No row has a null key, so the marker for one finds nothing."""
        rows, column = self.index.lookup(_joined([key.data for key in keys])), self._columns[name]
        return Values(tf.gather(column.data, rows), tf.gather(column.null, rows))


def _joined(keys: Sequence[Tensor]) -> Tensor:
    """One text for each row. The lengths keep ("a", "bc") apart from ("ab", "c")."""
    texts = [key if key.dtype == tf.string else tf.strings.as_string(key) for key in keys]
    lengths = [tf.strings.as_string(tf.strings.length(text)) for text in texts[:-1]]
    return tf.strings.join([*lengths, *texts], ":")


def _flat(arrays: Any, index: int) -> Tensor:
    data = arrays[f"{index}.data"]
    if f"{index}.texts" not in arrays:
        return tf.constant(data)
    offsets = arrays[f"{index}.texts"]
    return tf.strings.substr(tf.constant(data.tobytes()), offsets[:-1], np.diff(offsets))


def _column(arrays: Any, index: int) -> Values:
    flat, null = _flat(arrays, index), tf.constant(np.append(arrays[f"{index}.null"], True))
    if f"{index}.rows" not in arrays:
        return Values(tf.concat([flat, [null_of(flat.dtype)]], 0), null)
    offsets = arrays[f"{index}.rows"]
    return Values(tf.RaggedTensor.from_row_splits(flat, np.append(offsets, offsets[-1]), validate=False), null)


_SIDES = ("height", "width")
_FAILS = "its `expr` fails on this row or gives no {type}, and training quarantines such rows. Correct the request."


def _request_column(name: str, settings: Mapping[str, Any], recipe: Recipe, manifest: Manifest) -> RequestColumn:
    # An expression that needs the digits of one input is likely to need those of the others.
    reads = recipe.derivation.reads.values() if recipe.derivation else ()
    is_precise = any(name in sources and not set(sources).isdisjoint(manifest.precise or ()) for sources in reads)
    markers = settings.get("null_values") if manifest.null_values is None else manifest.null_values.get(name)
    cut = manifest.features[name].cut if name in manifest.features else None
    return RequestColumn(
        name,
        {**settings, "cut": cut} if cut else settings,
        recipe.timezone,
        trim=manifest.trim and "expr" not in settings,
        null_values=markers or (),
        precise=element_of(settings["type"]) == "float" and is_precise,
    )


class ServingTransform:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder = folder
        self._path = manifest.transform.path
        self._copies: list[tempfile.TemporaryDirectory[str]] = []
        self.outputs = manifest.features
        fitted = fitted_transform(folder, manifest)
        self._recipe = recipe = fitted.recipe
        self._needs = fitted.needs
        self.derivation = recipe.derivation or Derivation({}, {}, {})
        self.columns = {
            name: _request_column(name, settings, recipe, manifest)
            for name, settings in (recipe.columns | self.derivation.columns).items()
        }
        """The inputs of the graph, and the columns that their expressions and embedded lookups read."""
        self.computable = self.derivation.sources(recipe.columns)
        """For each column that need not be given, those that it is derived from or looked up by."""
        self._images = {name: stored_form(keys) for name, keys in recipe.columns.items() if keys["type"] == "image"}
        sides = {f"{image}_{side}": image for image in self._images for side in _SIDES}
        self.measured = {name: image for name, image in sides.items() if name in self.columns}
        """For each height and width, its image."""
        self._reads = self.computable | {name: [image] for name, image in self.measured.items()}
        self._lookups = manifest.lookups or {}
        self.tables: dict[str, EmbeddedTable] = {}
        """The embedded tables that have been needed."""

    @functools.cached_property
    def graph(self) -> Any:
        return self._load(paths.TRANSFORM_FN)

    @functools.cached_property
    def _derive_fn(self) -> dict[str, Any]:
        return dict(zip(sorted(self.derivation.reads), self._load(paths.DERIVE_FN).functions, strict=True))

    def needs(self, features: Iterable[str]) -> list[str]:
        """The inputs of the graph that some features are made from."""
        return sorted({name for feature in features for name in self._needs[feature]})

    def sources(self, columns: Iterable[str], given: Collection[str] = ()) -> list[str]:
        """The columns from which these can be had, where those that are `given` are not derived."""
        derived = self.in_order(columns := list(columns), given)
        return sorted({*columns, *(read for name in derived for read in self._reads[name])} - set(derived))

    def in_order(self, columns: Iterable[str], given: Collection[str] = ()) -> list[str]:
        """The columns that must be computed to have these, each after those that it reads."""
        found: dict[str, None] = {}

        def visit(name: str) -> None:
            if name in self._reads and name not in given and name not in found:
                for read in self._reads[name]:
                    visit(read)
                found[name] = None

        for name in columns:
            visit(name)
        return list(found)

    def computed(self, name: str, values: Mapping[str, Values], rows: Tensor) -> tuple[Values, Tensor]:
        """A derived, looked-up or measured column, and the rows on which its expression fails."""
        if image := self.measured.get(name):
            side = sizes(values[image].data)[:, _SIDES.index(name.rpartition("_")[2])]
            return Values(with_nulls(side, side < 1), side < 1), tf.zeros_like(side, tf.bool)
        if lookup := self.columns[name].settings.get("lookup"):
            if lookup not in self.tables:
                self.tables[lookup] = EmbeddedTable(self._folder, self._lookups[lookup])
            found = self.tables[lookup].column(name, [values[key] for key in self.computable[name]])
            return found, tf.zeros_like(found.null)
        read = [self.columns[source].for_expression(values[source]) for source in self.derivation.reads[name]]
        data, null, failed = self._derive_fn[name](rows, read)
        return Values(data, null), failed

    def apply(self, given: Mapping[str, Values], features: Iterable[str]) -> dict[str, Tensor]:
        """The graph's outputs, of which only the `features` are meaningful."""
        values, needed = dict(given), self.needs(features)
        rows = tf.size(next(iter(values.values())).null, tf.int64)
        for name in self._images.keys() & given.keys():
            values[name] = given[name]._replace(data=self._images[name](given[name].data))
        for name in self.in_order(needed, given):
            (data, null), failed = self.computed(name, values, rows)
            column = self.columns[name]
            values[name] = Values(column.checked(data, failed, _FAILS.format(type=column.type)), null)
        inputs = {
            name: self.columns[name].for_graph(values[name]) if name in needed else self.columns[name].unneeded(rows)
            for name in self._recipe.columns
        }
        return self.graph.transform_fn(inputs)

    def _load(self, name: str) -> Any:
        """Loads from a private copy: TensorFlow must open no bucket, and an export reads the assets again."""
        source = f"{self._path}/{name}"
        copy = tempfile.TemporaryDirectory(prefix="shardline-")
        for path in {"saved_model.pb", *self._folder.files(source)}:
            (file := Path(copy.name, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._folder.read(f"{source}/{path}"))
        try:
            with tf.init_scope():
                loaded = tf.saved_model.load(copy.name)
        except (OSError, tf.errors.OpError) as error:
            url = self._folder.url_of(source)
            raise DataError(
                f"{url} does not load ({type(error).__name__}). Copy the dataset's folder again."
            ) from error
        self._copies.append(copy)
        return loaded
