"""Reads a release as tf.data or NumPy arrays. It needs the dataset's folder, and no catalog."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardline.reader.core.options import require_tensorflow

if TYPE_CHECKING:
    from shardline.reader import image
    from shardline.reader.meter import InputMeter
    from shardline.reader.release import Release, open_release
    from shardline.reader.tf.warm_start import warm_start

__all__ = ["InputMeter", "Release", "image", "open_release", "warm_start"]

_HOMES = {"InputMeter": "meter", "Release": "release", "open_release": "release", "warm_start": "tf.warm_start"}


def __getattr__(name: str) -> Any:
    # `image` imports TensorFlow, and whoever uses only `core` needs none of these.
    if name == "image":
        require_tensorflow(name)
        return import_module(f"{__name__}.image")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
