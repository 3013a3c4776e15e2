"""The published model: raw rows in, predictions out. MLflow's pyfunc flavour calls `_load_pyfunc`."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import columns, csv_requests, raw_rows, spark_zone
from .columns import ColumnError
from .encoder import Encoding, Fed
from .scores import chosen_classes
from .stored_network import StoredNetwork

DESCRIPTION_FILE = "model.json"
BATCH_SIZE = 256
_BYTES_AT_ONCE = 64 << 20


def probability_columns(encoding: Encoding) -> list[str]:
    return [f"probability_{key}" for key in encoding.label.values]


class ServedModel:
    def __init__(self, folder: Path) -> None:
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        self.encoding = Encoding.from_json(description["encoding"])
        self.threshold: float | None = description.get("threshold")
        self.network = StoredNetwork(folder, self.encoding, description)

    def get_raw_model(self) -> StoredNetwork:
        return self.network

    def encode(self, frame: pd.DataFrame) -> Fed:
        return self.encoding.feed(self._arrow(frame))

    def _arrow(self, frame: pd.DataFrame) -> dict[str, pa.Array]:
        raw = {}
        for feature in self.encoding.features:
            if (series := raw_rows.series_for(frame, feature)) is None:
                names = ", ".join(feature.name for feature in self.encoding.features)
                raise ColumnError(f"The rows lack the column '{feature.name}'. The model needs: {names}.")
            spark_zone.refuse_local_times(series, feature)
            raw[feature.name] = values = raw_rows.to_arrow(series, feature)
            if feature.kind == "sequence" and (cut := np.sum(columns.lengths(values) > feature.shape[0])):
                kept = f"{feature.keep} {feature.shape[0]:,}"
                warnings.warn(f"Column '{feature.name}': {cut:,} rows are cut to their {kept} steps.", stacklevel=2)
        return raw

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A `prediction` column in the label's own values and, for classes, a `probability_<class>` column each."""
        frame = raw_rows.unfolded(frame, self.encoding.features)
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
        result.insert(0, "prediction", label.classes()[chosen_classes(self.encoding, predicted, self.threshold)])
        return result


def _load_pyfunc(path: str) -> ServedModel:
    csv_requests.read_in_place_of_mlflow()
    return ServedModel(Path(path))
