"""The published model: raw rows in, predictions out. MLflow's pyfunc flavour calls `_load_pyfunc`."""

import json
import random
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import columns, raw_rows
from .columns import ColumnError
from .encoder import Encoding, Fed
from .network import Network
from .recipe import Recipe, load_weights
from .user_code import CODE_FOLDER

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.npz"
BATCH_SIZE = 256
_BYTES_AT_ONCE = 64 << 20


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

    def encode(self, frame: pd.DataFrame) -> Fed:
        return self.encoding.feed(self._arrow(frame))

    def _arrow(self, frame: pd.DataFrame) -> dict[str, pa.Array]:
        raw = {}
        for feature in self.encoding.features:
            if (series := raw_rows.series_for(frame, feature)) is None:
                names = ", ".join(feature.name for feature in self.encoding.features)
                raise ColumnError(f"The rows lack the column '{feature.name}'. The model needs: {names}.")
            raw[feature.name] = values = raw_rows.to_arrow(series, feature)
            if feature.kind == "sequence" and (cut := np.sum(columns.lengths(values) > feature.shape[0])):
                kept = f"{feature.keep} {feature.shape[0]:,}"
                warnings.warn(f"Column '{feature.name}': {cut:,} rows are cut to their {kept} steps.", stacklevel=2)
        return raw

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A `prediction` column in the label's own values and, for classes, a `probability_<class>` column each."""
        label, raw = self.encoding.label, self._arrow(frame) if len(frame) else {}
        # In parts, since decoded images and padded sequences are far larger than the raw rows.
        size = BATCH_SIZE * max(1, _BYTES_AT_ONCE // (BATCH_SIZE * sum(f.fed_bytes for f in self.encoding.features)))
        parts = [
            self.network.predict(self.encoding.feed({k: v.slice(at, size) for k, v in raw.items()}, at), BATCH_SIZE)
            for at in range(0, len(frame), size)
        ]
        predicted = np.concatenate(parts or [np.empty((0, self.encoding.outputs))])
        if not self.network.fits_label:
            return pd.DataFrame({"prediction": list(predicted)}, frame.index)
        if label.kind == "sequence" and raw:
            ends = columns.lengths(raw[label.follows]) if label.follows else np.full(len(frame), label.shape[0])
            rows = [row[:end] for row, end in zip(predicted.reshape(-1, *label.shape), ends, strict=True)]
            return pd.DataFrame({"prediction": pd.Series(rows, frame.index, dtype=object)})
        if not self.encoding.is_classification:
            return pd.DataFrame({"prediction": list(predicted) if label.shape else predicted[:, 0]}, frame.index)
        result = pd.DataFrame(predicted, frame.index, probability_columns(self.encoding))
        result.insert(0, "prediction", label.classes()[predicted.argmax(axis=1)])
        return result


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
