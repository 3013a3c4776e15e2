"""Mosaic Streaming on uncompressed local shards, behind PyTorch's loader."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from suite import readers, workloads
from suite.race import Turn


def stream(workload: str) -> Iterator[Turn]:
    """Its class for local shards, which is faster than `StreamingDataset`."""
    # Its ready-made image datasets, which are not used here, would need torchvision and so a CUDA build of PyTorch.
    for unused in ("streaming.vision", "streaming.multimodal", "streaming.text"):
        sys.modules.setdefault(unused, ModuleType(unused))
    from streaming import LocalDataset
    from torch.utils.data import DataLoader

    folder = workloads.cached(f"{workload}-mds", lambda f: _write(workload, f), __file__, readers.__file__)
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True, "collate_fn": _stacked}
    loader = DataLoader(LocalDataset(str(folder)), readers.BATCH_ROWS, **options)
    return readers.timed(lambda: loader, readers.unpacked)


def _stacked(rows: list[dict]) -> workloads.Rows:
    """Faster than PyTorch's own, which makes a tensor of each row."""
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _write(workload: str, folder: Path) -> None:
    from streaming import MDSWriter

    rows = list(readers.each_row(workloads.rows(workload)))
    # An array of a declared type and shape is stored without a header.
    kinds = {
        name: f"ndarray:{value.dtype}:{','.join(map(str, value.shape))}" if value.shape else str(value.dtype)
        for name, value in rows[0].items()
    }
    with MDSWriter(out=str(folder), columns=kinds) as writer:
        for row in rows:
            writer.write(row)
