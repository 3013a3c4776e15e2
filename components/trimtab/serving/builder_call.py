"""Calls a builder with the tensors and the arguments that it takes, or loads an existing model's file."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from .encoder import Encoding
from .gpu_guards import make_portable
from .keras_file import load_file
from .kinds.text import FreeText
from .own_inputs import bind
from .packs import Pack, table_packs
from .recipe import Recipe
from .unscaled import keeping_copies
from .user_code import among_assets, load_builder


def call_builder(recipe: Recipe, encoding: Encoding, root: Path) -> tuple[keras.Model, Any]:
    """The compiled model, and its `Network.layout`. `root` is the builder's folder."""
    packs = table_packs(encoding.features) if recipe.build == "tabular" else {}
    inputs = {} if recipe.existing else _inputs(keeping_copies(encoding, ()), packs)
    # A builder that asks for mixed precision must not change the models built after it.
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        with among_assets(root := root.absolute()):
            model = _made(recipe, encoding, root, inputs)
    finally:
        keras.config.set_dtype_policy(policy)
    if not isinstance(model, keras.Model):
        raise TypeError(f"the builder must return a keras.Model, not {type(model).__name__}")
    if getattr(model, "optimizer", None) is None:
        raise TypeError("the builder must return a compiled model: call model.compile(optimizer, loss)")
    make_portable(model)
    if not recipe.existing:
        return model, _layout(model, inputs)
    if recipe.existing["weights"]:
        model.load_weights(root / recipe.existing["weights"])
    return model, bind(model, encoding.features)


def _made(recipe: Recipe, encoding: Encoding, root: Path, inputs: Mapping[str, Any]) -> Any:
    if recipe.existing and recipe.existing["file"]:
        keras.utils.set_random_seed(recipe.seed)
        return load_file(root, recipe.existing, recipe.params.get("learning_rate"))
    builder = load_builder(recipe.build, root)
    arguments = _arguments(builder, recipe, encoding)
    keras.utils.set_random_seed(recipe.seed)
    if recipe.existing:
        return builder(**arguments)
    if not inspect.signature(builder).parameters.keys() - arguments.keys():
        raise TypeError("it takes no `inputs` and `outputs`, which its source does not show: set own_inputs: true")
    units = {view.label.name: view.outputs for view in encoding.views} if encoding.heads else encoding.outputs
    return builder(dict(inputs), units, **arguments)


def input_specs(encoding: Encoding) -> dict[Any, dict[str, Any]]:
    """The arguments of `keras.Input` for each tensor that a builder may be given, by its name or its `Pack`."""
    named = {name: spec for feature in encoding.features for name, spec in feature.input_specs().items()}
    packs = table_packs(encoding.features).values()
    return {pack: {"shape": (sum(pack.widths),), "dtype": pack.dtype} for pack in packs} | named


def _inputs(encoding: Encoding, packs: Mapping[str, Pack]) -> dict[Any, Any]:
    """The features in `packs` have no inputs of their own."""
    specs, packed = input_specs(encoding), {name for pack in packs.values() for name in pack.names}
    names = [name for name in specs if isinstance(name, str) and name not in packed]
    keys, layers = [*names, *packs.values()], _layer_names([*names, *packs])
    for layer in layers:
        _reserve(layer)
    return {key: keras.Input(**specs[key], name=layer) for key, layer in zip(keys, layers, strict=True)}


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
    """What a builder gets as `info`.

    `vocabulary_sizes` counts the unknown id and the hash buckets. `steps_per_epoch` is one shard's under `average` and
    `sync`, and all shards' under `hop`.
    """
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
        "text_rows": {f.name: f.training_rows for f in encoding.features if isinstance(f, FreeText)},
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
        raise TypeError(
            f"the model has an input of its own, '{foreign[0]}': build it on the tensors in `inputs`, "
            "or drop the builder's parameters `inputs` and `outputs` to keep its own"
        )
    return keras.tree.map_structure(lambda tensor: by_layer[tensor.name], model.input)
