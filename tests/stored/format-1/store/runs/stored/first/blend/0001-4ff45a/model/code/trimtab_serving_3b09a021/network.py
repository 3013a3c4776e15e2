"""A Keras model made by a builder, with what is needed to feed it and to read its outputs."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .columns import Array
from .encoder import Encoding
from .recipe import Recipe
from .user_code import load_builder


@dataclass(frozen=True)
class Network:
    model: keras.Model
    encoding: Encoding
    layout: Any
    """Feature names, nested as the model takes its inputs."""
    gives_logits: bool

    @classmethod
    def build(cls, recipe: Recipe, encoding: Encoding, code: Path) -> "Network":
        """`code` holds a folder for each builder. The same recipe always gives the same initial weights."""
        names = _layer_names([feature.name for feature in encoding.features])
        inputs = {
            feature.name: keras.Input(feature.fed_shape, dtype=feature.fed_dtype, name=name)
            for name, feature in zip(names, encoding.features, strict=True)
        }
        # A builder that asks for mixed precision must not change the models built after it.
        policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy("float32")
        try:
            builder = load_builder(recipe.build, code / recipe.code)
            info = {"info": _info(recipe, encoding)} if "info" in inspect.signature(builder).parameters else {}
            keras.utils.set_random_seed(recipe.seed)
            model = builder(dict(inputs), encoding.outputs, **info, **recipe.params)
        finally:
            keras.config.set_dtype_policy(policy)
        if not isinstance(model, keras.Model):
            raise TypeError(f"the builder must return a keras.Model, not {type(model).__name__}")
        if getattr(model, "optimizer", None) is None:
            raise TypeError("the builder must return a compiled model: call model.compile(optimizer, loss)")
        layout = _layout(model, inputs)
        outputs = _probe(model, layout, encoding, spread=0)
        _check_outputs(outputs, encoding)
        return cls(model, encoding, layout, _gives_logits(model, layout, encoding, outputs))

    @property
    def has_loss(self) -> bool:
        """False for a model whose own `train_step` is the only place that knows its loss."""
        kind = type(self.model)
        is_own = (getattr(kind, name) is not getattr(keras.Model, name) for name in ("test_step", "compute_loss"))
        return bool(self.model.loss) or any(is_own) or kind.train_step is keras.Model.train_step

    def arrange(self, features: Mapping[str, Any]) -> Any:
        return keras.tree.map_structure(features.get, self.layout)

    def read(self, outputs: Array) -> Array:
        """The model's outputs as probabilities (rows, classes), or as (rows, *label shape) in the label's units."""
        values, label = np.asarray(outputs, np.float64), self.encoding.label
        if not self.encoding.is_classification:
            return label.own_units(values.reshape(len(values), *label.fed_shape))
        if values.ndim == 1 or values.shape[1] == 1:
            values = values.reshape(-1, 1)
            values = np.hstack([np.zeros_like(values) if self.gives_logits else 1 - values, values])
        with np.errstate(invalid="ignore"):
            if self.gives_logits:
                values = np.exp(values - values.max(axis=1, keepdims=True))
            probabilities: Array = values / values.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, features: Mapping[str, Array], batch_size: int) -> Array:
        """Encoded features to what `read` gives."""
        rows = len(next(iter(features.values())))
        outputs = [
            self.model.predict_on_batch(self.arrange({k: v[start : start + batch_size] for k, v in features.items()}))
            for start in range(0, rows, batch_size)
        ]
        return self.read(np.concatenate(outputs))


def _layer_names(features: Sequence[str]) -> list[str]:
    """Column names as names that TensorFlow accepts, each different."""
    names: dict[str, None] = {}
    for feature in features:
        name = re.sub(r"^(?![A-Za-z0-9])|[^A-Za-z0-9_.-]", "x", feature)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _info(recipe: Recipe, encoding: Encoding) -> dict[str, Any]:
    return {
        "task": "classification" if encoding.is_classification else "regression",
        "vocabulary_sizes": {f.name: len(f.values) + 1 for f in encoding.features if f.kind == "category"},
        "class_counts": list(encoding.class_counts),
        "label_shape": encoding.label.fed_shape,
        "steps_per_epoch": recipe.steps_per_epoch,
    }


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


def _check_outputs(outputs: Any, encoding: Encoding) -> None:
    if keras.tree.is_nested(outputs):
        raise TypeError("the model must have one output, not a list or mapping of them")
    shape, label = tuple(outputs.shape[1:]), encoding.label
    wanted = (encoding.outputs,) if encoding.is_classification else label.fed_shape
    one_unit_will_do = wanted == ((2,) if encoding.is_classification else (1,))
    if shape != wanted and not (one_unit_will_do and shape in ((), (1,))):
        raise ValueError(
            f"the model's output has shape {shape}, but the label '{label.name}' needs {wanted}: "
            "end it with a layer of `outputs` units"
        )


def _probe(model: keras.Model, layout: Any, encoding: Encoding, spread: float) -> Any:
    """The outputs for made-up rows. Categories have their highest id, which an embedding that is too small fails on."""
    random, rows = np.random.default_rng(0), {}
    for feature in encoding.features:
        values = random.normal(len(feature.values), spread * (feature.kind != "category"), (8, *feature.fed_shape))
        rows[feature.name] = tf.constant(values.astype(feature.fed_dtype))
    return model(keras.tree.map_structure(rows.get, layout), training=False)


def _gives_logits(model: keras.Model, layout: Any, encoding: Encoding, outputs: Any) -> bool:
    # Keras marks what comes out of a softmax or sigmoid, and trains on the logits behind it whatever the loss says.
    if not encoding.is_classification or hasattr(outputs, "_keras_logits"):
        return False
    config = model.loss.get_config() if isinstance(model.loss, keras.losses.Loss) else {}
    if "from_logits" in config:
        return bool(config["from_logits"])
    # A loss that does not say: outputs for wild inputs look like probabilities only if they are made to.
    with suppress(tf.errors.InvalidArgumentError):
        outputs = _probe(model, layout, encoding, spread=10)
    values = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    values = values[np.isfinite(values).all(axis=1)]
    in_range = ((values >= 0) & (values <= 1)).all()
    return not (in_range and (values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)))
