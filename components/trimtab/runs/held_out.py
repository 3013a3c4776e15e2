"""The held-out rows that models are compared on: raw for the models, and encoded for the labels."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.format.layout import ROW_ID, Batch
from trimtab.dataset.reader import Dataset
from trimtab.dataset.readers import open_split
from trimtab.errors import StepFailed
from trimtab.metrics.gains import parts_of
from trimtab.runs.summary import GROUP_COLUMN, RAW_FOLDER
from trimtab.serving import Array, Column, ColumnError, Encoding, TimeColumn, columns, folded
from trimtab.serving.encoder import SLATE
from trimtab.serving.kinds.time import days
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.store.location import Location

_MOST_BATCH_ROWS, _BATCH_BYTES = 16_384, 32 << 20

_MOST_VALUES = 100


@dataclass(frozen=True)
class HeldOut:
    """`raw` and `stored` have the same rows in the same order. `chosen` marks those that are read."""

    raw: Dataset
    stored: Dataset
    encoding: Encoding
    ids: Array
    chosen: Array

    @classmethod
    def of(cls, raw: Dataset, stored: Dataset, encoding: Encoding) -> Self:
        ids = row_ids(raw)
        return cls(raw.with_compressed(raw.images), stored, encoding, ids, np.ones(len(ids), bool))

    @classmethod
    def open(cls, materialized: Location, split: str, encoding: Encoding) -> Self:
        """`materialized` is the folder of materialize's attempt. For one of several labels, its rows are chosen."""
        raw, stored = (open_split(materialized / folder / split) for folder in (RAW_FOLDER, DATASETS_FOLDER))
        held = cls.of(raw, stored, encoding)
        if encoding is encoding.whole or not held.rows:
            return held
        return held.only(np.concatenate([encoding.target.is_known(one[encoding.label.name]) for one in held.labels()]))

    @property
    def rows(self) -> int:
        return int(self.chosen.sum())

    def only(self, kept: Array) -> Self:
        """`kept` has an entry for each chosen row."""
        chosen = self.chosen.copy()
        chosen[self.chosen] = kept
        return replace(self, chosen=chosen)

    def first(self, rows: int) -> Self:
        return self.only(np.arange(self.rows) < rows)

    def at_most(self, rows: int, is_shuffled: bool = False) -> Self:
        """A uniform sample. The smallest ids are one, since ids are hashes; but first rows are quicker to read."""
        if self.rows > rows and SLATE in self.stored.columns:  # Whole slates, which are hashes too.
            slates = np.concatenate([batch[SLATE] for batch in self._batches(self.stored, [SLATE])])
            return self.only(np.argsort(np.argsort(slates, kind="stable")) < rows)
        if is_shuffled or self.rows <= rows:
            return self.first(rows)
        ids = self.ids[self.chosen]
        return self.only(ids < np.partition(ids, rows)[rows])

    def frames(self, names: Mapping[str, str]) -> Iterator[pd.DataFrame]:
        """Raw rows, with each column under its key in `names`."""
        for batch in self._batches(self.raw, list(dict.fromkeys(names.values()))):
            cells = {name: batch[own] if batch[own].ndim == 1 else list(batch[own]) for name, own in names.items()}
            yield pd.DataFrame(cells)

    def labels(self) -> Iterator[Batch]:
        """The stored label, weight and slate, in the same batches as `frames`."""
        kept = filter(None, (*self.encoding.labels, self.encoding.weight))
        names = [name for column in kept for name in column.stored_names]
        return self._batches(self.stored, [*names, *self.encoding.slate_names])

    def features(self) -> Iterator[Batch]:
        """The stored features, in the same batches."""
        return self._batches(self.stored, [name for column in self.encoding.features for name in column.stored_names])

    def column(self, name: str) -> Array | None:
        """A raw column as it is stored, or None if there is none of that name."""
        parts = [batch[name] for batch in self._batches(self.raw, [name])] if name in self.raw.columns else []
        return np.concatenate(parts) if parts else None

    def groups(self) -> Array | None:
        return self.column(GROUP_COLUMN)

    def among(self, ids: Array) -> Self:
        return self.only(np.isin(self.ids[self.chosen], ids))

    def scalars(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Those columns that have one plain value a row, as float64, timestamps or text. Free text is left out."""
        known = {column.name: column for column in self.encoding.columns}
        left_out = {name for name, column in known.items() if not column.is_scalar or column.source_kind == "text"}
        plain = [name for name in names if name not in left_out]
        plain = [field.name for field in self.raw.layout.fields if field.name in plain and field.codec == "plain"]
        parts, found = list(self._batches(self.raw, plain)) if plain else [], {}
        for name in plain if parts else []:
            with suppress(ColumnError, pa.ArrowException):  # Such as bytes, which are no text.
                values = pa.array(np.concatenate([part[name] for part in parts]), from_pandas=True)
                found[name] = _comparable(columns.plain(values), name, known.get(name))
        return found

    def _batches(self, dataset: Dataset, names: Sequence[str]) -> Iterator[Batch]:
        row_bytes = sum(max(column.fed_bytes, column.stored_bytes) for column in self.encoding.columns)
        size = min(_MOST_BATCH_ROWS, max(1, _BATCH_BYTES // (row_bytes + 8 * self.encoding.outputs)))
        last = int(np.flatnonzero(self.chosen).max(initial=-1))
        try:
            with closing(dataset.batches(size, names, shuffle=False)) as batches:
                for start, batch in zip(range(0, last + 1, size), batches, strict=False):
                    if (kept := self.chosen[start : start + size]).any():
                        yield {name: values[kept] for name, values in batch.items()}
        except OSError as error:  # Worded, so that it is not taken for a fault of the model that is being scored.
            raise StepFailed(f"The store did not give the held-out rows: {error}. Check it, and run again.") from error


def row_ids(dataset: Dataset) -> Array:
    parts = [batch[ROW_ID] for batch in dataset.batches(1 << 20, [ROW_ID], shuffle=False)] if dataset.num_rows else []
    return np.concatenate([np.empty(0, np.int64), *parts])


def _comparable(values: pa.Array, name: str, column: Column | None) -> pa.Array:
    if column and column.has_ids:
        return columns.keys(values, name, column.value_type)
    if isinstance(column, TimeColumn) or pa.types.is_temporal(values.type):
        seconds = pa.array(np.round(days(values, name) * 86_400), from_pandas=True)
        return seconds.cast(pa.int64()).cast(pa.timestamp("s"))
    if column or pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = pa.array(columns.numbers(values, name))
        return pc.if_else(pc.is_finite(numbers), numbers, None)
    return values.cast(pa.string())


class HeldOutParts(NamedTuple):
    groups: Array | None
    slices: dict[str, Array]
    """Each one's places among the rows, by its description."""


def held_out_parts(held: Sequence[HeldOut], sliced_by: Sequence[str]) -> HeldOutParts:
    """The groups and the slices of these splits' rows, taken end to end."""
    asked = set(map(folded, sliced_by))
    columns = [one.scalars([name for name in one.raw.columns if folded(name) in asked]) for one in held]
    slices = {
        f"the rows where '{name}' is {value}": rows
        for name in columns[0]
        if all(name in found for found in columns)
        for value, rows in parts_of(pa.concat_arrays([found[name] for found in columns]), _MOST_VALUES)
    }
    groups = [found for one in held if (found := one.groups()) is not None]
    return HeldOutParts(np.concatenate(groups) if len(groups) == len(held) else None, slices)
