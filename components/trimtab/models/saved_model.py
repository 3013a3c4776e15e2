"""An MLflow model folder on a disk, from any release of Trimtab or from elsewhere."""

import importlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from trimtab.serving import ColumnError, Encoding, folded

Predict = Callable[[Any], Any]
"""From a pandas frame of raw rows to a frame with as many rows."""


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    fed_from: Mapping[str, str] = field(default_factory=dict)
    """The column for each input that is not to get the one of its own name."""

    @cached_property
    def _description(self) -> dict[str, Any]:
        return dict(yaml.safe_load((self.folder / "MLmodel").read_bytes()))

    @cached_property
    def _flavor(self) -> dict[str, Any]:
        return dict(self._description["flavors"].get("python_function") or {})

    @cached_property
    def encoding(self) -> Encoding | None:
        """None for a model that Trimtab did not make."""
        if not self._flavor.get("loader_module", "").startswith("trimtab_serving_"):
            return None
        stored = json.loads((self.folder / self._flavor["data"] / "model.json").read_bytes())
        return Encoding.from_json(stored["encoding"])

    def check(self) -> None:
        """Reads the folder's description, and runs none of its code."""
        if not (self.encoding or self._flavor):
            raise ValueError("it has no python_function flavor")

    def signature(self, side: str) -> list[dict[str, Any]]:
        """MLflow's description of each column of `inputs` or `outputs`."""
        return list(json.loads((self._description.get("signature") or {}).get(side) or "[]"))

    def columns_among(self, names: Sequence[str]) -> dict[str, str] | None:
        """For each of the model's inputs, the name that it has among `names`. None if the model names no inputs."""
        inputs = [spec for spec in self.signature("inputs") if "name" in spec]
        if self.encoding:
            wanted = [(feature.name, feature.source_name, True) for feature in self.encoding.features]
        elif inputs:
            wanted = [(spec["name"], "", spec.get("required", True)) for spec in inputs]
        else:
            return None
        found, absent = {}, []
        for name, other, is_required in wanted:
            exact = [one for one in (self.fed_from.get(name), name, other) if one and one in names][:1]
            if len(alike := exact or [one for one in names if folded(one) == folded(name)]) == 1:
                found[name] = alike[0]
            elif is_required:
                absent.append(f"'{name}'")
        if absent:
            raise ColumnError(f"the rows lack the column{'s' * (len(absent) > 1)} {', '.join(absent)}")
        return found

    def load(self, with_probabilities: bool = False) -> Predict:
        """Runs the folder's code. `with_probabilities` also asks a scikit-learn classifier for those."""
        if not self.encoding:
            return self._load_foreign(with_probabilities)
        # As MLflow loads it, without its check of the signature, which costs a Python call for each cell.
        sys.path.insert(0, str(self.folder / self._flavor["code"]))
        loader = importlib.import_module(self._flavor["loader_module"])
        predict: Predict = loader._load_pyfunc(str(self.folder / self._flavor["data"])).predict
        return predict

    @contextmanager
    def loaded(self, with_probabilities: bool = False) -> Iterator[Predict]:
        """Afterwards the folder's modules are forgotten, since the next model's may have the same names."""
        path, inside = list(sys.path), f"{self.folder}/"
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield self.load(with_probabilities)
        finally:
            for name, module in list(sys.modules.items()):
                attributes = getattr(module, "__dict__", {})
                places = [attributes.get("__file__"), *getattr(attributes.get("__path__"), "_path", [])]
                if any(str(place).startswith(inside) for place in places):
                    del sys.modules[name]
            sys.path[:], sys.dont_write_bytecode = path, before

    def _load_foreign(self, with_probabilities: bool) -> Predict:
        import mlflow.pyfunc

        model = mlflow.pyfunc.load_model(str(self.folder))
        estimator: Any = model.get_raw_model() if "sklearn" in self._description["flavors"] else None
        fitted_on = list(getattr(estimator, "feature_names_in_", ()))

        def predict(frame: Any) -> Any:
            frame = _in_types_of(self.signature("inputs"), frame)
            if fitted_on and set(fitted_on) <= set(frame.columns):
                frame = frame[fitted_on]  # It refuses any other column, and any other order.
            result = _as_frame(model.predict(frame))
            if with_probabilities and hasattr(estimator, "predict_proba"):
                for key, values in zip(estimator.classes_, estimator.predict_proba(frame).T, strict=True):
                    result[f"probability_{key}"] = values
            return result

        return predict


def without_quoted_rows(message: str) -> str:
    """The message on one line. MLflow quotes the rows before it says what is wrong with them."""
    return " ".join(message.rpartition("'. Error: ")[2].split())


def _in_types_of(inputs: Sequence[dict[str, Any]], frame: Any) -> Any:
    """MLflow refuses a column of int64 where the signature has another type of number, or text."""
    import pandas as pd

    types = {"double": "float64", "float": "float32", "long": "int64", "integer": "int32"}
    frame = frame.copy()
    for spec in inputs:
        if "name" not in spec and (tensor := spec.get("tensor-spec")) and tensor["dtype"].startswith("float"):
            with suppress(ValueError, TypeError):  # The model takes all columns as one array.
                frame = frame.astype(tensor["dtype"])
        if (name := spec.get("name")) not in frame.columns:
            continue
        if spec["type"] == "string" and pd.api.types.infer_dtype(frame[name]) == "integer":
            frame[name] = frame[name].astype(str).where(frame[name].notna())
        elif dtype := types.get(spec["type"]):
            with suppress(ValueError, TypeError):
                values = frame[name].astype(dtype)
                if dtype.startswith("float") or (values == frame[name]).all():
                    frame[name] = values
    return frame


def _as_frame(result: Any) -> Any:
    import pandas as pd

    if isinstance(result, pd.DataFrame):
        return result.rename(columns=str).reset_index(drop=True)
    if isinstance(result, dict):
        return pd.DataFrame({str(name): list(values) for name, values in result.items()})
    values = np.asarray(result)
    return pd.DataFrame({"prediction": values.ravel() if values.size == len(values) else list(values)})
