"""Several datasets as one stream, each with its share of the rows."""

import hashlib
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from trimtab.dataset.format.layout import Array, Batch, Field
from trimtab.dataset.format.ragged import Ragged, concatenate
from trimtab.dataset.loaders.arguments import whole_number
from trimtab.dataset.loaders.loadable import Loadable
from trimtab.dataset.reader import Dataset
from trimtab.dataset.shards import Order, shard_sizes
from trimtab.dataset.stream.windows import rows_in
from trimtab.errors import InputError


def mix_datasets(datasets: Sequence[Dataset], weights: Sequence[float], num_rows: int | None = None) -> "Mixture":
    """Each dataset gives its weight's share of an epoch's `num_rows`, by default as many as all have together.

    A dataset goes on where the last epoch left it, and starts again in a new order once it has given all its rows.
    """
    if not (isinstance(datasets, list | tuple) and datasets and all(isinstance(d, Dataset) for d in datasets)):
        raise InputError(f"datasets is {repr(datasets)[:200]}. Pass a list of what trimtab.open_dataset returns.")
    given = list(weights) if isinstance(weights, list | tuple | np.ndarray) else []
    if (
        len(given) != len(datasets)
        or not all(isinstance(w, Real) and 0 <= float(w) < math.inf for w in given)
        or not any(given)
    ):
        raise InputError(
            f"weights is {repr(weights)[:200]}. Pass a list with a number for each of the {len(datasets)} datasets, "
            "none below 0 and at least one above."
        )
    used = [(data, Fraction(float(weight))) for data, weight in zip(datasets, given, strict=True) if weight]
    total = sum(data.num_rows for data, _ in used) if num_rows is None else whole_number("num_rows", num_rows, 1)
    quotas = _apportioned(total, [weight for _, weight in used])
    for (data, _), quota in zip(used, quotas, strict=True):
        if not data.num_rows:
            raise InputError(f"{data.root} has no rows, or none that match its filters. Leave it out of the mixture.")
        if not quota:
            raise InputError(
                f"{data.root} would give none of an epoch's {total:,} rows. Raise its weight, or num_rows."
            )
    return Mixture(tuple(data for data, _ in used), tuple(quotas))


@dataclass(frozen=True)
class Mixture(Loadable):
    datasets: tuple[Dataset, ...]
    quotas: tuple[int, ...]
    """The rows that each gives to an epoch."""

    @property
    def num_rows(self) -> int:
        return sum(self.quotas)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for data in self.datasets for name in data.columns))

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(([d.fingerprint for d in self.datasets], self.quotas)).encode()).hexdigest()[:32]

    def fields(self, columns: Sequence[str] | None) -> list[Field]:
        for data in self.datasets if columns is None else ():
            if lacking := [name for name in self.columns if name not in data.columns]:
                shared = [name for name in self.columns if all(name in each.columns for each in self.datasets)]
                raise InputError(f"{data.root} has no column '{lacking[0]}'. Pass columns={shared}, which all have.")
        own = [data.fields(self.columns if columns is None else columns) for data in self.datasets]
        return [self._common(fields) for fields in zip(*own, strict=True)]

    def _common(self, fields: Sequence[Field]) -> Field:
        """Numbers of one sort take the widest of their types, and times the finest."""
        first = fields[0]
        for data, field in zip(self.datasets, fields, strict=True):
            if (_sort(field), field.shape) != (_sort(first), first.shape):
                raise InputError(
                    f"Column '{field.name}' is {first.dtype} of shape {list(first.shape)} in {self.datasets[0].root}, "
                    f"and {field.dtype} of shape {list(field.shape)} in {data.root}. Write it alike in both, or leave "
                    "it out with columns=[...]."
                )
        is_typed = first.is_numeric or _sort(first) == "datetime"
        dtype = str(np.result_type(*(field.dtype for field in fields))) if is_typed else first.dtype
        return replace(first, dtype=dtype, has_nulls=any(field.has_nulls for field in fields))

    def chunks(
        self,
        sizes: Iterable[int],
        columns: Sequence[str] | None,
        order: Order,
        start: int = 0,
        *,
        stop: int | None = None,
        next_epoch: int | None = None,
    ) -> Generator[Batch, None, None]:
        """The datasets take turns evenly, so any stretch of rows has their shares. No epoch is read ahead."""
        fields, orders, quotas, before = self.fields(columns), [], [], 0
        for data, quota in zip(self.datasets, self.quotas, strict=True):
            if data.num_rows < min(quota, order.num_shards):
                raise InputError(
                    f"{data.root} has {data.num_rows} rows for {order.num_shards} shards. Use fewer shards."
                )
            # The shards that get a row more take turns too, so that the mixture's differ by at most one row.
            shard, before = (order.shard - before) % order.num_shards, before + quota
            orders.append(order._replace(shard=shard))
            quotas.append(shard_sizes(quota, order.num_shards)[shard])
        return self._mixed(iter(sizes), fields, orders, quotas, start, sum(quotas) if stop is None else stop)

    def _mixed(
        self, sizes: Iterator[int], fields: list[Field], orders: list[Order], quotas: list[int], start: int, stop: int
    ) -> Generator[Batch, None, None]:
        names, firsts, lasts = [field.name for field in fields], _given(quotas, start), _given(quotas, stop)
        with ExitStack() as streams:
            cycles = [
                streams.enter_context(closing(_Cycle(data, names, order, order.epoch * quota + first, last - first)))
                for data, order, quota, first, last in zip(self.datasets, orders, quotas, firsts, lasts, strict=True)
            ]
            while start < stop:
                turns = _turns(quotas, start, min(stop, start + next(sizes)))
                counts = np.bincount(turns, minlength=len(cycles)).tolist()
                parts = [part for cycle, count in zip(cycles, counts, strict=True) for part in cycle.take(count)]
                sources = np.argsort(np.argsort(turns, kind="stable"))
                yield {field.name: _joined([part[field.name] for part in parts], field)[sources] for field in fields}
                start += len(turns)


