"""A worker's batches as a PyTorch DataLoader. Only `Release.dataloader` imports it."""

import os
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch


class ArrayBatches(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def __len__(self) -> int: ...


def own_rank() -> tuple[int, int]:
    """This process's (rank, count). A launcher's variables tell them even before the process group exists."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


class _IterableBatches(torch.utils.data.IterableDataset):
    def __init__(self, batches: ArrayBatches) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


class Loader(torch.utils.data.DataLoader):
    """It starts no processes, since the reader's threads work ahead. So its steps are the reading's own."""

    def __init__(self, batches: ArrayBatches, *, pin_memory: bool) -> None:
        super().__init__(_IterableBatches(batches), batch_size=None, collate_fn=_as_tensors, pin_memory=pin_memory)

    def __len__(self) -> int:
        return len(self.dataset.batches)


def _as_tensors(batch: Any) -> Any:
    """Text stays bytes, and a ragged list becomes a list of tensors."""
    if isinstance(batch, tuple):
        return tuple(map(_as_tensors, batch))
    if isinstance(batch, dict):
        return {name: _as_tensors(values) for name, values in batch.items()}
    if isinstance(batch, bytes):
        return batch
    if batch.dtype == object:
        return [_as_tensors(row) for row in batch]
    return torch.from_numpy(np.require(batch, requirements="W"))
