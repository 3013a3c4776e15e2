"""A loader's columns as the model gets them. Its values may be encoded already, as stored, or as in the source."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from trimtab.parity.feeding.fed_rows import StoredRows
from trimtab.parity.feeding.loaders import JOINED, WEIGHTS, Given, split_joined
from trimtab.parity.reference.in_memory import Rows
from trimtab.serving import Array, ClassColumn, Column, ColumnError, Encoding, Fed, SparseColumn, SparseRows

Form = Literal["fed", "stored", "raw"]
_FORMS: tuple[Form, ...] = ("fed", "stored", "raw")
UNFIT = (ValueError, TypeError, LookupError, pa.ArrowException)
"""What values of another form raise."""


@dataclass(frozen=True)
class Reading:
    encoding: Encoding
    features: Form
    label: Form
    by_name: bool = False
    """Features in one array are in alphabetical order, and not in the pipeline's."""

    @classmethod
    def best(cls, batches: Sequence[Given], stored: StoredRows) -> "Reading":
        """The reading under which most rows are stored ones; else the one with values of the likeliest size."""
        encoding, errors, ranked = stored.printer.encoding, [], []
        usual = _sizes(next(stored.scan()))
        orders = (False, True) if JOINED in batches[0] else (False,)
        known = np.sort(stored.prints.rows)
        for reading in itertools.starmap(cls, itertools.product([encoding], _FORMS, _FORMS, orders)):
            try:
                rows = Rows.joined([reading(given) for given in batches])
            except UNFIT as error:
                errors.append(error)
                continue
            prints = stored.printer(rows)
            matches = stored.has_features(prints).sum(), np.isin(prints.rows, known).sum()
            distance = float(np.nan_to_num(np.abs(np.log(_sizes(rows) / usual)), nan=math.inf).sum())
            ranked.append(((*matches, stored.has_targets(prints).sum(), -distance), reading))
        if not ranked:
            raise ColumnError(str(errors[0]))
        return max(ranked, key=lambda pair: pair[0])[1]

    def __call__(self, given: Given) -> Rows:
        encoding = self.encoding
        if JOINED in given:
            order = sorted(encoding.features, key=lambda feature: feature.name) if self.by_name else encoding.features
            given = given | split_joined(given[JOINED], order)
        fed = {k: v for feature in encoding.features for k, v in _fed(feature, given, self.features).items()}
        weights: Any = given.get(WEIGHTS)
        if encoding.label.mask_name and encoding.label.mask_name not in given and np.ndim(weights) == 2:
            given, weights = given | {encoding.label.mask_name: weights != 0}, None
        rows = Rows.of(fed | _fed(encoding.label, given, self.label), encoding)
        return rows if weights is None else replace(rows, weights=weights.astype(np.float32).reshape(len(rows)))


def _fed(column: Column, given: Given, form: Form) -> Fed:
    if isinstance(column, SparseColumn) and column.name not in given:
        return column.feed(given)
    values = given[column.name]
    if isinstance(values, SparseRows):
        if not isinstance(column, SparseColumn) or values.width != column.shape[0]:
            raise ColumnError(f"'{column.name}' is sparse and {values.width:,} wide, and needs {column.fed_shape}.")
        return {column.name: replace(values, values=values.values.astype(np.float32))}
    if isinstance(column, ClassColumn) and values.shape[1:] == (len(column.values),) and len(column.values) > 1:
        return {column.name: values.argmax(axis=1).astype(np.int32)}
    if form == "raw" or isinstance(column, SparseColumn):
        return _encoded(column, values)
    if values.dtype == object and column.shape:
        values = column.decoded(values) if column.value_type == "bytes" else np.stack(list(map(_unpacked, values)))
    if values.dtype.kind in "SU" or math.prod(values.shape[1:]) != math.prod(column.fed_shape):
        found = f"{values.dtype} rows of shape {values.shape[1:]}"
        raise ColumnError(f"'{column.name}' has {found}, and needs numbers of shape {column.fed_shape}.")
    with np.errstate(all="ignore"):
        fed = {column.name: (column if form == "stored" else replace(column, divisor=1)).fed(values)}
    if column.mask_name:
        if column.mask_name not in given:
            raise ColumnError(f"a batch lacks '{column.mask_name}'.")
        fed[column.mask_name] = given[column.mask_name].astype(bool).reshape(len(values), column.shape[0])
    return fed


def _encoded(column: Column, values: Array) -> Fed:
    if column.is_scalar:
        values = values.reshape(len(values))
        series = pd.Series(values)
        if values.dtype.kind in "SO":  # TensorFlow gives text as bytes.
            series = series.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    else:
        series = pd.Series(list(values), dtype=object)
    return column.feed(column.store(column.raw(series), column.fed_dtype))


def _unpacked(cell: Any) -> Any:
    if isinstance(cell, bytes):
        raise ColumnError("a tensor is still the bytes of a .npy file. Decode it with numpy.load(io.BytesIO(cell)).")
    return cell


def _sizes(rows: Rows) -> Array:
    """Each column's mean magnitude, kept away from 0."""
    columns = [v.values if isinstance(v, SparseRows) else v for v in (*rows.features.values(), rows.labels)]
    return np.array([0.01 + np.abs(values).sum(dtype=np.float64) / max(1, values.size) for values in columns])
