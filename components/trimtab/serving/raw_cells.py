"""A caller's arrays, vectors and images, in whatever form pandas, JSON, CSV or Spark has left them."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from . import columns, images, sparse
from .columns import Array, Series

NUMBERS = pa.large_list(pa.float64())
VECTOR = pa.struct({"size": pa.int64(), "indices": pa.large_list(pa.int64()), "values": NUMBERS})


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip() in columns.NULL_WORDS
    return columns.is_null_cell(cell)


def parsed(series: Series, may_be_bytes: bool = False) -> list[Any]:
    """The cells, with None for a missing one, and with text taken for what it stands for."""
    cells = (None if is_missing(cell) else cell for cell in series)
    return [_from_text(cell, may_be_bytes) if isinstance(cell, str) else cell for cell in cells]


def _from_text(text: str, may_be_bytes: bool) -> Any:
    """JSON has no bytes, and CSV has no lists."""
    if may_be_bytes and text.lstrip()[0] not in "[{":
        return image(text)
    with suppress(ValueError):
        if isinstance(cell := json.loads(text), list | dict):
            return cell
    raise ValueError(f"'{text[:40]}' is no JSON list or object. In CSV, write each cell with json.dumps")


def image(cell: Any) -> bytes | None:
    if isinstance(cell, str):
        text = cell.partition(",")[2] if cell.startswith("data:") else cell
        try:
            return base64.b64decode("".join(text.split()), altchars=b"-_", validate=True)
        except ValueError:
            raise ValueError(f"'{cell[:40]}' is not base64. Pass the content itself, not a path") from None
    if cell is None or isinstance(cell, bytes | bytearray | memoryview):
        return cell if cell is None else bytes(cell)
    return images.lossless(cell)


def vector(cell: Any) -> dict[str, Any] | None:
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
    if all(map(is_missing, cell.values())) and "values" in cell:  # Spark gives a UDF a null struct as null fields.
        return None
    indices, size = None if cell.get("type") == 1 else cell.get("indices"), cell.get("size")
    return {
        "size": None if is_missing(size) else int(size),
        "indices": None if indices is None else np.asarray(indices, np.int64),
        "values": np.asarray(cell["values"], np.float64).ravel(),
    }


def flat(cell: Any, name: str, width: int = 0) -> Array | None:
    """`width` is for a vector that does not state its own."""
    if cell is None:
        return None
    if isinstance(cell, bytes | bytearray):
        return np.frombuffer(cell, np.uint8).astype(np.float64)
    if isinstance(cell, Mapping) or hasattr(cell, "toArray"):
        if (entries := vector(cell)) is None:
            return None
        return np.asarray(sparse.densified(pa.array([entries], VECTOR), name, width).flatten().to_numpy())
    try:
        return np.asarray(cell, np.float64).ravel()
    except (ValueError, TypeError):  # Arrow gives nested lists as arrays of arrays, and a list may hold vectors.
        if not isinstance(cell, list | tuple | np.ndarray):
            raise
        return np.concatenate([np.full(1, np.nan) if (part := flat(item, name)) is None else part for item in cell])
