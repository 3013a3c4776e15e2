"""Between a trainee and a checkpoint's files."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.serving import Array
from trimtab.serving.recipe import weights_sha256
from trimtab.training.blocks import ShardState
from trimtab.training.checkpoints.files import LATE, RESULT, SHARED, Arrays, Checkpoint, replica_file
from trimtab.training.trainee import Replica, Trainee

_OPTIONAL = ("smoothed", "best", "late")


def write_replicas(trainee: Trainee, checkpoint: Checkpoint) -> None:
    for key, replica in trainee.replicas.items():
        arrays = state_arrays(replica.state)
        if replica.weights is not None:
            arrays |= {"weights": replica.weights, "rows": replica.rows, "loss_sum": replica.loss_sum}
        checkpoint.write(replica_file(key), arrays)


def finish(trainee: Trainee, checkpoint: Checkpoint, replicas: Iterable[int], may_end: bool) -> None:
    """Writes what all workers hold alike, and commits. `replicas` are the keys of all workers, already written.

    Where training `may_end`, the checkpoint also gets the weights to publish.
    """
    progress, files = trainee.progress, []
    progress.callbacks, progress.xla = trainee.callbacks.state(), trainee.trainer.uses_xla
    progress.weights_sha256 = None
    trainee.clock.book(progress)
    if progress.status != "diverged":
        held = {"weights": trainee.weights, "velocity": trainee.outer.velocity}
        held |= {name: flat for name in _OPTIONAL if (flat := getattr(trainee, name)) is not None}
        checkpoint.write(SHARED, held)
        files += [SHARED, *map(replica_file, replicas)]
    if may_end:
        if trainee.late is not None:
            checkpoint.write(LATE, numbered(trainee.keras_weights(trainee.late)))
            files.append(LATE)
        weights = trainee.keras_weights(trainee.result if trainee.best is None else trainee.best)
        checkpoint.write(RESULT, numbered(weights))
        files.append(RESULT)
        progress.weights_sha256 = weights_sha256(weights)
    checkpoint.commit(progress, files, trainee.saved)


def restore(trainee: Trainee, checkpoint: Checkpoint) -> None:
    trainee.progress, trainee.saved = checkpoint.progress(), checkpoint
    if trainee.progress.status == "diverged":
        return
    held = checkpoint.read(SHARED)
    trainee.weights, trainee.outer.velocity = held["weights"], held["velocity"]
    for name in _OPTIONAL:
        setattr(trainee, name, held.get(name))
    trainee.callbacks.restore(trainee.progress.callbacks)
    trainee.follow_freezing()
    for key, replica in trainee.replicas.items():
        arrays = checkpoint.read(replica_file(key))
        state = state_tensors(arrays, replica.state)
        fed = int(arrays.get("rows", 0)), float(arrays.get("loss_sum", 0))
        trainee.replicas[key] = Replica(state, arrays.get("weights"), *fed)


def state_arrays(state: ShardState) -> dict[str, Any]:
    return {f"state_{index}": value.numpy() for index, value in enumerate(state)}


def state_tensors(arrays: Arrays, likes: ShardState) -> ShardState:
    return [tf.constant(_typed(arrays[f"state_{index}"], like)) for index, like in enumerate(likes)]


def numbered(weights: Sequence[Array]) -> dict[str, Array]:
    """The weights under the names that `dump_weights` gives them."""
    return {f"arr_{index}": array for index, array in enumerate(weights)}


def _typed(array: Array, like: tf.Tensor) -> Array:
    """NumPy stores a type that it does not know, such as bfloat16, as raw bytes."""
    return array.view(np.dtype(like.dtype.as_numpy_dtype)) if array.dtype.kind == "V" else array
