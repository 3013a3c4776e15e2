"""Trains with DistributedDataParallel on three ranks, and has each write what it was fed."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader

import trimtab

RANKS = 3
LOADERS = [{}, {"num_workers": 3}, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}]


def train(rank, rows, folder):
    meeting = f"file://{folder}/meeting"
    distributed.init_process_group("gloo", meeting, timedelta(seconds=300), RANKS, rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer, loader = torch.optim.SGD(model.parameters(), 0.1), DataLoader(rows, batch_size=None, **LOADERS[rank])
    epochs = [[], []]
    for batches in epochs:
        for features, label in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(features["x"])[:, 0], label).backward()  # Waits for the other ranks.
            optimizer.step()
            batches.append(features["id"].tolist())
    fed = {"epochs": epochs, "length": len(loader), "weights": model.module.weight[0].tolist()}
    (folder / f"{rank}.json").write_text(json.dumps(fed | {"position": rows.position(0)}))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    import torch._dynamo  # An optimizer imports it, which each rank would pay for.

    # Made before there is a group, so that the ranks share it.
    rows = trimtab.open_dataset(sys.argv[1]).to_torch(10, label="y")
    torch.multiprocessing.start_processes(train, (rows, Path(sys.argv[2])), RANKS, start_method="fork")
