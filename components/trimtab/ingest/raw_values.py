"""A source's values in a form that a dataset can hold and the served model takes."""

from typing import Any

import pyarrow as pa

from trimtab.dataset.format.images import Images
from trimtab.serving import columns, sparse
from trimtab.serving.kinds.column import Column
from trimtab.serving.kinds.image import ImageColumn
from trimtab.serving.kinds.sparse import SparseColumn


def storable(values: pa.Array, column: Column) -> Any:
    if isinstance(column, ImageColumn):
        return Images(values)
    if isinstance(column, SparseColumn):
        return sparse.as_json(values, column.name, column.shape[0])
    if pa.types.is_struct(values.type):
        return sparse.densified(values, column.name, column.fed_bytes // 4)
    return without_inner_nulls(values)


def without_inner_nulls(values: pa.Array) -> pa.Array:
    # Only floats can hold a null inside an array. The data scan rejects such a row, so it must get that far.
    kind, elements = pa.float64(), values
    while columns.is_list(elements.type):
        kind, elements = pa.list_(kind), elements.flatten()
    if elements is values or not elements.null_count:
        return values
    if columns.is_text(elements.type):
        offsets = pa.array([0, *columns.lengths(values).cumsum()], pa.int32())
        return pa.ListArray.from_arrays(offsets, elements.fill_null(""), mask=values.is_null())
    return values.cast(kind, safe=False)
