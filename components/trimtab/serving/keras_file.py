"""Loads an existing model's Keras file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from .user_code import load_objects


def load_file(root: Path, settings: Mapping[str, Any], learning_rate: float | None = None) -> keras.Model:
    """`settings` are a recipe's `existing`. A `.keras` file's optimizer keeps its state."""
    objects = load_objects(root, settings["code"]) if settings["code"] else {}
    try:
        model = keras.saving.load_model(root / settings["file"], objects, safe_mode=not settings["trust"])
    except (TypeError, ValueError) as error:
        said = f"{error} {error.__cause__ or error.__context__}"
        if "safe_mode" in said or "unsafe_deserialization" in said:
            raise ValueError("it has a Lambda layer, whose stored code runs only with trust: true") from error
        if unknown := re.findall(r"(?:Could not locate (?:class|function)|Unknown [\w ]+:) '([^']+)'", said):
            raise ValueError(
                f"it needs the custom object '{unknown[-1]}'. Name the file that defines it, as in code: layers.py"
            ) from error
        raise
    if getattr(model, "optimizer", None) is None:
        raise TypeError("it was saved without an optimizer and a loss. Call model.compile before model.save")
    if not settings["file"].endswith(".keras"):  # Keras builds an HDF5 file's optimizer for none of the weights.
        model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    if learning_rate is not None:
        model.optimizer.learning_rate = float(learning_rate)
    return model
