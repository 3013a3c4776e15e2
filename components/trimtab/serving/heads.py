"""Finds which of a Keras model's outputs and losses belongs to which of several labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from .encoder import Encoding
from .keras_internals import weigh_metrics
from .outputs import misfit


def output_labels(model: keras.Model, outputs: Any, encoding: Encoding) -> Any:
    """The labels' names, nested as the outputs are. Raises unless each label has one output that fits it.

    Outputs are matched by their keys or their layers' names. Where no layer has a label's name, a list is in the
    order of the labels.
    """
    names = [label.name for label in encoding.labels]
    if hasattr(model, "to_prediction"):
        raise TypeError("model.to_prediction is for one label. With labels, each output must be its label's prediction")
    if isinstance(outputs, Mapping):
        layout: Any = keras.tree.pack_sequence_as(outputs, keras.tree.flatten({key: key for key in outputs}))
    else:
        layers, count = list(getattr(model, "output_names", None) or []), len(keras.tree.flatten(outputs))
        if count != len(names):
            raise TypeError(f"the model has {count} output{'s' * (count > 1)}. {_one_each(names)}")
        layout = keras.tree.pack_sequence_as(outputs, layers if set(layers) & set(names) else names)
    if sorted(found := list(map(str, keras.tree.flatten(layout)))) != sorted(names):
        raise TypeError(f"the model's outputs are named {', '.join(found)}. {_one_each(names)}")
    own = by_label(layout, outputs)
    for view in encoding.views:
        if error := misfit(own[view.label.name], view, f"the model's output for '{view.label.name}'"):
            raise type(error)(str(error).replace("`outputs`", f"`outputs[{view.label.name!r}]`"))
    if not weigh_metrics(model):
        raise TypeError("plain metrics would count the rows that lack a label: pass them all as weighted_metrics")
    return layout


def by_label(layout: Any, nested: Any) -> dict[str, Any]:
    """`layout` is what `output_labels` gives, and `nested` has the same form."""
    return dict(zip(keras.tree.flatten(layout), keras.tree.flatten(nested), strict=True))


def loss_for(model: keras.Model, layout: Any, name: str) -> Any:
    """The loss that the model was compiled with for this label's output. None where it has none."""
    if not keras.tree.is_nested(model.loss):
        return model.loss
    place = keras.tree.flatten(layout).index(name)
    if not isinstance(model.loss, Mapping):
        return model.loss[place] if place < len(model.loss) else None
    layers = getattr(model, "output_names", None)
    return model.loss.get(name if isinstance(layout, Mapping) or not layers else layers[place])


def _one_each(names: Sequence[str]) -> str:
    example = ", ".join(f"{name!r}: ..." for name in names)
    return f"It needs one for each label: keras.Model(inputs, {{{example}}})"
