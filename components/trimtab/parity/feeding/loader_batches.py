"""What a user's loader yields, in any of the usual shapes, as columns by name."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from trimtab.serving.columns import ColumnError
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import Column
from trimtab.serving.sparse import SparseRows

Given = dict[str, Any]
"""Arrays and `SparseRows` that nothing else refers to. Features that came as one array are under `JOINED`."""
JOINED, WEIGHTS = "\0features", "\0weights"

_X, _Y = ("x", "X", "features", "inputs"), ("y", "label", "labels", "target", "targets")
_W = ("w", "weight", "weights", "sample_weight")


def as_array(values: Any) -> Any:
    """A copy, as an array or as `SparseRows`."""
    if hasattr(values, "tocsr"):
        matrix = values.tocsr().sorted_indices()
        return SparseRows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, matrix.shape[1])
    if isinstance(values, tf.SparseTensor):
        ordered, (rows, width) = tf.sparse.reorder(values), values.dense_shape.numpy()
        places = ordered.indices.numpy()
        counts = np.bincount(places[:, 0], minlength=rows)
        return SparseRows.of_counts(counts, places[:, 1].astype(np.int32), ordered.values.numpy(), int(width))
    values = values.numpy() if tf.is_tensor(values) else values
    if isinstance(values, bytes):
        return np.array(values, object)
    try:
        return np.array(values)
    except ValueError:  # Rows of different lengths.
        return np.fromiter(values, object)


def columns_of(items: Iterator[Any], encoding: Encoding, batch_size: int) -> Iterator[Given]:
    """Single rows are gathered into batches."""
    named = _all_named(items, encoding)
    for given in named:
        if _is_single_row(given, encoding):
            rows = [given, *itertools.islice(named, batch_size - 1)]
            given = {name: as_array([row[name][()] for row in rows]) for name in given}
        sizes = {name: len(values) if getattr(values, "ndim", 1) else 0 for name, values in given.items()}
        if odd := [name for name in sizes if sizes[name] != sizes[encoding.label.name]]:
            name = odd[0].lstrip("\0")
            raise ColumnError(
                f"a batch has {sizes[encoding.label.name]:,} labels and {sizes[odd[0]]:,} rows of {name}."
            )
        if sizes[encoding.label.name]:
            yield given


def split_joined(values: Any, features: Sequence[Column]) -> Given:
    """One array of all features, flat and side by side."""
    if len(features) == 1:
        return {features[0].name: values}
    sizes = [math.prod(feature.fed_shape) for feature in features]
    has_one_more = isinstance(values, np.ndarray) and values.shape[1:] == (1 + sum(sizes),)
    if has_one_more and values.dtype.kind in "fi" and not (values[:, 0] % 1).any():
        values = values[:, 1:]  # A stored table less its label still starts with the row ids.
    if isinstance(values, SparseRows) or math.prod(values.shape[1:]) != sum(sizes):
        shape = (len(values), values.width) if isinstance(values, SparseRows) else values.shape
        raise ColumnError(f"x is one array of shape {shape}, and the features side by side have {sum(sizes):,} values.")
    parts = np.split(values.reshape(len(values), -1), np.cumsum(sizes)[:-1], axis=1)
    return {feature.name: part for feature, part in zip(features, parts, strict=True)}


def _is_single_row(given: Given, encoding: Encoding) -> bool:
    """Its label may have an axis all the same, as a one-hot one has."""
    labels = given[encoding.label.name]
    if labels.ndim <= (0 if labels.dtype == object else len(encoding.label.shape)):
        return True
    if JOINED in given:
        return len(encoding.features) > 1 and getattr(given[JOINED], "ndim", 2) == 1
    return any(getattr(given.get(feature.name), "ndim", 1) == 0 for feature in encoding.features)


def _all_named(items: Iterator[Any], encoding: Encoding) -> Iterator[Given]:
    """A short batch may be a list of as many rows as there are features, so the batch before says which it is."""
    given: Given = {}
    for item in items:
        yield (given := _named(item, encoding, is_joined=JOINED in given))


def _named(item: Any, encoding: Encoding, is_joined: bool) -> Given:
    item, label = item.to_dict() if isinstance(item, pd.Series) else _as_mapping(item), encoding.label
    if isinstance(item, Mapping):
        is_flat = all(_has(item, feature) for feature in encoding.features)
        x = item if is_flat else next((item[key] for key in _X if key in item), item)
        y = item if label.name in item else next((item[key] for key in _Y if key in item), item)
        names = {name for column in encoding.features for name in column.stored_names}
        keys = [*([encoding.weight.name] if encoding.weight else []), *(key for key in _W if key not in names)]
        weights = next((item[key] for key in keys if key in item and key != label.name), None)
    elif isinstance(item, tuple | list) and len(item) in (2, 3):
        x, y, weights = _as_mapping(item[0]), _as_mapping(item[1]), item[2] if len(item) == 3 else None
    else:
        raise ColumnError(f"it yields a {type(item).__name__}{f' of {len(item)}' if isinstance(item, tuple) else ''}.")
    is_list = not is_joined and isinstance(x, tuple | list) and all(hasattr(part, "shape") for part in x)
    if is_list and len(x) == len(encoding.features):
        x = {feature.name: part for feature, part in zip(encoding.features, x, strict=True)}
    given = _picked(x, encoding.features) if isinstance(x, Mapping) else {JOINED: x}
    given |= _picked(y, [label]) if isinstance(y, Mapping) else {label.name: y}
    if weights is not None:
        given[WEIGHTS] = weights
    return {name: as_array(values) for name, values in given.items()}


def _as_mapping(item: Any) -> Any:
    """A named tuple, a table of pandas or Arrow, or a list of rows that are dicts."""
    if isinstance(item, list) and item and all(isinstance(row, dict) and row.keys() == item[0].keys() for row in item):
        return {name: [row[name] for row in item] for name in item[0]}
    if hasattr(item, "_asdict"):
        return item._asdict()
    if hasattr(item, "column_names"):
        return {name: item[name].to_numpy(zero_copy_only=False) for name in item.column_names}
    return {name: item[name] for name in item.columns} if hasattr(item, "columns") else item


def _has(columns: Mapping[str, Any], column: Column) -> bool:
    return column.name in columns or column.stored_names[0] in columns or column.source_name in columns


def _picked(columns: Mapping[str, Any], wanted: Sequence[Column]) -> Given:
    if lacking := [column.name for column in wanted if not _has(columns, column)]:
        raise ColumnError(f"a batch lacks '{lacking[0]}'. It has {', '.join(map(repr, list(columns)[:30]))}.")
    picked = {column.name: columns[column.source_name] for column in wanted if column.source_name in columns}
    return picked | {name: columns[name] for c in wanted for name in (c.name, *c.stored_names) if name in columns}
