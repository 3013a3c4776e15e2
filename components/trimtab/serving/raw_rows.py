"""A caller's pandas columns, in whatever form their cells have, as the Arrow columns that the encoder reads."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import columns, images, raw_scalars, sparse
from .columns import Array, ColumnError
from .encoder import Column

_SCALAR_KINDS = ("number", "category", "time")
_NUMBERS = pa.large_list(pa.float64())
_VECTOR = pa.struct({"size": pa.int64(), "indices": pa.large_list(pa.int64()), "values": _NUMBERS})


def unfolded(frame: pd.DataFrame, features: Sequence[Column]) -> pd.DataFrame:
    """MLflow makes one row of a mapping whose columns are all lists of text. A scalar feature shows that it did."""
    is_folded = len(frame) == 1 and not frame.empty and all(isinstance(cell, list) for cell in frame.iloc[0])
    if is_folded and any(feature.kind in _SCALAR_KINDS for feature in features):
        return pd.DataFrame(frame.iloc[0].to_dict())
    return frame


def series_for(frame: pd.DataFrame, feature: Column) -> pd.Series | None:
    """The feature's column, under its own name or the only one that differs from it by spelling alone."""
    exact = [name for name in (feature.name, feature.source_name) if name and name in frame.columns][:1]
    found = exact or [name for name in frame.columns if columns.folded(str(name)) == columns.folded(feature.name)]
    return frame[found[0]] if len(found) == 1 else None


def to_arrow(series: pd.Series, feature: Column) -> pa.Array:
    try:
        if feature.kind in _SCALAR_KINDS:
            return raw_scalars.to_arrow(series, feature)
        cells = [None if _is_missing(cell) else cell for cell in series]
        if feature.kind == "image":
            return pa.array([_image(cell) for cell in cells], pa.large_binary())
        cells = [_from_text(cell, feature) if isinstance(cell, str) else cell for cell in cells]
        if feature.kind == "sparse":
            return pa.array([_vector(cell) for cell in cells], _VECTOR)
        if feature.kind == "sequence":
            return _sequences(cells, feature)
        return pa.array([_flat(cell, feature.name, math.prod(feature.shape)) for cell in cells], _NUMBERS)
    except ColumnError:
        raise
    except (pa.ArrowException, ValueError, TypeError, KeyError) as error:
        raise ColumnError(
            f"Column '{feature.name}' must hold {feature.kind} values, all of one type and shape. {error}."
        ) from None


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip() in columns.NULL_WORDS
    return bool(pd.api.types.is_scalar(cell) and pd.isna(cell))


def _from_text(text: str, feature: Column) -> Any:
    """JSON has no bytes, and CSV has no lists."""
    if feature.kind == "tensor" and text.lstrip()[0] not in "[{":
        return _image(text)
    with suppress(ValueError):
        if isinstance(cell := json.loads(text), list | dict):
            return cell
    raise ValueError(f"'{text[:40]}' is no JSON list or object. In CSV, write each cell with json.dumps")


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
    if all(map(_is_missing, cell.values())) and "values" in cell:  # Spark gives a UDF a null struct as null fields.
        return None
    indices, size = None if cell.get("type") == 1 else cell.get("indices"), cell.get("size")
    return {
        "size": None if _is_missing(size) else int(size),
        "indices": None if indices is None else np.asarray(indices, np.int64),
        "values": np.asarray(cell["values"], np.float64).ravel(),
    }


def _flat(cell: Any, name: str, width: int = 0) -> Array | None:
    """`width` is for a vector that does not state its own."""
    if cell is None:
        return None
    if isinstance(cell, bytes | bytearray):
        return np.frombuffer(cell, np.uint8).astype(np.float64)
    if isinstance(cell, Mapping) or hasattr(cell, "toArray"):
        if (vector := _vector(cell)) is None:
            return None
        dense: Array = sparse.densified(pa.array([vector], _VECTOR), name, width).flatten().to_numpy()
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
    size = math.prod(feature.shape[1:])
    if [len(row) for row in rows] != [len(cell) * size for cell in cells if cell is not None]:
        raise ColumnError(f"Column '{feature.name}' must hold lists whose steps have shape {feature.shape[1:]}.")
    steps = pa.FixedSizeListArray.from_arrays(np.concatenate([np.empty(0), *rows]), size)
    absent = pa.array([cell is None for cell in cells], pa.bool_())
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), steps, mask=absent)
