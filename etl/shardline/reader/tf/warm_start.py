"""Starts a Keras model from the weights of one that was trained on an earlier release."""

from typing import Any

import numpy as np

from shardline.errors import UsageError

_SAME_CODE = "Build both with the same code, each from its own release."


def warm_start(model: Any, earlier: Any) -> None:
    """Copies the weights of `earlier` into `model`, whose embeddings, and outputs over labels, may have grown.

    Tokens keep their ids in later releases, so old ids get their old weights, and new ones keep their initial values.
    If the models do not fit, nothing is copied.
    """
    copies = []
    for layer, old_layer in _pairs(model, earlier):
        for weight, old in zip(_own_weights(layer), _own_weights(old_layer), strict=True):
            _check_growth(layer, tuple(weight.shape), tuple(old.shape))
            copies.append((weight, old))
    for weight, old in copies:
        values = np.array(weight.numpy())
        values[tuple(map(slice, old.shape))] = old.numpy()
        weight.assign(values)


def _pairs(model: Any, earlier: Any) -> list[tuple[Any, Any]]:
    """Layers go by name where both models have the same names, and else by order, since Keras numbers them anew."""
    layers, old_layers = _weighted_layers(model, "model"), _weighted_layers(earlier, "earlier model")
    if len(layers) != len(old_layers):
        raise UsageError(
            f"The model has {len(layers)} layers with weights, and the earlier one {len(old_layers)}. {_SAME_CODE}"
        )
    by_name = {layer.name: layer for layer in old_layers}
    if sorted(by_name) == sorted(layer.name for layer in layers):
        old_layers = [by_name[layer.name] for layer in layers]
    pairs = list(zip(layers, old_layers, strict=True))
    for layer, old in pairs:
        if (type(layer).__name__, len(_own_weights(layer))) != (type(old).__name__, len(_own_weights(old))):
            raise UsageError(f"The layer {layer.name!r} is not like the earlier model's {old.name!r}. {_SAME_CODE}")
    return pairs


def _weighted_layers(model: Any, what: str) -> list[Any]:
    if not hasattr(model, "_flatten_layers"):
        raise UsageError(f"The {what} is a {type(model).__name__}. Give a Keras 3 model.")
    # `layers` does not reach into a layer that is no model.
    layers = model._flatten_layers()
    if not (weighted := [layer for layer in layers if _own_weights(layer)]):
        raise UsageError(f"The {what} has no weights yet. Call it on a batch first.")
    return weighted


def _own_weights(layer: Any) -> list[Any]:
    inner = {id(weight) for part in layer._flatten_layers(include_self=False) for weight in part.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def _check_growth(layer: Any, shape: tuple[int, ...], old: tuple[int, ...]) -> None:
    import keras

    if shape == old:
        return
    change = f"The weights of {layer.name!r} go from {list(old)} to {list(shape)}"
    if len(shape) != len(old) or any(np.less(shape, old)):
        raise UsageError(f"{change}, but they can only grow. Give the newer model first.")
    if isinstance(layer, keras.layers.Embedding) and shape[1:] != old[1:]:
        raise UsageError(f"{change}, but an embedding can only gain rows. {_SAME_CODE}")
    if isinstance(layer, keras.layers.Dense) and len(shape) == 2 and shape[0] != old[0] and not _reads_an_input(layer):
        raise UsageError(
            f"{change}, and which of its inputs are new cannot be told. Give a `multi_hot` feature a Dense layer of "
            "its own, straight after its Input."
        )


def _reads_an_input(layer: Any) -> bool:
    import keras

    history = getattr(getattr(layer, "input", None), "_keras_history", None)
    return history is not None and isinstance(history.operation, keras.layers.InputLayer)
