"""A caller's pandas columns, in whatever form their cells have, as the Arrow columns that the encoder reads."""

import base64
import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from . import columns, images, sparse, spellings
from .columns import Array, ColumnError
from .encoder import Column

_NUMBERS = pa.large_list(pa.float64())
_VECTOR = pa.struct({"size": pa.int64(), "indices": pa.large_list(pa.int64()), "values": _NUMBERS})


def series_for(frame: pd.DataFrame, feature: Column) -> pd.Series | None:
    """The feature's column, under its own name or the only one that differs from it by spelling alone."""
    exact = [name for name in (feature.name, feature.source_name) if name and name in frame.columns][:1]
    found = exact or [name for name in frame.columns if columns.folded(str(name)) == columns.folded(feature.name)]
    return frame[found[0]] if len(found) == 1 else None


def to_arrow(series: pd.Series, feature: Column) -> pa.Array:
    try:
        if feature.kind in ("number", "category") or (feature.kind == "time" and series.dtype != object):
            return _as_in_the_source(_plain(series), feature)
        cells = [None if _is_missing(cell) else cell for cell in series]
        if feature.kind == "time":
            return _as_in_the_source(pa.array([c if c is None else str(c) for c in cells], pa.string()), feature)
        if feature.kind == "image":
            return pa.array([_image(cell) for cell in cells], pa.large_binary())
        cells = [_from_text(cell) if isinstance(cell, str) else cell for cell in cells]
        if feature.kind == "sparse":
            return pa.array([_vector(cell) for cell in cells], _VECTOR)
        if feature.kind == "sequence":
            return _sequences(cells, feature)
        return pa.array([_flat(cell, feature.name) for cell in cells], _NUMBERS)
    except ColumnError:
        raise
    except (pa.ArrowException, ValueError, TypeError, KeyError) as error:
        raise ColumnError(
            f"Column '{feature.name}' must hold {feature.kind} values, all of one type and shape. {error}."
        ) from None


def _plain(series: pd.Series) -> pa.Array:
    try:
        return columns.plain(pa.array(series, from_pandas=True))
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # JSON rows may have 3 in one row, and "3" or "" in the next.
        if not all(pd.api.types.is_scalar(cell) for cell in series):
            raise
        return pa.array([None if pd.isna(cell) else str(cell) for cell in series], pa.string())


def _as_in_the_source(values: pa.Array, feature: Column) -> pa.Array:
    """A caller who reads the source's text file with pandas gets other types than Trimtab's reader gave."""
    if feature.kind == "category" and feature.value_type == "text":
        is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        return _codes(values, feature) if is_number else _as_keys(values, feature)
    if not columns.is_text(values.type):
        return values
    is_date = feature.kind == "time" or feature.value_type == "date"
    kind = "date" if is_date else "boolean" if feature.value_type == "boolean" else "number"
    if kind == "number" and feature.spelling != "comma":
        with suppress(pa.ArrowInvalid):
            columns.tidied(values).cast(pa.float64())
            return values
    values = spellings.respelled(columns.tidied(values), kind, feature.spelling)
    return values.cast(pa.bool_()) if kind == "boolean" else values


def _as_keys(values: pa.Array, feature: Column) -> pa.Array:
    """The reader gave some text a standard form: dates in JSON, and a pair of words in mixed case."""
    if not feature.spelling or not columns.is_text(values.type):
        return values
    values = values.cast(pa.string())
    keys = pc.utf8_lower(values) if feature.spelling == "switch" else spellings.standard(values, feature.spelling)
    return pc.if_else(pc.is_in(values, pa.array(feature.values, pa.string())), values, keys)


