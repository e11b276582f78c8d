"""One of two PyTorch ranks, of which the second has made more passes. It prints what its loaders gave."""

import json
import sys

import torch

from shardline.errors import UsageError
from shardline.reader import open_release

folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/group", rank=rank, world_size=2)
release, keywords = open_release(f"{folder}/data@1"), {"label": "y", "columns": ["id", "floats", "text"]}
loader = release.dataloader("train", 4, num_workers=2, **keywords)
for _ in range(2 * rank):
    list(loader)

passes, positions = [[], []], []
for batches in passes:
    for features, y in loader:
        torch.distributed.all_reduce(y.sum())  # hangs unless both take the step
        batches.append(features["id"].tolist())
        positions.append(json.dumps(release.position(loader, len(positions) + 1)))
found = {"passes": passes, "length": len(loader), "resumed": []}
found["kinds"] = {name: str(getattr(one, "dtype", type(one).__name__)) for name, one in (features | {"y": y}).items()}
for position in map(json.loads, positions):
    resumed = release.dataloader("train", 4, resume=position, **keywords)
    found["resumed"].append([batch["id"].tolist() for _ in range(position["epoch"], 2) for batch, _ in resumed])
try:
    open_release(f"{folder}/data").dataloader("train", 4)
except UsageError as error:
    found["unpinned"] = str(error)
print(json.dumps(found))
torch.distributed.destroy_process_group()
