"""A Keras model made by a builder, with what is needed to feed it and to read its outputs."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import graph_inputs
from .columns import Array
from .encoder import Encoding
from .heads import by_label, loss_for, output_labels
from .keras_internals import has_mask
from .kinds.column import NOT_FILLED, Draw, DrawIds, Fed
from .outputs import (
    give_loss_all_outputs,
    has_custom_loss,
    look_like_probabilities,
    meaning,
    misfit,
    stated_logits,
    takes_one_hot,
)
from .recipe import Recipe
from .sparse import SparseRows
from .user_code import load_builder

_MADE_UP_ROWS = 8
_MEANS = ("mean", "sum_over_batch_size")


@dataclass(frozen=True)
class Network:
    model: keras.Model
    encoding: Encoding
    layout: Any
    """Feature names, nested as the model takes its inputs."""
    gives_logits: bool | list[bool]
    """With several labels, one for each."""
    fits_label: bool = True
    """False where only the model's own loss can read its outputs, as for a mixture density. It then has no `Scores`."""
    callbacks: list[Any] = field(default_factory=list)
    """What the builder put in `model.trimtab_callbacks`."""
    masks_outputs: bool = False
    """Keras carries a mask to the outputs, and so itself averages the loss over real steps."""
    takes_one_hot: bool = False
    """Its loss wants a class as a one-hot vector."""
    output_labels: Any = None
    """With several labels: their names, nested as the model gives its outputs."""
    heads: list["Network"] = field(default_factory=list)
    """With several labels: the same model for each of the encoding's views."""

    @classmethod
    def build(cls, recipe: Recipe, encoding: Encoding, code: Path) -> "Network":
        """`code` holds a folder for each builder. The same recipe always gives the same initial weights."""
        inputs = _inputs(encoding)
        # A builder that asks for mixed precision must not change the models built after it.
        policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy("float32")
        try:
            builder = load_builder(recipe.build, code / recipe.code)
            arguments = _arguments(builder, recipe, encoding)
            keras.utils.set_random_seed(recipe.seed)
            units = {view.label.name: view.outputs for view in encoding.views} if encoding.heads else encoding.outputs
            model = builder(dict(inputs), units, **arguments)
        finally:
            keras.config.set_dtype_policy(policy)
        if not isinstance(model, keras.Model):
            raise TypeError(f"the builder must return a keras.Model, not {type(model).__name__}")
        if getattr(model, "optimizer", None) is None:
            raise TypeError("the builder must return a compiled model: call model.compile(optimizer, loss)")
        layout = _layout(model, inputs)
        callbacks = getattr(model, "trimtab_callbacks", [])
        if not isinstance(callbacks, Sequence) or not all(isinstance(c, keras.callbacks.Callback) for c in callbacks):
            raise TypeError("model.trimtab_callbacks must be a list of keras.callbacks.Callback")
        x = _made_up(layout, encoding, spread=0)
        outputs = model(x, training=False)
        if encoding.heads:
            names = output_labels(model, outputs, encoding)
            heads = [_head(model, view, layout, outputs, names) for view in encoding.views]
            logits = [bool(head.gives_logits) for head in heads]
            return cls(model, encoding, layout, logits, True, list(callbacks), output_labels=names, heads=heads)
        fits_label = _fits_label(model, x, outputs, encoding)
        masked, read = has_mask(outputs), partial(_prediction, model)
        gives_logits = fits_label and _gives_logits(model, layout, encoding, outputs, read, model.loss)
        one_hot = fits_label and takes_one_hot(read(outputs), model.loss, encoding)
        return cls(model, encoding, layout, gives_logits, fits_label, list(callbacks), masked, one_hot)

    @property
    def has_loss(self) -> bool:
        """False for a model whose own `train_step` is the only place that knows its loss."""
        kind = type(self.model)
        is_own = (getattr(kind, name) is not getattr(keras.Model, name) for name in ("test_step", "compute_loss"))
        return bool(self.model.loss) or any(is_own) or kind.train_step is keras.Model.train_step

    def arrange(self, features: Mapping[str, Any]) -> Any:
        return keras.tree.map_structure(lambda name: graph_inputs.fed(features[name]), self.layout)

    def targets(self, labels: Any) -> Any:
        """Keras's `y` for a batch, from what `Encoding.fed_labels` gives. A label that a row lacks becomes 0."""
        if self.heads:
            return self._as_outputs([head.targets(head._own_labels(labels)[0]) for head in self.heads])
        return tf.one_hot(labels, self.encoding.outputs) if self.takes_one_hot else labels

    def loss_weights(self, labels: Any, mask: Any, weights: Any, training: bool) -> Any:
        """Keras's `sample_weight` for a batch, or None. `mask` is a sequence label's, and `weights` the rows' own.

        As in `fit`, class weights count in training only. A row has no weight in the loss of a label that it lacks,
        and the other rows have that much more, so that a rare label counts as much as its `weight` says.
        """
        if self.heads:
            parts = []
            for head, settings in zip(self.heads, self.encoding.heads, strict=True):
                own, is_known = head._own_labels(labels)
                share = tf.cast(is_known, tf.float32) * (settings.loss_weight / settings.known_share)
                parts.append(head.loss_weights(own, None, share if weights is None else share * weights, training))
            return self._as_outputs(parts)
        if training and self.encoding.class_weights:
            of_class = tf.gather(tf.constant(self.encoding.class_weights, tf.float32), labels)
            weights = of_class if weights is None else weights * of_class
        if mask is not None:
            steps = tf.cast(mask, tf.float32)
            if not self.masks_outputs and getattr(self.model.loss, "reduction", "mean") in _MEANS:
                steps = tf.math.divide_no_nan(steps, tf.reduce_mean(steps))  # Or padding would dilute the mean.
            weights = steps if weights is None else steps * weights[:, None]
        # A loss has a value for all but the label's last axis.
        while weights is not None and len(weights.shape) < len(self.encoding.label.fed_shape):
            weights = weights[..., None]
        return weights

    def read(self, outputs: Any) -> Array:
        """The model's outputs as `outputs.meaning` gives them."""
        return meaning(self.prediction(outputs), self.encoding, self.fits_label, self.gives_logits)

    def prediction(self, outputs: Any) -> list[Any]:
        """The one tensor that stands for the label or, for outputs that do not fit the label, all of them.

        With several labels, it is the tensor of each, in their order.
        """
        if self.heads:
            return list(map(by_label(self.output_labels, outputs).get, (label.name for label in self.encoding.labels)))
        return list(keras.tree.flatten(_prediction(self.model, outputs)))

    def predict(self, features: Fed, batch_size: int) -> Array:
        """Encoded features to what `read` gives."""
        outputs = [self.model.predict_on_batch(self.arrange(batch)) for batch in batches(features, batch_size)]
        return np.concatenate([self.read(batch) for batch in outputs])

    def _own_labels(self, labels: Any) -> tuple[Any, Any]:
        """For a head: its label as it is fed, with 0 where a row lacks it, and which rows have it."""
        label, own = self.encoding.label, self.encoding.own_labels(tf.convert_to_tensor(labels))
        is_known = own[:, 0] != NOT_FILLED if label.values else ~tf.math.is_nan(own[:, 0])
        own = tf.where(is_known[:, None], own, 0.0)
        return tf.cast(tf.reshape(own, (-1, *label.fed_shape)), label.fed_dtype), is_known

    def _as_outputs(self, parts: Sequence[Any]) -> Any:
        named = {label.name: part for label, part in zip(self.encoding.labels, parts, strict=True)}
        return keras.tree.map_structure(named.get, self.output_labels)