def _codes(values: pa.Array, feature: Column) -> pa.Array:
    """Numbers as the keys that they were read from, such as 7 from "007"."""
    keys = pa.array(feature.values, pa.string())
    keys = keys.filter(pc.match_substring_regex(keys, r"^[+-]?\d{1,15}(\.\d*)?$"))
    meant, given = keys.cast(pa.float64()), values.cast(pa.float64(), safe=False)
    shared = [number for number, count in Counter(meant.to_pylist()).items() if count > 1]
    if pc.any(pc.is_in(given, pa.array(shared, pa.float64()))).as_py():
        raise ColumnError(f"Column '{feature.name}' has codes that are equal as numbers. Pass it as text (dtype=str).")
    return pc.coalesce(keys.take(pc.index_in(given, meant)), columns.keys(values, feature.name, "text"))


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip() in columns.NULL_WORDS
    return bool(pd.api.types.is_scalar(cell) and pd.isna(cell))


def _from_text(text: str) -> Any:
    """JSON has no bytes, and CSV has no lists."""
    return json.loads(text) if text.lstrip()[:1] in "[{" else _image(text)


def _image(cell: Any) -> bytes | None:
    if isinstance(cell, str):
        text = cell.partition(",")[2] if cell.startswith("data:") else cell
        try:
            return base64.b64decode("".join(text.split()), altchars=b"-_", validate=True)
        except ValueError:
            raise ValueError(f"'{cell[:40]}' is not base64. Pass the content itself, not a path") from None
    if cell is None or isinstance(cell, bytes | bytearray | memoryview):
        return cell if cell is None else bytes(cell)
    return images.lossless(cell)


def _vector(cell: Any) -> dict[str, Any] | None:
    if cell is None:
        return None
    if hasattr(cell, "asDict"):  # A Spark Row.
        cell = cell.asDict()
    elif hasattr(cell, "toArray"):  # A Spark vector.
        cell = {key: getattr(cell, key, None) for key in ("size", "indices", "values")}
    elif hasattr(cell, "tocoo"):  # A row of a SciPy matrix.
        entries = cell.tocoo()
        cell = {"size": cell.shape[-1], "indices": entries.col, "values": entries.data}
    elif not isinstance(cell, Mapping):
        cell = {"values": cell}
    indices, size = None if cell.get("type") == 1 else cell.get("indices"), cell.get("size")
    return {
        "size": None if _is_missing(size) else int(size),
        "indices": None if indices is None else np.asarray(indices, np.int64),
        "values": np.asarray(cell["values"], np.float64).ravel(),
    }


def _flat(cell: Any, name: str) -> Array | None:
    if cell is None:
        return None
    if isinstance(cell, bytes | bytearray):
        return np.frombuffer(cell, np.uint8).astype(np.float64)
    if isinstance(cell, Mapping) or hasattr(cell, "toArray"):
        dense: Array = sparse.densified(pa.array([_vector(cell)], _VECTOR), name).flatten().to_numpy()
        return dense
    try:
        return np.asarray(cell, np.float64).ravel()
    except (ValueError, TypeError):  # Arrow gives nested lists as arrays of arrays, and a list may hold vectors.
        if not isinstance(cell, list | tuple | np.ndarray):
            raise
        return np.concatenate([np.full(1, np.nan) if (part := _flat(item, name)) is None else part for item in cell])


def _sequences(cells: list[Any], feature: Column) -> pa.Array:
    if feature.has_ids:
        tokens = [cell if cell is None else list(cell) for cell in cells]
        return pa.array(tokens, None if any(tokens) else pa.list_(pa.string()), from_pandas=True)
    counts = np.array([0 if cell is None else len(cell) for cell in cells])
    rows = [flat for cell in cells if (flat := _flat(cell, feature.name)) is not None]
    size = int(np.prod(feature.shape[1:]))
    if [len(row) for row in rows] != [len(cell) * size for cell in cells if cell is not None]:
        raise ColumnError(f"Column '{feature.name}' must hold lists whose steps have shape {feature.shape[1:]}.")
    steps = pa.FixedSizeListArray.from_arrays(np.concatenate([np.empty(0), *rows]), size)
    absent = pa.array([cell is None for cell in cells], pa.bool_())
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), steps, mask=absent)
