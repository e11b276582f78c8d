"""Makes a transform that only adds or retires tokens. It takes over another's graph, and so needs no TensorFlow."""

from dataclasses import replace
from pathlib import Path

from shardline.formats.transform import FittedTransform
from shardline.publish import id_table
from shardline.publish.fit import archive
from shardline.publish.recipe import Refit
from shardline.store import Store


def extend_transform(base: FittedTransform, refit: Refit, store: Store, run_id: str) -> None:
    recipe = refit.recipe
    sizes = {name: replace(base.features[name], vocabulary_size=size) for name, size in recipe.sizes.items()}
    features = base.features | sizes

    def make(scratch: Path) -> FittedTransform:
        with archive.opened(store, base.id) as members:
            members.extractall(out := scratch / archive.GRAPH)
        if refit.retires:
            id_table.write_table(out / id_table.ASSET, recipe, refit.tokens)
        else:
            id_table.extend_table(out / id_table.ASSET, base.recipe, recipe, refit.tokens)
        return replace(base, id=recipe.id, recipe=recipe, features=features, reasons=refit.reasons, run=run_id)

    archive.provide(store, refit, make)
