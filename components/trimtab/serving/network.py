"""A Keras model made by a builder, with what is needed to feed it and to read its outputs."""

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
from .builder_call import call_builder
from .columns import Array
from .encoder import Encoding
from .gpu_guards import checked_lookups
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
from .own_inputs import OwnInput
from .own_label import OwnLabel
from .packs import Pack
from .recipe import Recipe
from .sparse import SparseRows

_MADE_UP_ROWS = 8
_MEANS = ("mean", "sum_over_batch_size")


@dataclass(frozen=True)
class Network:
    model: keras.Model
    encoding: Encoding
    layout: Any
    """Feature names or `Pack`s, nested as the model takes its inputs. An existing model has `OwnInput`s."""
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
    own_label: OwnLabel | None = None
    """For an existing model of one label, or a head of one."""

    @classmethod
    def build(cls, recipe: Recipe, encoding: Encoding, code: Path) -> "Network":
        """`code` holds a folder for each builder. The same recipe always gives the same initial weights."""
        model, layout = call_builder(recipe, encoding, code / recipe.code)
        callbacks = getattr(model, "trimtab_callbacks", [])
        if not isinstance(callbacks, Sequence) or not all(isinstance(c, keras.callbacks.Callback) for c in callbacks):
            raise TypeError("model.trimtab_callbacks must be a list of keras.callbacks.Callback")
        x = _made_up(layout, encoding, spread=0)
        with checked_lookups(model):
            outputs = model(x, training=False)
        if encoding.heads:
            if recipe.existing and recipe.existing["classes"]:
                raise ValueError("classes is for one label. In source.sql, turn each label into the model's class ids")
            names = output_labels(model, outputs, encoding)
            heads = [_head(model, view, layout, outputs, names, bool(recipe.existing)) for view in encoding.views]
            logits = [bool(head.gives_logits) for head in heads]
            network = cls(model, encoding, layout, logits, True, list(callbacks), output_labels=names, heads=heads)
            network._build_metrics(x)
            return network
        masked, read = has_mask(outputs), partial(_prediction, model)
        own = recipe.existing and OwnLabel.of(encoding.label, read(outputs), model.loss, recipe.existing["classes"])
        fits_label = bool(own and own.places) or _fits_label(model, x, outputs, encoding)
        gives_logits = fits_label and _gives_logits(model, layout, encoding, outputs, read, model.loss)
        one_hot = fits_label and takes_one_hot(read(outputs), model.loss, encoding)
        return cls(
            model, encoding, layout, gives_logits, fits_label, list(callbacks), masked, one_hot, own_label=own or None
        )

    @property
    def has_loss(self) -> bool:
        """False for a model whose own `train_step` is the only place that knows its loss."""
        kind = type(self.model)
        is_own = (getattr(kind, name) is not getattr(keras.Model, name) for name in ("test_step", "compute_loss"))
        return bool(self.model.loss) or any(is_own) or kind.train_step is keras.Model.train_step

    @property
    def fed_keys(self) -> list[str | Pack]:
        """Of the fed arrays that the model needs, each once."""
        keys = (one.names if isinstance(one, OwnInput) else [one] for one in keras.tree.flatten(self.layout))
        return list(dict.fromkeys(key for part in keys for key in part))

    @property
    def unscaled_features(self) -> list[str]:
        """The names of those that an existing model takes."""
        own = (one for one in keras.tree.flatten(self.layout) if isinstance(one, OwnInput))
        return [feature.name for one in own for feature in one.features]

    def arrange(self, features: Mapping[Any, Any]) -> Any:
        return _arranged(self.layout, features)

    def targets(self, labels: Any) -> Any:
        """Keras's `y` for a batch, from what `Encoding.fed_labels` gives. A label that a row lacks becomes 0."""
        if self.heads:
            return self._as_outputs([head.targets(head._own_labels(labels)[0]) for head in self.heads])
        if self.own_label:
            return self.own_label.target(labels)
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
            named = by_label(self.output_labels, outputs)
            return [head._as_fed(named[head.encoding.label.name]) for head in self.heads]
        return list(map(self._as_fed, keras.tree.flatten(_prediction(self.model, outputs))))

    def predict(self, features: Fed, batch_size: int) -> Array:
        """Encoded features to what `read` gives."""
        outputs = [self.model.predict_on_batch(self.arrange(batch)) for batch in batches(features, batch_size)]
        return np.concatenate([self.read(batch) for batch in outputs])

    def _build_metrics(self, x: Any) -> None:
        """Keras names them after the labels, and inside a graph TensorFlow would refuse a name such as `air time`."""
        if self.has_loss:
            labels = tf.zeros((_MADE_UP_ROWS, *self.encoding.label.fed_shape))
            self.model.test_step((x, self.targets(labels), self.loss_weights(labels, None, None, training=False)))
            self.model.reset_metrics()

    def _as_fed(self, output: Any) -> Any:
        return self.own_label.as_fed(output, bool(self.gives_logits)) if self.own_label and self.fits_label else output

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


def made_up_inputs(encoding: Encoding, draw: Draw, draw_ids: DrawIds) -> dict[str, Any]:
    """Tensors for a few rows."""
    rows = (item for feature in encoding.features for item in feature.made_up(_MADE_UP_ROWS, draw, draw_ids).items())
    return {name: graph_inputs.fed(v) if isinstance(v, SparseRows) else tf.constant(v) for name, v in rows}


def _arranged(layout: Any, features: Mapping[str, Any]) -> Any:
    return keras.tree.map_structure(
        lambda one: one(features) if isinstance(one, OwnInput) else graph_inputs.under(one, features), layout
    )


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
    return _arranged(layout, rows)


def _head(model: keras.Model, view: Encoding, layout: Any, outputs: Any, names: Any, is_existing: bool) -> Network:
    def read(outputs: Any) -> Any:
        return by_label(names, outputs)[view.label.name]

    loss = loss_for(model, names, view.label.name)
    gives_logits = _gives_logits(model, layout, view, outputs, read, loss)
    own = OwnLabel.of(view.label, read(outputs), loss, None) if is_existing else None
    return Network(
        model, view, layout, gives_logits, takes_one_hot=takes_one_hot(read(outputs), loss, view), own_label=own
    )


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
