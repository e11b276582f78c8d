"""Reads a transform's description and vocabularies from the store."""

from collections.abc import Collection

from shardline.formats import paths
from shardline.formats.transform import FittedTransform, Tokens
from shardline.store import Store
from shardline.store.base import DamagedFileError


def load_transform(store: Store, transform_id: str) -> FittedTransform:
    path = paths.transform_description(transform_id)
    return FittedTransform.loads(store.read(path), store.url_of(path))


def load_tokens(store: Store, fitted: FittedTransform, only: Collection[str] | None = None) -> dict[str, Tokens]:
    """Each vocabulary's tokens. A changed file is refused, since the next refit would renumber by it."""
    tokens = {}
    for name, vocabulary in fitted.recipe.vocabularies.items():
        if only is not None and name not in only:
            continue
        tokens[name] = Tokens(store.read(path := f"{paths.transform(fitted.id)}/{vocabulary.file}"), vocabulary.tokens)
        if tokens[name].sha256 != vocabulary.sha256:
            raise DamagedFileError(f"{store.url_of(path)} is damaged. Run `shardline verify --repair`.", path)
    return tokens
