"""The deciding metric within parts of the rows, since a model can be better overall and worse for some."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.metrics.gains import Scored, compared
from trimtab.serving import columns
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.category import CategoryColumn
from trimtab.serving.kinds.number import NumberColumn

_MOST_COLUMNS, _MOST_VALUES, _LEAST_ROWS, _FEW_VALUES = 8, 12, 30, 50
_FALSE_ALARMS = 0.05


def usual_columns(encoding: Encoding) -> list[str]:
    """Categories with few values, and then numbers."""
    categories = [f.name for f in encoding.features if isinstance(f, CategoryColumn) and len(f.values) <= _FEW_VALUES]
    return [*categories, *(f.name for f in encoding.features if isinstance(f, NumberColumn))][:_MOST_COLUMNS]


def by_slice(
    by: Mapping[str, pa.Array], metric: str, new: Scored, champion: Scored | None, confidence: float
) -> list[dict[str, Any]]:
    """`worse` allows for the number of slices, of which one in twenty would else look worse by chance."""
    parts = [(name, value, rows) for name, values in by.items() for value, rows in parts_of(values) if len(rows)]
    found = []
    for name, value, rows in parts:
        pair = new.take(rows), champion and champion.take(rows)
        if result := compared(metric, *pair, confidence):
            strict = compared(metric, *pair, 1 - _FALSE_ALARMS / len(parts)) if champion else None
            worse = bool(len(rows) >= _LEAST_ROWS and strict and strict["interval"] and strict["interval"][1] < 0)
            place = {"column": name, "value": value, "rows": len(rows)}
            found.append({**place, "metric": metric, **result, "worse": worse and result["gain"] < 0})
    return found


def parts_of(values: pa.Array, most_values: int = _MOST_VALUES) -> Iterator[tuple[str, Array]]:
    """Each row is in one part: by value, or by quartile where there are many numbers or times."""
    valid = columns.is_valid(values)
    counts = pc.value_counts(values.drop_null())
    if columns.is_text(values.type) or len(counts) <= most_values:
        commonest = counts.field(0).take(pc.array_sort_indices(counts.field(1), "descending")[:most_values]).sort()
        places = pc.index_in(values, commonest).fill_null(-1).to_numpy()
        for index, value in enumerate(commonest.to_pylist()):
            yield _text(value), np.flatnonzero(places == index)
        yield "(other)", np.flatnonzero(valid & (places < 0))
    else:
        numbers = values.to_numpy(zero_copy_only=False)
        edges = np.unique(np.sort(numbers[valid])[valid.sum() * np.arange(1, 4) // 4])
        places = edges.searchsorted(numbers)
        for index in range(len(edges) + 1):
            if len(rows := np.flatnonzero(valid & (places == index))):
                ends = dict.fromkeys(_text(end.item()) for end in (numbers[rows].min(), numbers[rows].max()))
                yield " to ".join(ends), rows
    yield "(missing)", np.flatnonzero(~valid)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}" if value.is_integer() else f"{value:.6g}"
    return str(value)[:80]
