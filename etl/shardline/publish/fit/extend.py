"""Makes a transform that only adds tokens to another. It takes over that one's graph, and so needs no TensorFlow."""

from dataclasses import replace

from shardline.formats import paths
from shardline.formats.transform import FittedTransform
from shardline.publish import id_table
from shardline.publish.fit import archive
from shardline.publish.recipe import Refit
from shardline.store import Store


def extend_transform(base: FittedTransform, refit: Refit, store: Store, run_id: str) -> None:
    recipe = refit.recipe
    sizes = {name: replace(base.features[name], vocabulary_size=size) for name, size in recipe.sizes.items()}
    fitted = replace(
        base, id=recipe.id, recipe=recipe, features=base.features | sizes, reasons=refit.reasons, run=run_id
    )
    if not store.exists(paths.transform_archive(recipe.id)):
        with store.scratch() as scratch:
            with archive.opened(store, base.id) as members:
                members.extractall(out := scratch / "out")
            id_table.extend_table(out / id_table.ASSET, base.recipe, recipe, refit.tokens)
            archive.offer(store, fitted, refit.tokens, out)
    archive.unpack(store, recipe.id)
