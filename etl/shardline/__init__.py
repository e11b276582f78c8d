"""Versioned, validated TFRecord datasets from one YAML file.

Public: the names in `__all__` here, in `shardline.errors`, `shardline.reader`, `shardline.sources` and
`shardline.airflow`. Every other module is private and may change in any version.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardline.pipeline.api import run

__version__ = "0.1.0"
__all__ = ["run"]


def __getattr__(name: str) -> Any:
    # Training jobs import this package for the reader, and have none of the writer's dependencies.
    if name == "run":
        from shardline.pipeline.api import run

        return run
    raise AttributeError(f"module 'shardline' has no attribute {name!r}")
