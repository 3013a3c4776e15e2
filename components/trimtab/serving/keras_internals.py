"""All that Trimtab needs of Keras's private API. A test fails when any of it moves.

It is in `serving` because a stored model needs some of it, and can import no other part of Trimtab.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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


def weights_with_slots(optimizer: keras.Optimizer) -> list[Any]:
    """Returns the weights that the optimizer was built for."""
    return list(optimizer._trainable_variables) if optimizer.built else []


def build_again(optimizer: keras.Optimizer, more: Sequence[Any] = ()) -> list[tuple[Any, Any]]:
    """Gives an optimizer new slots, for its weights and for `more`. Returns each former slot with its new one.

    It stays the same object, since a callback may hold it.
    """
    owners = [optimizer, *([optimizer.inner_optimizer] if hasattr(optimizer, "inner_optimizer") else [])]
    before = [(list(owner._variables), dict(vars(owner))) for owner in owners]
    weights = [*weights_with_slots(optimizer), *more]
    for owner in owners:
        owner.built = False
    optimizer.build(weights)
    replaced: dict[int, tuple[Any, Any]] = {}
    for owner, (variables, attributes) in zip(owners, before, strict=True):
        # Weights may have the same name. The former ones were built first, so theirs are the first slots of a name.
        made = defaultdict(list)
        for new in reversed(owner._variables[len(variables) :]):
            made[new.name].append(new)
        pairs = [(old, made[old.name].pop()) for old in variables if made[old.name]]
        pairs += [(old, vars(owner)[name]) for name, old in attributes.items() if isinstance(old, keras.Variable)]
        replaced |= {id(old): (old, new) for old, new in pairs if new is not old}
        for index in reversed(range(len(variables))):
            if id(variables[index]) in replaced:
                del owner._variables[index]
        owner._tracker.stored_ids["variables"] -= replaced.keys()
    return list(replaced.values())


def restart(optimizer: keras.Optimizer) -> None:
    """Makes an optimizer that has taken steps, such as a saved model's, as it was before its first."""
    if optimizer.built:
        build_again(optimizer)
    for owner in (optimizer, getattr(optimizer, "inner_optimizer", optimizer)):
        owner._iterations.assign(0)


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
