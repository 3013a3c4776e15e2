"""The ways to read rows in batches, which a dataset and a mixture share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from trimtab.dataset.format.layout import ROW_ID, Batch, Field
from trimtab.dataset.loaders.arguments import checked_order, flag, whole_number
from trimtab.dataset.loaders.batches import Batches, Transform, check_transform
from trimtab.dataset.loaders.positions import RowPosition
from trimtab.dataset.loaders.tensors import Items
from trimtab.dataset.shards import Order, shard_sizes
from trimtab.errors import InputError


class Loadable(ABC):
    @property
    @abstractmethod
    def num_rows(self) -> int:
        """The rows of an epoch. Its shards differ by at most one row."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Their names, in stored order."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes with the rows and their order, and not with the place where they are kept."""

    @abstractmethod
    def fields(self, columns: Sequence[str] | None) -> list[Field]:
        """Of those columns, or of all. Raises `InputError` for one that cannot be read."""

    @abstractmethod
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
        """As `batches`, with a size for each batch, and of the rows `start` to `stop` of the epoch's order.

        A column that was written as a `Ragged` comes as one.
        """

    def batches(
        self,
        batch_size: int,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
        shard: int = 0,
        num_shards: int = 1,
        *,
        next_epoch: int | None = None,
        transform: Transform | None = None,
        position: Mapping[str, Any] | None = None,
    ) -> Batches:
        """One epoch of one shard, as dicts of NumPy arrays: each of its rows once, the short batch last.

        The order follows from `seed`, `epoch`, `shard` and `num_shards`, and not from the columns or the batch size.
        Name the epoch that you will ask for next, and its first rows are read while this one's last are used.
        `transform` takes each batch and returns the dict to yield. With the `position()` of an earlier stream, this one
        gives the rest of that one's epoch.
        """
        sizes = itertools.repeat(whole_number("batch_size", batch_size, 1))
        order, start = checked_order(shuffle, seed, epoch, shard, num_shards), 0
        next_epoch = None if next_epoch is None else whole_number("next_epoch", next_epoch, 0)
        check_transform(transform)
        arguments = {name: value for name, value in order._asdict().items() if name != "epoch"}
        if position is not None:
            saved = RowPosition.restored(position, self.fingerprint, arguments)
            if epoch not in (0, saved.epoch):
                raise InputError(
                    f"epoch is {epoch}, and the position is in epoch {saved.epoch}. Pass only one of them."
                )
            order, start = order._replace(epoch=saved.epoch), saved.rows_done

        def after(rows: int) -> RowPosition:
            return RowPosition(data=self.fingerprint, arguments=arguments, epoch=order.epoch, rows_done=start + rows)

        return Batches(self.chunks(sizes, columns, order, start, next_epoch=next_epoch), transform, after)

    def to_tf(
        self,
        batch_size: int,
        label: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        shard: int = 0,
        num_shards: int = 1,
        *,
        epoch: int = 0,
        transform: Transform | None = None,
    ) -> Any:
        """A `tf.data.Dataset` of `(features, label)` for `model.fit`: of known length, and reshuffled each epoch.

        `epoch` is that of the first pass. `transform` is tried once on the first batch, to find its types and shapes.
        """
        from trimtab.dataset.loaders.tf_data import to_tf

        items = self._items(label, columns, transform, hides_row_id=True)
        of_shard = partial(self.batches, shuffle=shuffle, seed=seed, shard=shard, num_shards=num_shards)
        batches = partial(of_shard, batch_size, items.columns, transform=transform)
        batches(epoch=epoch)  # Refuses bad arguments here, and not later from inside a graph.
        return to_tf(batches, -(-shard_sizes(self.num_rows, num_shards)[shard] // batch_size), items, epoch)

    def to_torch(
        self,
        batch_size: int,
        label: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        shard: int | None = None,
        num_shards: int | None = None,
        *,
        epoch: int = 0,
        transform: Transform | None = None,
        drop_last: bool = False,
        position: Mapping[str, Any] | None = None,
    ) -> Any:
        """A PyTorch `IterableDataset` of dicts of tensors, or of `(features, label)`. Each pass is the next epoch.

        Iterate it, or give it to `DataLoader(..., batch_size=None)`. The shard is the rank in `torch.distributed`,
        unless you name one. Over all ranks and workers an epoch has each row once, and every rank as many batches.
        """
        if (shard is None) != (num_shards is None):
            raise InputError(
                f"shard is {shard} and num_shards is {num_shards}. Pass both, or neither for PyTorch's rank."
            )
        order = checked_order(shuffle, seed, epoch, *((0, 1) if shard is None else (shard, num_shards)))
        batch_size, drop_last = whole_number("batch_size", batch_size, 1), flag("drop_last", drop_last)
        items = self._items(label, columns, transform, hides_row_id=label is not None)
        self.chunks([], items.columns, order)  # Refuses bad arguments here, and not later from inside a worker.
        if find_spec("torch") is None:
            raise InputError(
                "to_torch needs PyTorch. Install Trimtab with its `torch` extra, or run `pip install torch`."
            )
        from trimtab.dataset.loaders.torch_data import TorchBatches

        return TorchBatches(
            self, items, order, batch_size, drop_last=drop_last, follows_ranks=shard is None, position=position
        )

    def _items(
        self, label: Any, columns: Sequence[str] | None, transform: Transform | None, hides_row_id: bool
    ) -> Items:
        """The labels are read beside `columns`. A transform may also make them."""
        labels = [label] if isinstance(label, str) else [] if label is None else label
        if not isinstance(labels, list | tuple) or not all(isinstance(name, str) for name in labels) or label == []:
            raise InputError(f"label is {repr(label)[:200]}. Pass the name of a column, or a list of names.")
        check_transform(transform)
        hidden = [ROW_ID] if hides_row_id and columns is None else []
        names = [field.name for field in self.fields(columns) if field.name not in hidden]
        names += [name for name in labels if name not in names and (transform is None or name in self.columns)]
        return Items(self.fields(names), label if label is None or isinstance(label, str) else tuple(label), transform)
