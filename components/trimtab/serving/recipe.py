"""All that is needed to build a model again, and its weights on disk."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import Array


@dataclass(frozen=True)
class Recipe:
    name: str
    build: str
    params: dict[str, Any]
    code: str
    """The folder of the builder's code; empty for a built-in."""
    seed: int
    steps_per_epoch: int
    batch_size: int = 0
    """0 stands for `train.batch_size`."""
    epochs: int = 0
    """Those that it was to train for; 0 where that is not known."""
    existing: dict[str, Any] | None = None
    """For a model with inputs of its own: its `file`, `code`, `trust` and `classes`, and a file of first `weights`."""


def dump_weights(weights: Sequence[Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *weights)
    return buffer.getvalue()


def load_weights(data: bytes) -> list[Array]:
    with np.load(io.BytesIO(data), allow_pickle=False) as stored:
        return [stored[f"arr_{index}"] for index in range(len(stored.files))]


def weights_sha256(weights: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in weights:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
