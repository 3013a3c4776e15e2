"""What a model's outputs mean: whether they are the label's values, and logits or probabilities."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .columns import Array
from .encoder import Encoding
from .keras_internals import has_logits_behind
from .labels import side_by_side


def meaning(prediction: Sequence[Any], encoding: Encoding, fits_label: bool, gives_logits: Any) -> Array:
    """What `Network.prediction` gives, as probabilities (rows, classes) or (rows, *label shape) in the label's units.

    Outputs that do not fit the label stay as they are; several of them are flattened and joined. So are the
    predictions of several labels, for which `gives_logits` is a list.
    """
    parts = [np.asarray(part, np.float64) for part in prediction]
    if not fits_label:
        return np.hstack([p if len(parts) == 1 and p.ndim > 1 else p.reshape(len(p), -1) for p in parts])
    if encoding.heads:
        each = zip(encoding.views, parts, gives_logits, strict=True)
        return side_by_side([view.target.meaning(part, are_logits) for view, part, are_logits in each], np.float64)
    [values] = parts
    return encoding.target.meaning(values, gives_logits)


def misfit(outputs: Any, encoding: Encoding, what: str = "the model's output") -> Exception | None:
    """Why these outputs are not predictions of the label, if they are not."""
    if keras.tree.is_nested(outputs):
        return TypeError("the model must have one output, not a list or mapping of them")
    shape, label, (wanted, *others) = tuple(outputs.shape[1:]), encoding.label, encoding.target.output_shapes
    if shape in (wanted, *others):
        return None
    return ValueError(
        f"{what} has shape {shape}, but the label '{label.name}' needs {wanted}: end it with a layer of `outputs` units"
    )


def has_custom_loss(model: keras.Model) -> bool:
    """Keras's own losses broadcast, so that one accepts an output does not show that its shape is meant."""
    if any(getattr(type(model), name) is not getattr(keras.Model, name) for name in ("test_step", "compute_loss")):
        return True
    losses = [getattr(loss, "fn", loss) for loss in keras.tree.flatten(model.loss)]
    return any(callable(loss) and not getattr(loss, "__module__", "").startswith("keras.") for loss in losses)


def give_loss_all_outputs(model: keras.Model) -> None:
    """Keras would apply a single loss to each of several outputs, and want a label for each."""
    if not callable(model.loss) or type(model).compute_loss is not keras.Model.compute_loss:
        return
    function = model.loss

    class Whole(keras.losses.Loss):  # type: ignore[misc]
        def call(self, y_true: Any, y_pred: Any) -> Any:
            return function(y_true, y_pred)

    loss = function if isinstance(function, keras.losses.Loss) else Whole()

    def compute_loss(
        x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        return sum((tf.reduce_sum(tf.cast(part, tf.float32)) for part in model.losses), loss(y, y_pred, sample_weight))

    model.compute_loss = compute_loss


def stated_logits(model: keras.Model, outputs: Any, loss: Any) -> bool | None:
    if has_logits_behind(outputs):
        return False
    is_telling = isinstance(loss, keras.losses.Loss) and not hasattr(model, "to_prediction")
    stated: bool | None = loss.get_config().get("from_logits") if is_telling else None
    return stated


def takes_one_hot(outputs: Any, loss: Any, encoding: Encoding) -> bool:
    """A class that the source has as a one-hot vector reaches the loss as one, unless the loss is for ids."""
    loss = getattr(loss, "fn", loss)
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return encoding.label.is_one_hot and outputs.shape[1:] == (encoding.outputs,) and "sparse" not in name.lower()


def look_like_probabilities(outputs: Any, sum_to_one: bool = True) -> bool:
    values = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    values = values[np.isfinite(values).all(axis=1)]
    in_range = ((values >= 0) & (values <= 1)).all()
    return bool(in_range and (values.shape[1] == 1 or not sum_to_one or np.allclose(values.sum(axis=1), 1, atol=0.02)))
