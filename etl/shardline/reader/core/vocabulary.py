"""A feature's tokens, from the files beside the release's transform."""

import json
from typing import Any

from shardline.errors import UsageError, suggest
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform
from shardline.formats.values import dtype_of, element_of
from shardline.reader.core.folder import Folder


def fitted_transform(folder: Folder, manifest: Manifest) -> FittedTransform:
    path = f"{manifest.transform.path}/{paths.TRANSFORM_JSON}"
    return FittedTransform.loads(folder.read(path), folder.url_of(path))


def read_vocabulary(folder: Folder, manifest: Manifest, name: str) -> list[Any]:
    recipe = fitted_transform(folder, manifest).recipe
    if (vocabulary := recipe.numbered.get(name)) is None:
        raise UsageError(f"{name!r} has no `transform: vocabulary`. {suggest(name, recipe.numbered)}")
    tokens = json.loads(folder.read(f"{manifest.transform.path}/{vocabulary.file}"))
    is_text = dtype_of(element_of(recipe.columns[name]["type"])) == "string"
    return [*[None] * vocabulary.reserved, *(token if is_text or token is None else int(token) for token in tokens)]
