"""What every kind of column has, and how one that is an array of numbers behaves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import columns
from ..columns import Array, ColumnError, Series
from ..scaling import Scaling

Fed = dict[str, Any]
"""Arrays and `SparseRows`, by the names that a builder knows."""
Faults = Iterator[tuple[str, Array]]
"""What is wrong, each with a bool array that has the rows on its first axis."""
Draw = Callable[[tuple[int, ...]], Array]
"""Gives an array of that shape."""
DrawIds = Callable[[int, tuple[int, ...]], Array]
"""Gives an array of that shape, with values below that bound."""

UNKNOWN = 0
NOT_FILLED = -1
"""The id stored for a missing category under `missing: fail`, or a null token, for the data scan to find."""
KINDS: dict[str, type["Column"]] = {}


def column_of(name: str, kind: str, *others: Any, **fields: Any) -> "Column":
    return KINDS[kind](name, *others, **fields)


@dataclass(frozen=True)
class Column(ABC):
    """The encoding of one feature, of the rows' weight, or of the label.

    A value is *raw* as the source has it, *stored* as a dataset has it, and *fed* as the model gets it. All kinds have
    the same fields, since a stored encoding does. A kind is a subclass that overrides what differs.

    A subclass of a kind is treated as that kind. One of `NumberColumn`, for example, is scaled by `auto_scales.py`.
    """

    kind: ClassVar[str]
    source_kind: ClassVar[str]
    """The kind whose types it can be declared for, and whose statistics its fitter gets."""
    is_scalar: ClassVar[bool] = False
    """A raw row has one value. A table, which `tabular` is the default for, has only such features."""

    name: str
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
    unit: str | None = None
    """What stood beside the source's numbers, such as `kg`. It is None where a run did not record it."""
    curve: list[float] = field(default_factory=list)
    knees: list[float] = field(default_factory=list)
    is_constant: bool = False
    """These three, with `mean` and `spread`, are the column's `Scaling`."""
    channels: list[dict[str, Any]] = field(default_factory=list)
    """In place of that, a `Scaling` for each place along the last axis."""
    seen: list[list[float]] = field(default_factory=list)
    """A number's least and greatest training value but for outliers; then the same of the outliers on each side."""
    is_open: bool = False
    """Many of a category's training values came only once, so new ones are to be expected."""
    takes_aliases: bool = True
    """Text that is no key may stand for one, as `Aliases` decides. False where an encoding was stored without this."""
    vocabulary: str = ""
    """Features that have the same name here have the same `values` and `hash_buckets`."""
    is_one_hot: bool = False
    """The source has a class as a vector with a single 1, so a model's loss may expect that."""

    @cached_property
    def scalings(self) -> list[Scaling]:
        own = Scaling(self.mean, self.spread, self.curve, self.knees, self.is_constant)
        return [Scaling(**channel) for channel in self.channels] or [own]

    @property
    def is_scaled(self) -> bool:
        return (self.mean, self.spread) != (0, 1) or bool(self.knees or self.channels or self.is_constant)

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, **asdict(self)}

    @property
    def has_ids(self) -> bool:
        return False

    @property
    def vocabulary_size(self) -> int:
        return len(self.values) + self.hash_buckets + 1

    @property
    def parts(self) -> dict[str, tuple[list[int], str]]:
        """The shape and the dtype of a decoded row, for each of the dataset's columns that it takes."""
        return {self.name: (self.shape, self.stored_as)}

    @property
    def stored_names(self) -> list[str]:
        return list(self.parts)

    @property
    def stored_bytes(self) -> int:
        """The size of a stored row, before Parquet compresses it."""
        return self.block_bytes

    @property
    def block_bytes(self) -> int:
        """The size of a row that is decoded, but not yet cast."""
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.parts.values())

    @property
    def fed_bytes(self) -> int:
        return 4 * math.prod(self.fed_shape)

    @property
    def fed_shape(self) -> tuple[int, ...]:
        return tuple(self.shape) or (1,)

    @property
    def fed_dtype(self) -> str:
        return "int32" if self.has_ids else "float32"

    def input_specs(self) -> dict[str, dict[str, Any]]:
        """The arguments of `keras.Input` for each tensor that a builder is given."""
        return {self.name: {"shape": self.fed_shape, "dtype": self.fed_dtype}}

    @property
    def mask_name(self) -> str:
        """Empty for a kind that is not padded."""
        return ""

    @property
    def flat_width(self) -> int:
        """How many columns `flat` gives. 0 for a kind that a model for tables, such as trees, cannot take."""
        return math.prod(self.fed_shape) if self.is_scalar else 0

    def mask(self, batch: Mapping[str, Any]) -> Any:
        """Which steps of a stored or fed batch are real. None for a kind that is not padded."""
        return batch[self.mask_name] if self.mask_name else None

    def raw(self, series: Series) -> pa.Array:
        """A caller's cells, in whatever form pandas, JSON, CSV or Spark has left them, as `store` reads them."""
        try:
            return self._raw(series)
        except ColumnError:
            raise
        except (pa.ArrowException, ValueError, TypeError, KeyError) as error:
            raise ColumnError(
                f"Column '{self.name}' must hold {self.kind} values, all of one type and shape. {error}."
            ) from None

    @abstractmethod
    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        """Arrays by `stored_names`, as a dataset's batch has them."""

    def stored(self, raw: pa.Array) -> Array:
        """(rows, *shape), for a kind that is stored under its own name."""
        return self.store(raw)[self.name]

    def flat(self, raw: pa.Array) -> Array:
        """Numbers for a model for tables. Unless a kind has plainer ones, they are those that the network gets."""
        return self.stored(raw).reshape(len(raw), -1)

    def feed(self, stored: Mapping[str, Array]) -> Fed:
        """This column's part of a dataset's batch, as the model gets it."""
        return {self.name: self.fed(self.decoded(stored[self.name]))}

    def decoded(self, stored: Array, first_row: int = 0) -> Array:
        """Stored values as an array of numbers."""
        return stored

    def fed(self, stored: Array) -> Array:
        """(rows, *fed_shape), from what `decoded` gives."""
        values = stored.astype(self.fed_dtype, copy=False).reshape(len(stored), *self.fed_shape)
        return values if self.divisor == 1 else values / np.float32(self.divisor)

    def encode(self, raw: pa.Array, first_row: int = 0) -> Fed:
        """Raw values as the model gets them. Refuses what could only give a meaningless prediction."""
        fed, is_bad = self._encoded(raw, first_row)
        if is_bad.any():
            raise ColumnError(
                f"Column '{self.name}' is missing or not finite in row {first_row + np.argwhere(is_bad)[0][0]}. "
                "Give it a value, or leave the row out."
            )
        return fed

    def cut_rows(self, raw: pa.Array) -> int:
        """How many rows have more steps than the model takes."""
        return 0

    def oddities(self, raw: pa.Array) -> dict[str, int]:
        """How many values are `filled`, `unknown`, `far` from training's or `cut`, which no prediction would show."""
        return {"filled": pc.sum(pc.is_null(columns.tidied(raw), nan_is_null=True)).as_py() or 0}

    def unlike_training(self, oddities: Mapping[str, int], given: int) -> str:
        """Words for it where most of the `given` values are unlike any in training, and otherwise none."""
        return ""

    def own_units(self, fed: Array) -> Array:
        """Undoes the scaling of a label, which is always linear."""
        means, spreads = (np.array([getattr(one, name) for one in self.scalings], float) for name in ("mean", "spread"))
        return np.asarray(fed.astype(np.float64) * spreads + means)

    def faults(self, stored: Mapping[str, Array]) -> Faults:
        """What the data scan rejects in a dataset's batch."""
        values = stored[self.name]
        if self.has_ids:
            yield "an id out of range", (values < NOT_FILLED) | (values >= self.vocabulary_size)
            yield from self._missing(values == NOT_FILLED, stored)
        elif values.dtype.kind == "f" and not np.isfinite(values).all():
            yield "infinity", np.isinf(values)
            yield from self._missing(np.isnan(values), stored)

    def example(self, random: np.random.Generator) -> Any:
        """A made-up raw cell, near the values that the column was fitted on."""
        if self.has_ids:  # With no known key, as when all are hashed, any other will do.
            return random.choice(self.values or ["1", "2", "3"], self.shape[:1] or None).tolist()
        if self.stored_as == "uint8":
            return random.integers(1, 256, self.shape)
        # An unscaled feature may be one that is never negative, and that the model takes a logarithm of.
        low, high = (0.05, 1) if (self.mean, self.spread) == (0, 1) else (-0.5, 0.5)
        return self.mean + self.spread * random.uniform(low, high, None if self.is_scalar else self.shape)

    def made_up(self, rows: int, draw: Draw, draw_ids: DrawIds) -> Fed:
        """Inputs to try a model on."""
        shape = (rows, *self.fed_shape)
        values = draw_ids(self.vocabulary_size, shape) if self.has_ids else draw(shape)
        return {self.name: values.astype(self.fed_dtype)}

    @abstractmethod
    def _raw(self, series: Series) -> pa.Array: ...

    def _encoded(self, raw: pa.Array, first_row: int) -> tuple[Fed, Array]:
        """With a bool array that marks the values to refuse."""
        # Not `stored_as`: a new row may hold a value beyond the 8 bits that were enough for the dataset.
        fed = self.feed(self.store(raw, self.fed_dtype))
        return fed, fed[self.name] == NOT_FILLED if self.has_ids else ~np.isfinite(fed[self.name])

    def _missing(self, is_absent: Array, stored: Mapping[str, Array]) -> Faults:
        yield "a missing value", is_absent

    @property
    def _fill(self) -> float:
        return np.nan if self.fill is None else self.fill

    def _scaled(self, values: Array, dtype: str) -> Array:
        with np.errstate(over="ignore"):
            if not self.channels:
                return self.scalings[0](values).astype(dtype)
            return np.stack([scaling(values[..., i]) for i, scaling in enumerate(self.scalings)], -1).astype(dtype)
