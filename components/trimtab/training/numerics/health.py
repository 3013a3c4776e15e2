"""Warns of a model that is finite but unwell: one with dead ReLUs, or with weights that explode.

A ReLU is seen where it is a layer, a layer's `activation` or an operation of a functional model, and not inside a
user's own `call`.
"""

import math
import traceback
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trimtab.dataset.reader import Dataset
from trimtab.serving import Array
from trimtab.serving.keras_internals import all_layers
from trimtab.training.feeding import Feeder
from trimtab.training.group import PEER_LOST
from trimtab.training.numerics import watching
from trimtab.training.numerics.faults import HealthWarning
from trimtab.training.trainee import Trainee

_DEAD_SHARE = 0.9  # Sound networks leave half of a deep layer's units unused.
_CONFIRMING_ROWS, _MOST_CONFIRMING_BATCHES = 2048, 64
_GROWTH, _GROWTH_AS_LOSS_RISES = 100, 10
_RELUS = (keras.activations.relu, keras.activations.relu6, tf.nn.relu, tf.nn.relu6)


def new_warnings(trainee: Trainee, rows: Dataset, is_last: bool, is_loaded: bool) -> list[HealthWarning]:
    """Call it once an epoch is in the history. Each kind is told once. `is_loaded` if Keras holds the epoch's result.

    ReLUs cost a forward pass, so they are looked at after epochs 1, 4, 16 and so on, and after the last.
    """
    epoch, told = len(trainee.progress.history), {warning.kind for warning in trainee.progress.warnings}
    checks = [] if "exploding_norm" in told else [_exploding_norm]
    is_due = is_last or (epoch.bit_count() == 1 and epoch.bit_length() % 2)
    if is_due and "dead_relu" not in told and any(map(_is_relu, _operations(trainee.network.model))):
        if not is_loaded:
            trainee.load(trainee.result)
        checks.append(_dead_relu)
    found = []
    for check in checks:
        try:
            found.append(check(trainee, rows, epoch))
        except PEER_LOST:
            raise
        except Exception:  # Outside a graph a sound model may fail, or take too much memory. It must train on.
            print(f"A check of the health of '{trainee.name}' failed and is left out:\n{traceback.format_exc()}")
    return [warning for warning in found if warning]


def _exploding_norm(trainee: Trainee, rows: Dataset, epoch: int) -> HealthWarning | None:
    sizes, first = trainee.trainer.layout.sizes(trainee.result), trainee.first_sizes
    *earlier, loss = (entry["loss"] for entry in trainee.progress.history)
    loss_rises = bool(earlier) and loss - min(earlier) > abs(min(earlier))
    limit = _GROWTH_AS_LOSS_RISES if loss_rises else _GROWTH
    growth = sizes / np.maximum(first, 1)  # Weights that start near 0 grow many times over in any run.
    worst = int(growth.argmax())
    if growth[worst] < limit or sizes[worst] < limit * _label_size(trainee, rows):
        return None
    name = trainee.trainer.shared[worst].path
    rise = f", and the loss has risen from {min(earlier):.3g} to {loss:.3g}" if loss_rises else ""
    message = (
        f"The norm of {name} is exploding: its root mean square has gone from {first[worst]:.3g} to "
        f"{sizes[worst]:.3g}{rise}. Try a lower learning rate, clipnorm or weight decay."
    )
    return HealthWarning(kind="exploding_norm", epoch=epoch, name=name, message=message)


def _label_size(trainee: Trainee, rows: Dataset) -> float:
    """A label that is not standardised needs weights as large as itself."""
    if not (labels := [label for label in trainee.network.encoding.labels if not label.values]):
        return 1.0
    stored = rows.read(rows.row_groups()[0], rows.fields([label.name for label in labels]))
    return max(float(np.nanmax(np.abs(one.fed(one.decoded(stored[one.name]))), initial=1)) for one in labels)


def _dead_relu(trainee: Trainee, rows: Dataset, epoch: int) -> HealthWarning | None:
    # One batch that is at hand clears a sound model. Only a suspect is tried on more rows.
    if trainee.last_block and not _dead_layers(trainee, [trainee.last_block]):
        return None
    feeder, size = Feeder(trainee.network.encoding), trainee.batch_size
    count = min(_MOST_CONFIRMING_BATCHES, math.ceil(_CONFIRMING_ROWS / size))
    with closing(rows.batches(size, feeder.names)) as batches:
        dead = _dead_layers(trainee, (feeder.block(batch, 1) for batch in islice(batches, count)))
    if not dead:
        return None
    name, fires = next(iter(dead.items()))
    message = (
        f"{np.count_nonzero(~fires)} of the {len(fires)} ReLU units of {name} are dead: they give 0 for all of "
        f"{min(rows.num_rows, count * size):,} training rows, and so no longer learn. Try a lower learning rate, "
        "standardised inputs, or leaky_relu."
    )
    return HealthWarning(kind="dead_relu", epoch=epoch, name=name, message=message)


def _dead_layers(trainee: Trainee, blocks: Iterable[Sequence[tf.Tensor]]) -> dict[str, Array]:
    """For each, whether each unit (or channel) fired on any block's first batch."""
    network, fires = trainee.network, dict[tuple[str, int], Array]()

    def see(layer: Any, path: str, outputs: Any) -> None:
        for output in watching.float_tensors(outputs) if _is_relu(layer) else ():
            if tf.executing_eagerly() and output.shape.rank > 1:
                fired = (output.numpy() != 0).reshape(-1, output.shape[-1]).any(axis=0)
                fires[path, len(fired)] = fired | fires.get((path, len(fired)), False)

    feeder = Feeder(network.encoding)
    with watching.layer_outputs(see):
        for block in blocks:
            network.model(feeder.batch(network, block, 0, training=False)[0], training=False)
    return {path: fired for (path, _), fired in fires.items() if np.mean(~fired) >= _DEAD_SHARE}


def _operations(model: keras.Model) -> list[Any]:
    return [part for layer in all_layers(model) for part in (layer, *getattr(layer, "operations", ()))]


def _is_relu(layer: Any) -> bool:
    if isinstance(layer, keras.layers.ReLU):
        return not layer.negative_slope
    return type(layer).__name__ in ("Relu", "Relu6") or getattr(layer, "activation", None) in _RELUS
