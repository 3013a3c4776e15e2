"""Between a trainee and a checkpoint's files.

Beside `weights`, `model.npz` has the outer optimizer's `velocity`, which is empty for zeros, and the `smoothed`, `best`
and `late` weights where they are needed. In the middle of a round, a replica's file also has its own `weights`, `rows`
and `loss_sum`, and each embedding's marks of touched rows. Under `hop` and `sync` there is only `replica-0.npz`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.serving import Array
from trimtab.serving.recipe import weights_sha256
from trimtab.training.blocks import ShardState
from trimtab.training.checkpoints.files import LATE, RESULT, SHARED, Checkpoint, InParts, Written, replica_file
from trimtab.training.trainee import Replica, Trainee
from trimtab.training.weights import BUCKET_VALUES, Weights


def write_replicas(trainee: Trainee, checkpoint: Checkpoint) -> None:
    def arrays(replica: Replica) -> Written:
        yield from state_arrays(replica.state if replica.weights else replica.state[: trainee.trainer.lasting])
        if replica.weights:
            yield "weights", flat(trainee, replica.weights)
            yield from {"rows": np.array(replica.rows), "loss_sum": np.array(replica.loss_sum)}.items()

    for key, replica in trainee.replicas.items():
        checkpoint.write(replica_file(key), arrays(replica))


def finish(trainee: Trainee, checkpoint: Checkpoint, replicas: Iterable[int], may_end: bool) -> None:
    """Writes what all workers hold alike, and commits. `replicas` are the keys of all workers, already written.

    Where training `may_end`, the checkpoint also gets the weights to publish.
    """
    progress, files = trainee.progress, []
    progress.callbacks, progress.xla = trainee.callbacks.state(), trainee.trainer.uses_xla
    progress.weights_sha256 = None
    trainee.clock.book(progress)
    if progress.status != "diverged":
        best = trainee.best or _saved_best(trainee)
        checkpoint.write(SHARED, _shared(trainee, None if may_end else best))
        files += [SHARED, *map(replica_file, replicas)]
        if may_end:
            if trainee.late:
                checkpoint.write(LATE, numbered(trainee.keras_weights(trainee.late)))
                files.append(LATE)
            weights = trainee.keras_weights(best or trainee.result)
            checkpoint.write(RESULT, numbered(weights))
            files.append(RESULT)
            progress.weights_sha256 = weights_sha256(part for tensor in weights for part in _in_parts(tensor).parts)
    checkpoint.commit(progress, files, trainee.saved)


def note_saved(trainee: Trainee, checkpoint: Checkpoint) -> None:
    """Lets go of what only the checkpoint needs."""
    trainee.saved, trainee.best = checkpoint, None
    if not _is_in_an_epoch(trainee):
        trainee.smoothed = None


def restore(trainee: Trainee, checkpoint: Checkpoint) -> None:
    trainee.progress, trainee.saved = checkpoint.progress(), checkpoint
    if trainee.progress.status == "diverged":
        return
    trainee.callbacks.restore(trainee.progress.callbacks)
    trainee.follow_freezing()
    trainee.forget_loaded()
    trainer, trainee.smoothed, trainee.late = trainee.trainer, None, None
    for name, array in checkpoint.arrays(
        SHARED, ["weights", "velocity", "late", *["smoothed"] * _is_in_an_epoch(trainee)]
    ):
        if name != "velocity":
            setattr(trainee, name, trainer.layout.of_flat(_tensor(array)))
        elif any(array.shape):
            trainee.outer.go_on_from(trainer.layout.of_flat(_tensor(array)))
    for key, replica in trainee.replicas.items():
        state, others = state_tensors(checkpoint.arrays(replica_file(key)), replica.state, trainer.lasting)
        weights = trainer.layout.of_flat(others["weights"]) if "weights" in others else None
        fed = int(others.get("rows", 0)), float(others.get("loss_sum", 0))
        trainee.replicas[key] = Replica(trainer.seeded(state, trainee.seed_place), weights, *fed)


def flat(trainee: Trainee, weights: Sequence[tf.Tensor | None]) -> InParts:
    return InParts((trainee.trainer.layout.size,), np.float32, trainee.trainer.layout.parts(weights))


def state_arrays(state: ShardState) -> Written:
    return ((f"state_{index}", _in_parts(value)) for index, value in enumerate(state))


def state_tensors(
    arrays: Iterable[tuple[str, InParts]], likes: ShardState, lasting: int
) -> tuple[ShardState, dict[str, tf.Tensor]]:
    """Also returns the other arrays. Beyond the first `lasting`, what the file lacks is zeros."""
    state, others = {index: tf.zeros_like(likes[index]) for index in range(lasting, len(likes))}, {}
    for name, array in arrays:
        if name.startswith("state_"):
            if (index := int(name.removeprefix("state_"))) < len(likes):
                state[index] = _tensor(array, likes[index].dtype)
        else:
            others[name] = _tensor(array)
    return [state[index] for index in range(len(likes))], others


def numbered(weights: Sequence[tf.Tensor]) -> Written:
    """The weights under the names that `dump_weights` gives them."""
    return ((f"arr_{index}", _in_parts(tensor)) for index, tensor in enumerate(weights))


def _in_parts(tensor: tf.Tensor) -> InParts:
    def parts() -> Iterator[Array]:
        if (size := tensor.shape.num_elements()) <= BUCKET_VALUES:
            yield np.asarray(tensor)
        else:
            values = tf.reshape(tensor, [-1])
            yield from (values[start : start + BUCKET_VALUES].numpy() for start in range(0, size, BUCKET_VALUES))

    return InParts(tuple(tensor.shape), tensor.dtype.as_numpy_dtype, parts())


def _is_in_an_epoch(trainee: Trainee) -> bool:
    return any(trainee.progress.position[1:])


def _shared(trainee: Trainee, best: Weights | None) -> Written:
    velocity = trainee.outer.velocity
    yield "velocity", flat(trainee, velocity) if any(one is not None for one in velocity) else np.zeros(0, np.float32)
    smoothed = trainee.smoothed if _is_in_an_epoch(trainee) else None
    for name, weights in {"weights": trainee.weights, "smoothed": smoothed, "best": best, "late": trainee.late}.items():
        if weights:
            yield name, flat(trainee, weights)


def _saved_best(trainee: Trainee) -> Weights | None:
    """A checkpoint with weights to publish has them only there."""
    if not (trainee.progress.best_epoch and trainee.saved):
        return None
    layout = trainee.trainer.layout
    for _, best in trainee.saved.arrays(SHARED, ["best"]):
        return layout.of_flat(_tensor(best))
    pairs = zip(trainee.saved.arrays(RESULT), trainee.network.model.weights, strict=True)
    floats = (_tensor(array, like.dtype) for (_, array), like in pairs if "float" in like.dtype)
    return layout.of_flat(tf.concat([tf.reshape(tf.cast(values, tf.float32), [-1]) for values in floats], 0))


def _tensor(array: InParts, dtype: Any = None) -> tf.Tensor:
    """NumPy stores a type that it does not know, such as bfloat16, as raw bytes. `dtype` says what those are."""
    kind = tf.as_dtype(dtype).as_numpy_dtype if np.dtype(array.dtype).kind == "V" else array.dtype
    return tf.reshape(tf.concat([tf.identity(part.view(kind)) for part in array.parts], 0), array.shape)
