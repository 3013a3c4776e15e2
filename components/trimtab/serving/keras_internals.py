"""All that Trimtab needs of Keras's private API. A test fails when any of it moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras

SEED_STATE = "seed_generator_state"
"""The name of a `SeedGenerator`'s variable."""
MOMENTS = "_moments"
"""The method of `BatchNormalization` that gives a batch's mean and variance, from its inputs and their mask."""


class Call(NamedTuple):
    """One use of a layer on symbolic tensors."""

    inputs: list[Any]
    outputs: list[Any]


@contextmanager
def overridden(owner: Any, name: str, method: Any) -> Iterator[None]:
    """Gives one layer, model or optimizer another method for the while, unseen by Keras's tracking of attributes."""
    vars(owner)[name] = method
    try:
        yield
    finally:
        del vars(owner)[name]


def all_layers(model: keras.Model) -> list[Any]:
    """Returns the model and every layer at any depth. `model.layers` does not look inside a custom layer."""
    return list(model._flatten_layers())


def trainable_when_unfrozen(model: keras.Model) -> list[Any]:
    """Returns the weights that train once every layer is trainable, in the model's order."""
    made_to_train = {id(weight) for layer in all_layers(model) for weight in layer._trainable_variables}
    return [weight for weight in model.weights if weight.trainable or id(weight) in made_to_train]


def hasten_schedule(optimizer: keras.Optimizer, factor: float) -> None:
    """Has a learning-rate schedule run that many times as fast. The public `learning_rate` gives only its value."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if isinstance(schedule := optimizer._learning_rate, keras.optimizers.schedules.LearningRateSchedule):

        def rate() -> Any:
            step = optimizer._iterations
            return schedule(keras.ops.cast(keras.ops.cast(step, "float32") * factor, step.dtype))

        vars(optimizer)["_learning_rate"] = rate


def calls_of(operation: keras.Operation) -> list[Call]:
    """Returns the uses of a layer or an operation, oldest first."""
    return [Call(node.input_tensors, node.outputs) for node in operation._inbound_nodes]


def graph_of(model: keras.Model) -> Any:
    """Returns the functional model behind a Sequential one, or None if it has none yet; any other model as it is."""
    return model._functional if isinstance(model, keras.Sequential) else model


def has_mask(outputs: Any) -> bool:
    """True if Keras has carried a mask to these outputs."""
    return getattr(outputs, "_keras_mask", None) is not None


def has_logits_behind(outputs: Any) -> bool:
    """True if they come out of a softmax or a sigmoid. Keras then trains on the logits, whatever the loss says."""
    return hasattr(outputs, "_keras_logits")


def weigh_metrics(model: keras.Model) -> bool:
    """Makes `weighted_metrics` of the `metrics` that a model was compiled with. False where it has both kinds."""
    compiled = model._compile_metrics
    if compiled is None or not compiled._user_metrics:
        return True
    if compiled._user_weighted_metrics:
        return False
    compiled._user_metrics, compiled._user_weighted_metrics = None, compiled._user_metrics
    compiled.built = False
    return True
