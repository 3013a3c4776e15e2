"""An epoch of a shard as batches of NumPy arrays, which knows how far it has come."""

from collections.abc import Callable, Generator, Mapping
from typing import Any

from trimtab.dataset.format.layout import Batch
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.loaders.positions import RowPosition
from trimtab.dataset.stream.windows import rows_in
from trimtab.errors import InputError

Transform = Callable[[Batch], Mapping[str, Any]]


class Batches(Generator[Batch, None, None]):
    def __init__(
        self, chunks: Generator[Batch, None, None], transform: Transform | None, after: Callable[[int], RowPosition]
    ) -> None:
        """`after` gives the position after so many rows of `chunks`."""
        self._chunks, self._transform, self._after, self._rows = chunks, transform, after, 0

    def position(self) -> dict[str, Any]:
        """The place after the last batch that was returned, for `batches(position=)`. It can be written as JSON."""
        return self._after(self._rows).model_dump(mode="json")

    def send(self, value: None = None) -> Batch:
        chunk = next(self._chunks)
        try:
            batch = transformed(chunk, self._transform)
        except BaseException:
            self.close()  # As a generator ends at an error. To go on would pass over rows that the position has left.
            raise
        self._rows += rows_in(chunk)
        return batch

    def throw(self, *error: Any) -> Batch:
        return self._chunks.throw(*error)

    def close(self) -> None:
        self._chunks.close()


def check_transform(transform: Any) -> None:
    if transform is not None and not callable(transform):
        raise InputError(f"transform is {repr(transform)[:200]}. Pass a function that takes a batch and returns one.")


def transformed(chunk: Batch, transform: Transform | None) -> Batch:
    batch = {name: values.rows() if isinstance(values, Ragged) else values for name, values in chunk.items()}
    if transform is None:
        return batch
    try:
        result = transform(batch)
    except StopIteration as error:  # It would pass for the end of the epoch.
        raise RuntimeError("transform raised StopIteration") from error
    if not isinstance(result, Mapping):
        raise InputError(f"transform returned a {type(result).__name__}. Return a dict of arrays, such as the batch.")
    return dict(result)
