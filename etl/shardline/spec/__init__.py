"""What the user declares: the dataset's spec and its suite. Nothing here touches data."""

from shardline.spec.column import Column
from shardline.spec.dataset import Spec
from shardline.spec.load import load_spec, parse_spec
from shardline.spec.windows import ALL, Partitioning

__all__ = ["ALL", "Column", "Partitioning", "Spec", "load_spec", "parse_spec"]
