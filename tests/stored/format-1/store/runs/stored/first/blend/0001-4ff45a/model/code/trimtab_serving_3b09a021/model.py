"""The published model: raw rows in, predictions out. MLflow's pyfunc flavour calls `_load_pyfunc`."""

import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import columns
from .columns import Array, ColumnError
from .encoder import Encoding
from .network import Network
from .recipe import Recipe, load_weights
from .user_code import CODE_FOLDER

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.npz"
BATCH_SIZE = 256


def probability_columns(encoding: Encoding) -> list[str]:
    return [f"probability_{key}" for key in encoding.label.values]


class ServedModel:
    def __init__(self, folder: Path) -> None:
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        self.encoding = Encoding.from_json(description["encoding"])
        states = random.getstate(), np.random.get_state()
        try:
            self.network = Network.build(Recipe(**description["recipe"]), self.encoding, folder / CODE_FOLDER)
        finally:  # Building seeds the global generators, which belong to the program that loads the model.
            random.setstate(states[0])
            np.random.set_state(states[1])
        self.network.model.set_weights(load_weights((folder / WEIGHTS_FILE).read_bytes()))

    def get_raw_model(self) -> Network:
        return self.network

    def encode(self, frame: pd.DataFrame) -> dict[str, Array]:
        names = [feature.name for feature in self.encoding.features]
        if absent := [name for name in names if name not in frame.columns]:
            raise ColumnError(f"The rows lack the column '{absent[0]}'. The model needs: {', '.join(names)}.")
        return self.encoding.feed({name: columns.from_pandas(frame[name], name) for name in names})

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A `prediction` column in the label's own values and, for classes, a `probability_<class>` column each."""
        label = self.encoding.label
        if len(frame):
            predicted = self.network.predict(self.encode(frame), BATCH_SIZE)
        else:
            predicted = np.empty((0, self.encoding.outputs))
        if not self.encoding.is_classification:
            return pd.DataFrame({"prediction": list(predicted) if label.shape else predicted[:, 0]}, frame.index)
        result = pd.DataFrame(predicted, frame.index, probability_columns(self.encoding))
        result.insert(0, "prediction", label.classes()[predicted.argmax(axis=1)])
        return result


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