class _Cycle:
    """`rows` rows of a shard's epochs laid end to end, from row `start` on."""

    def __init__(self, data: Dataset, columns: list[str], order: Order, start: int, rows: int) -> None:
        self._wanted = 0
        self._parts = self._read(data, columns, order, start, start + rows)

    def take(self, rows: int) -> list[Batch]:
        parts, self._wanted = [], rows
        while self._wanted:
            parts.append(next(self._parts))
            self._wanted -= rows_in(parts[-1])
        return parts

    def close(self) -> None:
        self._parts.close()

    def _read(
        self, data: Dataset, columns: list[str], order: Order, start: int, stop: int
    ) -> Generator[Batch, None, None]:
        size = shard_sizes(data.num_rows, order.num_shards)[order.shard]
        for epoch in range(start // size, -(-stop // size)):
            sizes, before = (self._wanted for _ in itertools.count()), epoch * size
            yield from data.chunks(
                sizes, columns, order._replace(epoch=epoch), max(0, start - before), stop=stop - before
            )


def _apportioned(total: int, weights: Sequence[Fraction]) -> list[int]:
    """Whole numbers in the weights' proportions. The largest remainders are rounded up."""
    exact = [total * weight / sum(weights) for weight in weights]
    by_remainder = sorted(range(len(exact)), key=lambda index: -(exact[index] % 1))
    rounded_up = by_remainder[: total - sum(map(math.floor, exact))]
    return [math.floor(share) + (index in rounded_up) for index, share in enumerate(exact)]


def _given(quotas: Sequence[int], rows: int) -> list[int]:
    """How many of the first `rows` each dataset gives. Each takes its share of those that the earlier ones leave."""
    counts: list[int] = []
    for index, quota in enumerate(quotas):
        counts.append((rows - sum(counts)) * quota // max(1, sum(quotas[index:])))
    return counts


def _turns(quotas: Sequence[int], start: int, stop: int) -> Array:
    """The dataset of each row from `start` to `stop`, as `_given` counts them."""
    turns, free = np.empty(stop - start, np.int64), np.arange(stop - start)
    for index, quota in enumerate(quotas):
        total = max(1, sum(quotas[index:]))
        before, remainder = divmod(start * quota, total)
        is_turn = np.diff((remainder + np.arange(len(free) + 1) * quota) // total) > 0
        turns[free[is_turn]], free, start = index, free[~is_turn], start - before
    return turns


def _sort(field: Field) -> str:
    return field.dtype.partition("[")[0].rstrip("0123456789")


def _joined(parts: list[Any], field: Field) -> Any:
    """In one type, whichever datasets the batch draws on."""
    if field.dtype.startswith("datetime64[") and not field.shape:
        times = np.concatenate(parts, dtype=field.dtype)
        if not np.array_equal(
            times.astype("M8[D]"), np.concatenate([p.astype("M8[D]") for p in parts]), equal_nan=True
        ):
            raise InputError(f"Column '{field.name}' has a time that {field.dtype} cannot hold. Write it in one unit.")
        return times
    joined = concatenate([part.rows() if isinstance(part, Ragged) else part for part in parts])
    if not field.is_numeric or joined.dtype == object:
        return joined
    if field.has_nulls and field.shape:
        return np.fromiter(joined, object, len(joined))
    return joined.astype(object if field.has_nulls and not field.dtype.startswith("float") else field.dtype, copy=False)
