"""Batches as a PyTorch `IterableDataset`. The one module that needs PyTorch."""

import multiprocessing
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from trimtab.dataset.format.layout import Array, Batch
from trimtab.dataset.loaders.arguments import whole_number
from trimtab.dataset.loaders.batches import transformed
from trimtab.dataset.loaders.epoch_log import EpochLog
from trimtab.dataset.loaders.positions import BatchPosition
from trimtab.dataset.loaders.steps import Span, Steps, dealt, left_after
from trimtab.dataset.loaders.tensors import Items, nanoseconds
from trimtab.dataset.shards import Order
from trimtab.errors import InputError

_WIDER = {"uint16": np.int32, "uint32": np.int64}
"""PyTorch can hardly compute with these."""


class TorchBatches(IterableDataset):  # type: ignore[misc]
    """Yields whole batches, so give a DataLoader `batch_size=None`. Each pass is the next epoch.

    A rank reads its shard. Its workers each take a consecutive part of the epoch's batches, so those are the same
    batches for any number of workers.

    `transform` runs in the workers, and two that meet in a window both read it. After a `position`, the first pass has
    the batches that were left of that epoch, which may be none, and later passes are whole epochs.
    """

    def __init__(
        self,
        source: Any,
        items: Items,
        order: Order,
        batch_size: int,
        *,
        drop_last: bool,
        follows_ranks: bool,
        position: Any,
    ) -> None:
        """`source` is a `Loadable`. Under `follows_ranks`, the process group overrides the shard in `order`."""
        self._source, self._items, self._given_order = source, items, order
        self._batch_size, self._drop_last, self._follows_ranks = batch_size, drop_last, follows_ranks
        self._saved = position
        restored = self._restored()
        self._log = EpochLog(restored.epoch if restored else order.epoch)
        self._steps(self._order())  # Refuses rows that the ranks cannot share.

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned is in no process group."""
        return {**vars(self), "_given_order": self._order()}

    def __len__(self) -> int:
        """The batches of a whole epoch, which are as many for every rank."""
        return self._steps(self._order()).count

    def set_epoch(self, epoch: int) -> None:
        """Makes that the epoch of the next pass, also in persistent workers."""
        self._log.set_epoch(whole_number("epoch", epoch, 0))

    def position(self, batches_done: int) -> dict[str, Any]:
        """The place after so many batches of the current pass, for `to_torch(position=)`. It can be written as JSON.

        The caller counts, since workers read ahead. One rank's position serves all that have as many workers.
        """
        epoch, workers = self._log.latest()
        spans = self._spans(epoch)
        most = sum(stop - start for start, stop in spans) if workers else 0
        if whole_number("batches_done", batches_done, 0) > most:
            raise InputError(
                f"batches_done is {batches_done}, and the current pass has given at most {most}. Count from the start "
                "of the pass, and take the position before set_epoch."
            )
        left = left_after(spans, workers or 1, int(batches_done))
        saved = BatchPosition(
            data=self._source.fingerprint, arguments=self._arguments(), epoch=epoch, batches_left=left
        )
        return saved.model_dump(mode="json")

    def __iter__(self) -> Iterator[Any]:
        if (worker := get_worker_info()) is None:
            index, workers, epoch = 0, 1, self._log.begin(os.getpid(), None, 0, 1)
        else:
            index, workers, parent = worker.id, worker.num_workers, multiprocessing.parent_process()
            assert parent and parent.pid
            epoch = self._log.begin(parent.pid, worker.seed - worker.id, index, workers)
        return self._read(self._order()._replace(epoch=epoch), dealt(self._spans(epoch), workers)[index])

    def _read(self, order: Order, spans: list[Span]) -> Generator[Any, None, None]:
        first_row: Callable[[int], int] = self._steps(order).first_row
        for start, stop in spans:
            sizes = (first_row(batch + 1) - first_row(batch) for batch in range(start, stop))
            chunks = self._source.chunks(sizes, self._items.columns, order, first_row(start), stop=first_row(stop))
            with closing(chunks):
                for chunk in chunks:
                    yield self._item(transformed(chunk, self._items.transform))

    def _item(self, batch: Batch) -> Any:
        for field in self._items.fields:
            values = batch.get(field.name)
            if field.has_nulls and isinstance(values, np.ndarray) and values.dtype.kind == "M":
                batch[field.name] = _times_with_none(field.name, values)
        return self._items.arranged({name: _as_torch(v) for name, v in self._items.as_numbers(batch).items()})

    def _order(self) -> Order:
        if self._follows_ranks and distributed.is_available() and distributed.is_initialized():
            return self._given_order._replace(shard=distributed.get_rank(), num_shards=distributed.get_world_size())
        return self._given_order

    def _steps(self, order: Order) -> Steps:
        return Steps.of(self._source.num_rows, self._batch_size, order.shard, order.num_shards, self._drop_last)

    def _spans(self, epoch: int) -> list[Span]:
        restored = self._restored()
        return restored.batches_left if restored and restored.epoch == epoch else [(0, len(self))]

    def _arguments(self) -> dict[str, bool | int]:
        order = self._order()
        of_order = {"shuffle": order.shuffle, "seed": order.seed, "num_shards": order.num_shards}
        return {**of_order, "batch_size": self._batch_size, "drop_last": self._drop_last}

    def _restored(self) -> BatchPosition | None:
        """It is checked at each use, since a process group may have been formed meanwhile."""
        if self._saved is None:
            return None
        restored = BatchPosition.restored(self._saved, self._source.fingerprint, self._arguments())
        if not all(start <= stop <= len(self) for start, stop in restored.batches_left):
            raise InputError(f"The position names batches beyond the epoch's {len(self)}. Pass it as it was saved.")
        return restored


def _times_with_none(name: str, times: Array) -> Array:
    values, is_known = np.full(len(times), None, object), ~np.isnat(times)
    values[is_known] = nanoseconds(name, times[is_known]).tolist()
    return values


def _as_torch(values: Any) -> Any:
    """Numbers become a tensor. Anything else becomes a list, with a tensor for each array of numbers in it."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "biufc":
        return torch.from_numpy(np.require(values, _WIDER.get(values.dtype.name), ["C", "W"]))
    return list(map(_as_torch, values.tolist())) if values.ndim else values.item()
