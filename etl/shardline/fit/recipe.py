"""Everything that decides a transform's graph, as data. A transform's id is a digest of it."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from shardline.digest import digest, file_sha256
from shardline.errors import UsageError
from shardline.manifest import Feature
from shardline.records import Record
from shardline.spec import Column, Spec
from shardline.store import Store, paths

DESCRIPTION = "transform.json"
_UNRELATED_KEYS = ("from", "optional", "on_null", "path", "max_pixels")


class Scale(Record):
    """A column's training statistics."""

    mean: float
    std: float
    min: float
    max: float
    boundaries: list[float] = []


class Vocabulary(Record):
    file: str  # a JSON list of its tokens, as text, in the transform's folder
    reserved: int  # ids before the first token
    tokens: int
    sha256: str


class Recipe(Record):
    columns: dict[str, dict[str, Any]]
    """The settings of each raw input."""
    timezone: str
    preprocess: str | None
    training: str
    scales: dict[str, Scale]
    vocabularies: dict[str, Vocabulary]
    numbering: dict[str, str]
    """Each column's vocabulary. Both keep columns that have left the spec, in case they come back."""

    @property
    def id(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def written(self) -> list[str]:
        return [name for name, settings in self.columns.items() if settings.get("role") != "ignore"]

    def ids(self, tokens: Mapping[str, list[str]]) -> dict[str, list[str | None]]:
        """For each vocabulary column, a list whose index is the id."""
        used = {c: self.numbering[c] for c in self.written if self.columns[c].get("transform") == "vocabulary"}
        return {c: [*[None] * self.vocabularies[name].reserved, *tokens[name]] for c, name in used.items()}


class Input(Record):
    """A raw input of the graph."""

    type: str
    dtype: Literal["int64", "float32", "string"]
    shape: list[int | None]


class Fitted(Record):
    """`transform.json`: a recipe, and what building its graph showed."""

    id: str
    recipe: Recipe
    inputs: dict[str, Input]
    features: dict[str, Feature]
    needs: dict[str, list[str]]
    """The inputs that each feature is computed from."""
    analyzed: list[str]
    """The inputs that the user's analyzers read."""
    reasons: list[str]
    run: str

    @property
    def images(self) -> list[str]:
        """The inputs that are staged as paths, and that the graph takes as files."""
        return [name for name, raw in self.inputs.items() if raw.type == "image"]

    @classmethod
    def load(cls, store: Store, transform_id: str) -> "Fitted":
        return cls.model_validate_json(store.read(description_path(transform_id)))

    def tokens(self, store: Store) -> dict[str, list[str]]:
        folder = paths.transform(self.id)
        return {name: json.loads(store.read(f"{folder}/{v.file}")) for name, v in self.recipe.vocabularies.items()}


def description_path(transform_id: str) -> str:
    """Written last, so a transform that has it is whole."""
    return f"{paths.transform(transform_id)}/{DESCRIPTION}"


def input_columns(spec: Spec) -> dict[str, Column]:
    return spec.columns if spec.preprocess else spec.written_columns


def column_settings(spec: Spec) -> dict[str, dict[str, Any]]:
    dumps = {
        name: column.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        for name, column in input_columns(spec).items()
    }
    return {name: {k: v for k, v in dump.items() if k not in _UNRELATED_KEYS} for name, dump in dumps.items()}


def preprocess_target(spec: Spec) -> tuple[str, str]:
    """The file, relative to the spec, and the function's name."""
    file, _, function = (spec.preprocess or "").rpartition(":")
    return (file, function) if file else (function, "preprocessing_fn")


def preprocess_fingerprint(spec: Spec) -> str | None:
    if spec.preprocess is None:
        return None
    file, function = preprocess_target(spec)
    try:
        return digest(file_sha256(spec.path_of(file)), function)
    except OSError as error:
        raise UsageError(
            f"{spec.file}: preprocess: cannot read {spec.path_of(file)} ({error.strerror}). "
            "Give file.py:function, with the file relative to the spec."
        ) from None


def builtin_features(spec: Spec, recipe: Recipe) -> dict[str, Feature]:
    features, contents = {}, spec.contents
    for name, column in spec.written_columns.items():
        size = column.buckets and column.buckets + 1
        if column.transform == "vocabulary":
            vocabulary = recipe.vocabularies.get(recipe.numbering.get(name, ""))
            size = column.reserved_ids + (vocabulary.tokens if vocabulary else 0)
        dtype = column.raw_dtype if column.transform == "keep" else "float32" if size is None else "int64"
        role: Literal["feature", "label"] = "label" if column.role == "label" else "feature"
        features[name] = Feature(dtype, column.raw_shape, role, size, contents.get(name))
    return features
