"""A transform as one file. Identical fits differ in their bytes, so racing fitters all unpack the first one."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from shardline.formats import paths
from shardline.formats.transform import FittedTransform, Tokens
from shardline.publish.recipe import Refit
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.wording import Control, Message

GRAPH = "out"


def provide(store: Store, refit: Refit, make: Callable[[Path], FittedTransform]) -> None:
    """Puts a refit's transform in the store. Unless it has an archive, `make` fills `GRAPH` in a scratch folder."""
    if not store.exists(paths.transform_archive(refit.recipe.id)):
        with store.scratch() as scratch:
            _offer(store, make(scratch), refit.tokens, scratch / GRAPH)
    unpack(store, refit.recipe.id)


def _offer(store: Store, fitted: FittedTransform, tokens: Mapping[str, Tokens], graph: Path) -> None:
    """Stores the folder of a graph, with its vocabularies and description, unless the transform has an archive."""
    for name, vocabulary in fitted.recipe.vocabularies.items():
        (graph / vocabulary.file).parent.mkdir(exist_ok=True)
        (graph / vocabulary.file).write_bytes(tokens[name].content)
    (graph / paths.TRANSFORM_JSON).write_text(fitted.dumps(), "utf-8")
    # Higher levels take seconds on millions of tokens.
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members:
        for file in sorted(graph.rglob("*")):
            members.write(file, file.relative_to(graph))
    store.create(paths.transform_archive(fitted.id), content.getvalue())


@contextmanager
def opened(store: Store, transform_id: str) -> Iterator[zipfile.ZipFile]:
    path, cure = paths.transform_archive(transform_id), Message("Restore it from a backup, or ", Control("refit"), ".")
    if not store.exists(path):
        raise DamagedFileError(Message(f"{store.url_of(path)} is missing from the store. ", cure), path)
    try:
        with store.open(path) as file, zipfile.ZipFile(file) as members:
            yield members
    except (zipfile.BadZipFile, zlib.error):
        raise DamagedFileError(Message(f"{store.url_of(path)} is damaged. ", cure), path) from None


def unpack(store: Store, transform_id: str) -> None:
    with opened(store, transform_id) as members:
        for name in sorted(members.namelist(), key=lambda name: name == paths.TRANSFORM_JSON):
            if not name.endswith("/"):
                store.write(f"{paths.transform(transform_id)}/{name}", members.read(name))
