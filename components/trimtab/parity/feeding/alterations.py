"""Finds what was done to fed rows that are not among the stored ones: to which columns, and whether a cast did it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.parity.causes import Finding
from trimtab.parity.feeding.row_fingerprints import Printer
from trimtab.parity.reference.in_memory import Rows
from trimtab.serving.columns import Array
from trimtab.serving.sparse import SparseRows

_TYPES = {"float16": np.float16, "bfloat16": tf.bfloat16.as_numpy_dtype, "an integer type": np.int64}
_TYPES |= {"int8": np.int8, "uint8": np.uint8}
_EXPLAINED = 0.95
_MOST_NAMED = 5


def find_alteration(odd: Rows, scan: Callable[[], Iterator[Rows]], printer: Printer, counted: str) -> Finding:
    """`odd` is a sample of those rows, and `counted` a sentence on how many there are."""
    names = _altered_columns(odd, scan, printer)
    if not names:
        evidence = f"{counted} Each column has stored values only, but they come from different rows."
        return Finding("altered_rows", evidence, "Shuffle and slice all columns with one and the same index.")
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    named = f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_MOST_NAMED]))}{more}"
    if kind := _cast_that_explains(odd, scan, printer, names):
        evidence = f"{counted} They equal the stored rows with the {named} cast to {kind}."
        return Finding("changed_type", evidence, "Keep the values as float32, and ids as int32, all the way.")
    ends = [end for rows in scan() for end in _ends(printer.columns(rows)[names[0]])]
    fed = _ends(printer.columns(odd)[names[0]])
    evidence = (
        f"{counted} The change is in the {named}. In such rows {names[0]!r} runs from {fed[0]:.4g} to {fed[1]:.4g}; "
        f"as stored, from {min(ends):.4g} to {max(ends):.4g}."
    )
    remedy = "Feed the values as they are stored, and leave scaling and augmentation to the encoding and the model."
    return Finding("altered_rows", evidence, remedy)


def _altered_columns(odd: Rows, scan: Callable[[], Iterator[Rows]], printer: Printer) -> list[str]:
    """The columns with values that are stored nowhere; or else the one without which the rows are stored ones."""

    def prints(rows: Rows) -> Array:
        """(2, columns, rows): of each column, and of all the others."""
        named = printer.columns(rows)
        own = np.stack([printer.column(name, named[name]) for name in names])
        return np.stack([own, own.sum(axis=0) - own])

    names = list(printer.columns(odd))
    wanted = prints(odd)
    found = np.zeros(wanted.shape, bool)
    for stored in map(prints, scan()):
        for place in np.ndindex(wanted.shape[:2]):
            found[place] |= np.isin(wanted[place], stored[place])
    unknown = [name for name, is_stored in zip(names, found[0], strict=True) if not is_stored.all()]
    return unknown or [name for name, rest in zip(names, found[1], strict=True) if rest.mean() >= _EXPLAINED]


def _cast_that_explains(odd: Rows, scan: Callable[[], Iterator[Rows]], printer: Printer, names: list[str]) -> str:
    wanted = printer(odd).rows
    found = {kind: np.zeros(len(odd), bool) for kind in _TYPES}
    for rows in scan():
        columns = printer.columns(rows)
        rest = sum(printer.column(name, values) for name, values in columns.items() if name not in names)
        for kind, dtype in _TYPES.items():
            cast = sum(printer.column(name, _through(columns[name], dtype)) for name in names)
            found[kind] |= np.isin(wanted, rest + cast)
    return next((kind for kind in _TYPES if found[kind].mean() >= _EXPLAINED), "")


def _through(values: Any, dtype: Any) -> Any:
    if isinstance(values, SparseRows):
        return replace(values, values=_through(values.values, dtype))
    with np.errstate(all="ignore"):
        return values.astype(np.int64 if np.dtype(dtype).kind in "iu" else dtype).astype(dtype).astype(np.float64)


def _ends(values: Any) -> tuple[float, float]:
    values = np.append(values.values, 0) if isinstance(values, SparseRows) else values
    return float(values.min()), float(values.max())