def batches(features: Fed, size: int) -> Iterator[Fed]:
    for start in range(0, len(next(iter(features.values()))), size):
        yield {name: values[start : start + size] for name, values in features.items()}


def input_specs(encoding: Encoding) -> dict[str, dict[str, Any]]:
    """The arguments of `keras.Input` for each tensor that a builder is given."""
    return {name: spec for feature in encoding.features for name, spec in feature.input_specs().items()}


def made_up_inputs(encoding: Encoding, draw: Draw, draw_ids: DrawIds) -> dict[str, Any]:
    """Tensors for a few rows."""
    rows = (item for feature in encoding.features for item in feature.made_up(_MADE_UP_ROWS, draw, draw_ids).items())
    return {name: graph_inputs.fed(v) if isinstance(v, SparseRows) else tf.constant(v) for name, v in rows}


def _inputs(encoding: Encoding) -> dict[str, Any]:
    specs = input_specs(encoding)
    layers = _layer_names(list(specs))
    for layer in layers:
        _reserve(layer)
    return {name: keras.Input(**specs[name], name=layer) for name, layer in zip(specs, layers, strict=True)}


def _reserve(name: str) -> None:
    """Keeps Keras from giving a layer or an operation this name, as it would `mean` or `dense_1`."""
    found = re.fullmatch(r"(.*)_(\d{1,4})", name)
    keras.backend.get_uid(name)
    while found and keras.backend.get_uid(found[1]) <= int(found[2]):
        pass


def _layer_names(features: Sequence[str]) -> list[str]:
    """Column names as names that TensorFlow accepts, each different."""
    names: dict[str, None] = {}
    for feature in features:
        name = re.sub(r"^(?![A-Za-z0-9])|[^A-Za-z0-9_.-]", "x", feature)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _arguments(builder: Any, recipe: Recipe, encoding: Encoding) -> dict[str, Any]:
    """A `batch_size` among the params is the training loop's, so a builder need not take it."""
    taken = inspect.signature(builder).parameters
    takes_size = "batch_size" in taken or any(item.kind == item.VAR_KEYWORD for item in taken.values())
    params = {name: value for name, value in recipe.params.items() if takes_size or name != "batch_size"}
    return dict(**params, **({"info": _info(recipe, encoding)} if "info" in taken else {}))


