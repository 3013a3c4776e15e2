"""Checks an MLflow model of which only the predictions can be seen, such as one of scikit-learn."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trimtab.dataset.format.layout import ROW_ID
from trimtab.errors import InputError, brief
from trimtab.models.saved_model import Predict
from trimtab.runs.results import Verdict
from trimtab.scans import model_faults as faults
from trimtab.scans.foreign_model import BATCH_SIZE
from trimtab.scans.model_faults import Fault
from trimtab.serving import Array


def scan_pyfunc(predict: Predict, example: Any, given: Mapping[str, Array] | None) -> Verdict:
    """`given` has the user's columns. Without them, the model's input example is used."""
    if given is None and example is None:
        return _not_run("it has no input example")
    name = "rows of --data" if given else "rows of its input example"
    try:
        rows = _frame(given or example)
        fault = next(_faults(predict, rows, name), None)
    except Exception as error:  # A model's own code may raise anything.
        if given:
            raise InputError(f"--data: the model does not run on these rows. {brief(error)}.") from None
        return _not_run(f"it does not run on its input example ({brief(error)})")
    if fault:
        return fault.verdict()
    alike = ", and the same at every batch size tried" * (len(rows) > 1)
    return faults.sound(f"On {len(rows):,} {name} its predictions are finite{alike}. Its weights cannot be seen.")


def _not_run(reason: str) -> Verdict:
    return Fault("not_run", f"The model loads, but was not run, since {reason}. Give rows with --data.").verdict(None)


def _frame(rows: Any) -> pd.DataFrame:
    if isinstance(rows, Mapping):
        return pd.DataFrame({name: list(values) for name, values in rows.items() if name != ROW_ID})
    return pd.DataFrame({"input": list(rows)} if np.ndim(rows) > 2 else rows)


def _faults(predict: Predict, rows: pd.DataFrame, name: str) -> Iterator[Fault]:
    def predicted(size: int, count: int) -> list[Array]:
        """Each output as (rows, values)."""
        frame = pd.concat(predict(rows[:count][start : start + size]) for start in range(0, count, size))
        return [np.array(values.tolist()).reshape(count, -1) for _, values in frame.items()]

    def as_numbers(outputs: list[Array]) -> Array:
        """Text is 1 where it differs from what came first, and otherwise 0."""
        pairs = zip(outputs, first, strict=True)
        return np.hstack([a if b.dtype.kind in "fiu" else a != b[: len(a)] for a, b in pairs]).astype(np.float64)

    size, few = min(BATCH_SIZE, len(rows)), min(faults.ROWS_FOR_BATCH_SIZES, len(rows))
    first = predicted(size, len(rows))
    expected = as_numbers(first)
    yield from faults.output_faults(expected, name, lambda row: None)
    scales = [np.full(one.shape[1], np.abs(one).max() if one.dtype.kind == "f" else 1.0) for one in first]
    allowed = faults.tolerance_for([]) * np.hstack(scales)
    yield from faults.batch_size_faults(lambda other: as_numbers(predicted(other, few)), expected, size, allowed)
