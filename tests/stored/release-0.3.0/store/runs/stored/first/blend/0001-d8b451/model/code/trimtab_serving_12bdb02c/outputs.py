"""What a model's outputs mean: whether they are the label's values, and logits or probabilities."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .encoder import Encoding


def misfit(outputs: Any, encoding: Encoding, what: str = "the model's output") -> Exception | None:
    """Why these outputs are not predictions of the label, if they are not."""
    if keras.tree.is_nested(outputs):
        return TypeError("the model must have one output, not a list or mapping of them")
    shape, label = tuple(outputs.shape[1:]), encoding.label
    wanted = (encoding.outputs,) if encoding.is_classification else label.fed_shape
    one_unit_will_do = wanted == ((2,) if encoding.is_classification else (1,))
    if shape == wanted or (one_unit_will_do and shape in ((), (1,))):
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


def stated_logits(model: keras.Model, outputs: Any) -> bool | None:
    # Keras marks what comes out of a softmax or sigmoid, and trains on the logits behind it whatever the loss says.
    if hasattr(outputs, "_keras_logits"):
        return False
    is_telling = isinstance(model.loss, keras.losses.Loss) and not hasattr(model, "to_prediction")
    stated: bool | None = model.loss.get_config().get("from_logits") if is_telling else None
    return stated


def look_like_probabilities(outputs: Any) -> bool:
    values = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    values = values[np.isfinite(values).all(axis=1)]
    in_range = ((values >= 0) & (values <= 1)).all()
    return bool(in_range and (values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)))
