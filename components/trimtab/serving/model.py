"""The published model: raw rows in, predictions out. MLflow's pyfunc flavour calls `_load_pyfunc`.

MLflow's server passes on `dataframe_records`, `dataframe_split` and `inputs` for every kind of feature. It refuses
`instances` with lists of different lengths, and a request in which no row has a feature's key.
"""

import json
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import columns, csv_requests, spark_zone
from .columns import ColumnError
from .encoder import Encoding, Thresholds, chosen_classes
from .kinds.column import Column, Fed
from .stored_network import StoredNetwork

DESCRIPTION_FILE = "model.json"
BATCH_SIZE = 256
_BYTES_AT_ONCE = 64 << 20
_SMALL_WEIGHTS, _MOST_ROWS, _MOST_CELLS = 1 << 20, 4096, 1 << 18


class ServedModel:
    def __init__(self, folder: Path) -> None:
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        self.encoding = Encoding.from_json(description["encoding"])
        self.threshold: Thresholds = description.get("threshold")
        self.network = StoredNetwork(folder, self.encoding, description)
        self._batch_size = self._rows_a_call()

    def _rows_a_call(self) -> int:
        """A call costs more for each of its inputs than a small model's arithmetic on hundreds of rows."""
        features, graph = self.encoding.features, self.network.graph
        is_table = all(feature.is_scalar and feature.fed_shape == (1,) for feature in features)
        if not (graph and is_table and graph.count_weights() <= _SMALL_WEIGHTS):
            return BATCH_SIZE
        return max(BATCH_SIZE, min(_MOST_ROWS, _MOST_CELLS // len(features)))

    def get_raw_model(self) -> StoredNetwork:
        return self.network

    def encode(self, frame: pd.DataFrame) -> Fed:
        return self.encoding.feed(self._arrow(frame))

    def _arrow(self, frame: pd.DataFrame) -> dict[str, pa.Array]:
        raw = {}
        for feature in self.encoding.features:
            if (series := _series_for(frame, feature)) is None:
                names = ", ".join(feature.name for feature in self.encoding.features)
                raise ColumnError(f"The rows lack the column '{feature.name}'. The model needs: {names}.")
            spark_zone.refuse_local_times(series, feature)
            raw[feature.name] = values = feature.raw(series)
            if cut := feature.cut_rows(values):
                kept = f"{feature.keep} {feature.shape[0]:,}"
                warnings.warn(f"Column '{feature.name}': {cut:,} rows are cut to their {kept} steps.", stacklevel=2)
        return raw

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A `prediction` column in the label's own values and, for classes, a `probability_<class>` column each.

        With several labels, each has those columns, and their names start with `<label>_`.
        """
        frame = unfolded(frame, self.encoding.features)
        raw = self._arrow(frame) if len(frame) else {}
        # In parts, since decoded images and padded sequences are far larger than the raw rows.
        rows = self._batch_size
        size = rows * max(1, _BYTES_AT_ONCE // (rows * sum(f.fed_bytes for f in self.encoding.features)))
        parts = [
            self.network.predict(self.encoding.feed({k: v.slice(at, size) for k, v in raw.items()}, at), rows)
            for at in range(0, len(frame), size)
        ]
        predicted = np.concatenate(parts or [np.empty((0, self.encoding.outputs))])
        if not self.network.fits_label:
            return pd.DataFrame({"prediction": list(predicted)}, frame.index)
        result: dict[str, Any] = {}
        for view in self.encoding.views:
            choose = partial(chosen_classes, view, threshold=view.own_threshold(self.threshold))
            own = view.target.result(view.own_predictions(predicted), raw, choose)
            result |= {view.prefix + name: values for name, values in own.items()}
        return pd.DataFrame(result, frame.index)


def _load_pyfunc(path: str) -> ServedModel:
    csv_requests.read_in_place_of_mlflow()
    return ServedModel(Path(path))


def unfolded(frame: pd.DataFrame, features: Sequence[Column]) -> pd.DataFrame:
    """MLflow makes one row of a mapping whose columns are all lists of text. A scalar feature shows that it did."""
    is_folded = len(frame) == 1 and not frame.empty and all(isinstance(cell, list) for cell in frame.iloc[0])
    if is_folded and any(feature.is_scalar for feature in features):
        return pd.DataFrame(frame.iloc[0].to_dict())
    return frame


def _series_for(frame: pd.DataFrame, feature: Column) -> pd.Series | None:
    """The feature's column, under its own name or the only one that differs from it by spelling alone."""
    exact = [name for name in (feature.name, feature.source_name) if name and name in frame.columns][:1]
    found = exact or [name for name in frame.columns if columns.folded(str(name)) == columns.folded(feature.name)]
    return frame[found[0]] if len(found) == 1 else None