def _info(recipe: Recipe, encoding: Encoding) -> dict[str, Any]:
    labels = {
        head.label.name: _label_info(view) | {"known_share": head.known_share}
        for head, view in zip(encoding.heads, encoding.views, strict=False)
    }
    return {
        **_label_info(encoding),
        **({"labels": labels} if labels else {}),
        "vocabulary_sizes": {f.name: f.vocabulary_size for f in encoding.features if f.has_ids},
        "vocabularies": {
            name: [f.name for f in encoding.features if f.vocabulary == name]
            for name in dict.fromkeys(f.vocabulary for f in encoding.features if f.vocabulary)
        },
        "kinds": {f.name: f.kind for f in encoding.features},
        "label_follows": encoding.label.follows or None,
        "steps_per_epoch": recipe.steps_per_epoch,
        "epochs": recipe.epochs,
    }


def _label_info(encoding: Encoding) -> dict[str, Any]:
    shape = encoding.label.fed_shape
    return {"task": encoding.target.task, "class_counts": list(encoding.class_counts), "label_shape": shape}


def _layout(model: keras.Model, inputs: Mapping[str, Any]) -> Any:
    by_layer = {tensor.name: name for name, tensor in inputs.items()}
    if isinstance(model, keras.Sequential):
        if len(inputs) > 1 and not (model.built and model.inputs[0].name in by_layer):
            raise TypeError("a Sequential model takes one input: make one of `inputs` its first entry")
        return by_layer[model.inputs[0].name] if len(inputs) > 1 else next(iter(inputs))
    if not isinstance(model, keras.Function):
        return {name: name for name in inputs}
    if foreign := [tensor.name for tensor in model.inputs if tensor.name not in by_layer]:
        raise TypeError(f"the model has an input of its own, '{foreign[0]}': build it on the tensors in `inputs`")
    return keras.tree.map_structure(lambda tensor: by_layer[tensor.name], model.input)


def _prediction(model: keras.Model, outputs: Any) -> Any:
    if not hasattr(model, "to_prediction"):
        return outputs
    return model.to_prediction(keras.tree.map_structure(tf.convert_to_tensor, outputs))


def _fits_label(model: keras.Model, x: Any, outputs: Any, encoding: Encoding) -> bool:
    """Raises unless the outputs are the label's values, or are meant for a loss of the builder's own."""
    if error := misfit(outputs, encoding):
        if not has_custom_loss(model):
            raise error
        if keras.tree.is_nested(outputs):
            give_loss_all_outputs(model)
        y = tf.zeros((_MADE_UP_ROWS, *encoding.label.fed_shape), encoding.label.fed_dtype)
        try:
            if type(model).test_step is keras.Model.test_step:
                model.compute_loss(x, y, outputs)
        except (TypeError, ValueError, KeyError, tf.errors.InvalidArgumentError) as refusal:
            raise type(error)(f"{error}. Its loss does not take that output either: {refusal}") from refusal
    if not hasattr(model, "to_prediction"):
        return not error
    if error := misfit(_prediction(model, outputs), encoding, "the result of model.to_prediction"):
        raise error
    return True


def _made_up(layout: Any, encoding: Encoding, spread: float) -> Any:
    """Inputs to try a model on. Ids are the highest, which an embedding that is too small fails on."""
    normal = np.random.default_rng(0).normal
    rows = made_up_inputs(
        encoding, lambda shape: normal(0, spread, shape), lambda bound, shape: np.full(shape, bound - 1)
    )
    return keras.tree.map_structure(rows.get, layout)


def _head(model: keras.Model, view: Encoding, layout: Any, outputs: Any, names: Any) -> Network:
    def read(outputs: Any) -> Any:
        return by_label(names, outputs)[view.label.name]

    loss = loss_for(model, names, view.label.name)
    gives_logits = _gives_logits(model, layout, view, outputs, read, loss)
    return Network(model, view, layout, gives_logits, takes_one_hot=takes_one_hot(read(outputs), loss, view))


def _gives_logits(
    model: keras.Model, layout: Any, encoding: Encoding, outputs: Any, read: Callable[[Any], Any], loss: Any
) -> bool:
    """`read` gives the label's prediction, from the model's outputs."""
    if not (encoding.is_classification or encoding.has_tags):
        return False
    if (stated := stated_logits(model, read(outputs), loss)) is not None:
        return stated
    # A loss that does not say: outputs for wild inputs look like probabilities only if they are made to.
    with suppress(tf.errors.InvalidArgumentError):
        outputs = model(_made_up(layout, encoding, spread=10), training=False)
    return not look_like_probabilities(read(outputs), encoding.is_classification)
