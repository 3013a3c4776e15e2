"""Turns raw rows into what the model is fed. Training and the published model use this one encoder."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns, hashing, images, sequences, sparse, times
from .columns import Array, ColumnError
from .sparse import SparseRows

UNKNOWN = 0
NOT_FILLED = -1
"""The id stored for a missing category under `missing: fail`, or a null token, for the data scan to find."""

Kind = Literal["number", "category", "tensor", "sparse", "sequence", "image", "time", "weight", "class"]
Fed = dict[str, Any]
"""Arrays and `SparseRows`, by the names that a builder knows."""


@dataclass(frozen=True)
class Column:
    """The encoding of one feature, of the rows' weight, or of the label."""

    name: str
    kind: Kind
    value_type: str = "float"
    """What the source holds: a key of `VALUE_TYPES`, `timestamp` or `bytes`."""
    shape: list[int] = field(default_factory=list)
    """A sequence's starts with its padded length."""
    fill: float | None = None
    """Stands in for a missing value, in the column's own units. None leaves it missing."""
    mean: float = 0.0
    spread: float = 1.0
    values: list[str] = field(default_factory=list)
    """A category's keys, with ids from 1; or the classes, with ids from 0."""
    stored_as: str = "float32"
    divisor: float = 1.0
    """Applied when a stored value is fed, so that 8-bit tensors stay small on disk and in the stream."""
    hash_buckets: int = 0
    """Ids after those of `values`, shared by all other keys. With none, those keys are unknown."""
    keep: Literal["first", "last"] = "first"
    """The steps that are left of a sequence that is too long."""
    follows: str = ""
    """For a sequence label, the feature that is as long in every row."""
    mean_bytes: int = 0
    """Of a stored image or sparse row."""
    source_name: str = ""
    """Where the source spells the name in another way than the pipeline file."""
    spelling: str = ""
    """A key of `SPELLINGS`, where a text file's values were converted."""

    @property
    def has_ids(self) -> bool:
        return self.stored_as == "int32" or self.kind in ("category", "class")

    @property
    def vocabulary_size(self) -> int:
        return len(self.values) + self.hash_buckets + (self.kind != "class")

    @property
    def mask_name(self) -> str:
        return f"{self.name}_mask"

    @property
    def stored_names(self) -> list[str]:
        if self.kind == "sparse":
            return [f"{self.name}_indices", f"{self.name}_values"]
        return [self.name, self.mask_name] if self.kind == "sequence" else [self.name]

    @property
    def stored_bytes(self) -> int:
        """Of a row, before Parquet compresses it."""
        return self.mean_bytes if self.kind in ("sparse", "image") else self.block_bytes

    @property
    def block_bytes(self) -> int:
        """Of a row that is decoded, but not yet cast."""
        if self.kind == "sparse":
            return 8 + self.mean_bytes
        mask = self.shape[0] if self.kind == "sequence" else 0
        return mask + math.prod(self.shape) * np.dtype(self.stored_as).itemsize

    @property
    def fed_bytes(self) -> int:
        # A sparse tensor has two int64 places and a value for each entry, beside what was stored.
        return 4 * self.block_bytes if self.kind == "sparse" else 4 * math.prod(self.fed_shape)

    @property
    def fed_shape(self) -> tuple[int, ...]:
        if self.kind == "sequence" and len(self.shape) == 1 and not self.has_ids:
            return self.shape[0], 1  # As recurrent and convolution layers want it.
        return () if self.kind in ("class", "weight") else tuple(self.shape) or (1,)

    @property
    def fed_dtype(self) -> str:
        return "int32" if self.has_ids else "float32"

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Any]:
        """Arrays by `stored_names`, for all kinds but `sparse` and `image`."""
        if self.kind == "sequence":
            return dict(zip(self.stored_names, self._padded(raw), strict=True))
        return {self.name: self.stored(raw, dtype)}

    def stored(self, raw: pa.Array, dtype: str | None = None) -> Array:
        """(rows, *shape), for the kinds that are stored as one array."""
        if self.has_ids:
            return self._ids(raw)
        fill = np.nan if self.fill is None else self.fill
        dtype = dtype or self.stored_as
        if self.kind == "time":
            values = times.expanded(times.days(raw, self.name), self.mean, self.spread)
            return np.where(np.isnan(values), np.float32(fill), values)
        if pa.types.is_struct(raw.type):
            raw = sparse.densified(raw, self.name, math.prod(self.shape))
        if self.kind in ("number", "weight"):
            values = columns.numbers(raw, self.name)
            values = np.where(np.isnan(values), fill, values)
        elif (self.mean, self.spread) == (0, 1):
            return columns.tensors(raw, self.name, self.shape, dtype, fill)
        else:
            values = columns.tensors(raw, self.name, self.shape, np.float64, fill)
        return self._scaled(values, dtype)

    def feed(self, stored: Mapping[str, Array]) -> Fed:
        """This column's part of a dataset's batch, as the model gets it."""
        if self.kind == "sparse":
            indices, values = (stored[name] for name in self.stored_names)
            return {self.name: SparseRows.of_stored(indices, values, self.shape[0])}
        mask = {self.mask_name: stored[self.mask_name]} if self.kind == "sequence" else {}
        return {self.name: self.fed(self.decoded(stored[self.name])), **mask}

    def encode(self, raw: pa.Array, first_row: int = 0) -> Fed:
        """Raw values as the model gets them. Refuses what could only give a meaningless prediction."""
        if self.kind == "sparse":
            fed: Fed = {self.name: (rows := self.sparse_rows(raw))}
            bad = rows.rows_with(~np.isfinite(rows.values))
        elif self.kind == "image":
            fed = {self.name: self.fed(self.decoded(raw.to_numpy(zero_copy_only=False), first_row))}
            bad = ~columns.is_valid(raw) & (self.fill is None)
        else:
            # Not `stored_as`: a new row may hold a value beyond the 8 bits that were enough for the dataset.
            fed = self.feed(self.store(raw, self.fed_dtype))
            bad = fed[self.name] == NOT_FILLED if self.has_ids else ~np.isfinite(fed[self.name])
        if bad.any():
            raise ColumnError(
                f"Column '{self.name}' is missing or not finite in row {first_row + np.argwhere(bad)[0][0]}. "
                "Give it a value, or leave the row out."
            )
        return fed

    def decoded(self, stored: Array, first_row: int = 0) -> Array:
        """Images as pixels; other values as they are."""
        if self.kind != "image":
            return stored
        pixels, faults = images.decode_all(stored, self.shape)
        for row, fault in faults.items():
            raise ColumnError(f"Column '{self.name}' has a broken image in row {first_row + row}: {fault}.")
        return pixels

    def fed(self, stored: Array) -> Array:
        """(rows, *fed_shape), as the model gets it."""
        values = stored.astype(self.fed_dtype, copy=False).reshape(len(stored), *self.fed_shape)
        return values if self.divisor == 1 else values / np.float32(self.divisor)

    def own_units(self, fed: Array) -> Array:
        return fed.astype(np.float64) * self.spread + self.mean

    def classes(self) -> Array:
        """The label's own values, by class id."""
        typed: Array = self._keys.cast(columns.VALUE_TYPES[self.value_type]).to_numpy(zero_copy_only=False)
        return typed

    @cached_property
    def _keys(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    def _scaled(self, values: Array, dtype: str) -> Array:
        with np.errstate(over="ignore"):
            return ((values - self.mean) / self.spread).astype(dtype)

    def sparse_rows(self, raw: pa.Array) -> SparseRows:
        return sparse.read(raw, self.name, self.shape[0], np.nan if self.fill is None else 0.0)

    def _padded(self, raw: pa.Array) -> tuple[Array, Array]:
        if self.has_ids:
            steps = self._ids(raw.flatten())
        else:
            steps = self._scaled(sequences.shaped_steps(raw, self.name, self.shape[1:]), "float32")
        values, mask = sequences.padded(steps, columns.lengths(raw), self.shape[0], self.keep)
        if self.fill is None:
            values[~columns.is_valid(raw)] = NOT_FILLED if self.has_ids else np.nan
        return values, mask

    def _ids(self, raw: pa.Array) -> Array:
        keys = columns.keys(raw, self.name, self.value_type)
        found = pc.index_in(keys, value_set=self._keys)
        if found.null_count > keys.null_count:  # A caller's CSV reader may have left the spaces around a cell.
            found = pc.coalesce(found, pc.index_in(columns.tidied(keys), value_set=self._keys))
            if len(self.values) <= 2:  # Yes and no, which a text file may have had in any letter case.
                found = pc.coalesce(found, pc.index_in(pc.utf8_lower(columns.tidied(keys)), value_set=self._keys))
        ids: Array = (found.fill_null(-1).to_numpy() + (self.kind != "class")).astype(np.int32)
        if self.hash_buckets:
            tidy = columns.tidied(keys)
            rare = (ids == UNKNOWN) & columns.is_valid(tidy)
            ids[rare] = 1 + len(self.values) + hashing.buckets(tidy.filter(pa.array(rare)), self.hash_buckets)
        if self.fill is None or self.kind == "sequence":
            ids[~columns.is_valid(keys)] = NOT_FILLED
        return ids


@dataclass(frozen=True)
class Encoding:
    features: list[Column]
    label: Column
    class_counts: list[int] = field(default_factory=list)
    """Training rows of each class."""
    weight: Column | None = None
    class_weights: list[float] = field(default_factory=list)
    sources: dict[str, Any] = field(default_factory=dict)
    """How training read its text files, so that `trimtab predict` can do the same. The encoder does not use it."""

    @property
    def columns(self) -> list[Column]:
        return [*self.features, *filter(None, [self.weight]), self.label]

    @property
    def stored_names(self) -> list[str]:
        """A dataset's columns after the row id, in their order."""
        return [name for column in self.columns for name in column.stored_names]

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.class_weights)

    @property
    def is_classification(self) -> bool:
        return self.label.kind == "class"

    @property
    def outputs(self) -> int:
        return len(self.label.values) if self.is_classification else self.label.fed_shape[-1]

    def feed(self, raw: Mapping[str, pa.Array], first_row: int = 0) -> Fed:
        """Raw feature columns as the model's inputs. A message counts rows from `first_row`."""
        return {k: v for feature in self.features for k, v in feature.encode(raw[feature.name], first_row).items()}

    def inputs(self, stored: Mapping[str, Array]) -> Fed:
        """A dataset's batch as the model's inputs."""
        return {name: values for feature in self.features for name, values in feature.feed(stored).items()}

    def raw_frame(self, raw: Mapping[str, Array]) -> Any:
        """A batch of a raw dataset as the pandas frame that the served model takes."""
        import pandas as pd

        return pd.DataFrame({f.name: pd.Series(list(raw[f.name]), dtype=object) for f in self.features})

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **asdict(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        features, label = [Column(**item) for item in stored["features"]], Column(**stored["label"])
        weight = Column(**stored["weight"]) if stored.get("weight") else None
        class_weights, sources = stored.get("class_weights", []), stored.get("sources", {})
        return cls(features, label, stored["class_counts"], weight, class_weights, sources)
