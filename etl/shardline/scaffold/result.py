"""What `init` returns."""

from dataclasses import dataclass

from shardline.results import Result
from shardline.spec.base import SpecKeys


@dataclass(frozen=True)
class InitResult(Result):
    dataset: str
    spec: str
    suite: str | None
    rows: int
    """How many rows were sampled."""
    columns: dict[str, SpecKeys]
    partition: SpecKeys | None
    notes: list[str]
