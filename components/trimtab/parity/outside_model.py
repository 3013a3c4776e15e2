"""Feeds a model that was trained elsewhere, and reads its outputs. It does not say how, so each way is offered."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd

from trimtab.models.loading import input_layout
from trimtab.models.predictions import by_class, class_ids, named_probabilities
from trimtab.parity.reference.in_memory import Rows
from trimtab.serving import graph_inputs
from trimtab.serving.columns import Array, folded
from trimtab.serving.encoder import Encoding
from trimtab.serving.outputs import look_like_probabilities
from trimtab.serving.sparse import SparseRows

Feeding = Callable[[Rows, pd.DataFrame], Any]
"""Takes the same rows encoded and raw, and gives the model's outputs."""

_BATCH_SIZE = 256


def keras_feedings(model: keras.Model) -> dict[str, Feeding]:
    def predict(columns: Mapping[str, Any]) -> Any:
        parts = []
        for start in range(0, len(next(iter(columns.values()))), _BATCH_SIZE):
            batch = {name: values[start : start + _BATCH_SIZE] for name, values in columns.items()}
            outputs = keras.tree.flatten(model.predict_on_batch(_arranged(model, batch)))
            if len(outputs) != 1:
                raise ValueError(f"it has {len(outputs)} outputs, and only one can be scored")
            parts.append(np.asarray(outputs[0]))
        return np.concatenate(parts)

    return {
        "encoded rows": lambda rows, frame: predict(rows.features),
        "raw rows": lambda rows, frame: predict(_arrays(frame)),
    }


def pyfunc_feedings(predict: Callable[[pd.DataFrame], Any]) -> dict[str, Feeding]:
    def encoded(rows: Rows) -> pd.DataFrame:
        return pd.DataFrame({k: v[:, 0] if v.shape[1:] == (1,) else list(v) for k, v in rows.features.items()})

    return {
        "raw rows": lambda rows, frame: predict(frame.infer_objects()),
        "encoded rows": lambda rows, frame: predict(encoded(rows)),
        "raw rows as one array": lambda rows, frame: predict(pd.DataFrame(_side_by_side(_arrays(frame)))),
        "encoded rows as one array": lambda rows, frame: predict(pd.DataFrame(_side_by_side(rows.features))),
    }


def readings(outputs: Any, encoding: Encoding) -> tuple[dict[str, Array], bool]:
    """What the outputs may mean, each as `Network.read` would give it; and whether they are mere classes."""
    label = encoding.label
    if isinstance(outputs, pd.DataFrame):
        keys, given = named_probabilities(outputs)
        if keys and encoding.is_classification:
            ids = class_ids(pd.Series(keys), label)
            ids = ids if (ids >= 0).any() else np.arange(len(keys))  # It was trained on the ids.
            return {"": by_class(given, ids, label)[:, :-1]}, False
        outputs = outputs.get("prediction", outputs)
    values = np.asarray(outputs)
    if not encoding.is_classification:
        if values.dtype == object:
            values = np.stack([_padded(np.asarray(row, np.float64), label.fed_shape) for row in values.ravel()])
        values = values.astype(np.float64).reshape(len(values), *label.fed_shape)
        return {"": values, "its outputs taken as standardised": label.own_units(values)}, False
    values = np.array(values.tolist()).reshape(len(values), -1)
    if values.shape[1] == 1 and (values.dtype.kind != "f" or (values == np.round(values)).all()):
        ids = class_ids(pd.Series(values[:, 0]), label)
        ids = ids if (ids >= 0).any() else values[:, 0].astype(np.int64)
        return {"": (ids[:, None] == np.arange(encoding.outputs)).astype(np.float64)}, True
    probabilities = encoding.target.meaning(values.astype(np.float64), not look_like_probabilities(values))
    if (count := probabilities.shape[1]) != encoding.outputs:
        raise ValueError(f"it gives scores for {count} classes, and '{label.name}' has {encoding.outputs}")
    return {"": probabilities}, False


def _padded(row: Array, shape: tuple[int, ...]) -> Array:
    return np.pad(row.ravel(), (0, max(0, math.prod(shape) - row.size)))


def _arrays(frame: pd.DataFrame) -> dict[str, Array]:
    return {name: np.array(frame[name].tolist()) for name in frame.columns}


def _side_by_side(columns: Mapping[str, Any]) -> Array:
    return np.hstack([values.reshape(len(values), -1).astype(np.float32) for values in columns.values()])


def _arranged(model: keras.Model, columns: Mapping[str, Any]) -> Any:
    """Matches columns to the model's inputs by name; else side by side for one input, and in order for several."""
    layout = input_layout(model)
    if layout is None or (isinstance(layout, Mapping) and not getattr(model, "inputs", None)):  # It records no types.
        return {name: graph_inputs.fed(values) for name, values in columns.items()}
    inputs = getattr(model, "inputs", None) or keras.tree.flatten(layout)
    by_name = {folded(name): values for name, values in columns.items()}
    names = {tensor.name: key for key, tensor in layout.items()} if isinstance(layout, Mapping) else {}
    chosen = [by_name.get(folded(names.get(tensor.name, tensor.name))) for tensor in inputs]
    is_all_in_one = len(inputs) == 1 < len(columns) and chosen[0] is None
    if is_all_in_one or any(values is None for values in chosen):
        chosen = [_side_by_side(columns)] if is_all_in_one else list(columns.values())
    if len(chosen) != len(inputs):
        raise ValueError(f"its inputs are {', '.join(names.get(t.name, t.name) for t in inputs)}")
    fed = {tensor.name: _shaped(values, tensor) for tensor, values in zip(inputs, chosen, strict=True)}
    return keras.tree.map_structure(lambda tensor: fed[tensor.name], layout)


def _shaped(values: Any, tensor: Any) -> Any:
    if isinstance(values, SparseRows):
        return graph_inputs.fed(values)
    shape = tuple(tensor.shape[1:])
    if None not in shape and math.prod(shape) != math.prod(values.shape[1:]):
        raise ValueError(f"its input '{tensor.name}' has shape {shape}, and the rows have {values.shape[1:]}")
    values = values if None in shape else values.reshape(len(values), *shape)
    return keras.ops.convert_to_tensor(values.astype(object if tensor.dtype == "string" else tensor.dtype))
