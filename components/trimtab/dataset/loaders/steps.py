"""The arithmetic of batches among ranks and a DataLoader's workers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.dataset.shards import shard_sizes
from trimtab.errors import InputError

Span = tuple[int, int]
"""The batches from the first number up to the second."""


@dataclass(frozen=True)
class Steps:
    """One shard's rows, in as many batches as every other shard has."""

    count: int
    batch_size: int
    rows: int
    """In all the batches together."""

    @classmethod
    def of(cls, total_rows: int, batch_size: int, shard: int, num_shards: int, drop_last: bool) -> "Steps":
        sizes = shard_sizes(total_rows, num_shards)
        if drop_last:
            count = sizes[-1] // batch_size
            if total_rows and not count:
                raise InputError(
                    f"A shard has {sizes[-1]} rows, so drop_last leaves no batch of {batch_size}. Pass drop_last=False."
                )
            return cls(count, batch_size, count * batch_size)
        count = -(-sizes[0] // batch_size)
        if count > sizes[-1]:
            way_out = "a batch_size of at least 2, or drop_last=True" if sizes[-1] else "fewer ranks"
            raise InputError(
                f"{total_rows:,} rows in batches of {batch_size} cannot give {num_shards} ranks the same number of "
                f"batches, and one would wait for the others for ever. Use {way_out}."
            )
        return cls(count, batch_size, sizes[shard])

    def first_row(self, batch: int) -> int:
        """A shard that one row less would leave a batch short has its last batch in two halves."""
        if batch == self.count:
            return self.rows
        start = batch * self.batch_size
        return start if start < self.rows else self.rows - self.batch_size // 2


def dealt(spans: Sequence[Span], workers: int) -> list[list[Span]]:
    """Cuts the batches into a consecutive share for each worker, the larger shares first."""
    ends = [0, *itertools.accumulate(shard_sizes(sum(stop - start for start, stop in spans), workers))]
    return [_part(spans, first, last) for first, last in itertools.pairwise(ends)]


def left_after(spans: Sequence[Span], workers: int, done: int) -> list[Span]:
    """The batches that are left once a DataLoader, which takes from its workers in turn, has given `done`.

    The share whose turn it is comes first. So `dealt` gives as many workers the same shares, and the order goes on.
    """
    shares, taken = dealt(spans, workers), shard_sizes(done, workers)
    turns = [(done + turn) % workers for turn in range(workers)]
    return [span for worker in turns for span in _part(shares[worker], taken[worker], None)]


def _part(spans: Sequence[Span], first: int, last: int | None) -> list[Span]:
    """As slicing the batches of all the spans from `first` to `last`."""
    found = []
    for start, stop in spans:
        if part := range(start, stop)[first:last]:
            found.append((part.start, part.stop))
        first, last = max(0, first - (stop - start)), None if last is None else max(0, last - (stop - start))
    return found
