"""Reads a transform's description and vocabularies from the store."""

import json

from shardline.formats import paths
from shardline.formats.transform import FittedTransform
from shardline.store import Store


def load_transform(store: Store, transform_id: str) -> FittedTransform:
    path = paths.transform_description(transform_id)
    return FittedTransform.loads(store.read(path), store.url_of(path))


def load_tokens(store: Store, fitted: FittedTransform) -> dict[str, list[str]]:
    """Each vocabulary's tokens, in the order of their ids."""
    folder = paths.transform(fitted.id)
    vocabularies = fitted.recipe.vocabularies
    return {name: json.loads(store.read(f"{folder}/{found.file}")) for name, found in vocabularies.items()}
