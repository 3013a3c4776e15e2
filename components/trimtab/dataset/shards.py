"""Shard arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.dataset.format.layout import DataFile


class Piece(NamedTuple):
    """Rows `start` to `stop` of one row group."""

    file: int
    row_group: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Order(NamedTuple):
    """All that decides which rows an epoch of a shard has, and their order."""

    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    shard: int = 0
    num_shards: int = 1


def shard_sizes(rows: int, num_shards: int) -> list[int]:
    """Within one row of each other, the larger ones first."""
    return [rows // num_shards + (shard < rows % num_shards) for shard in range(num_shards)]


def plan_shards(files: Sequence[DataFile], num_shards: int) -> list[list[Piece]]:
    """Cuts the rows, in stored order, into consecutive shards. A cut may fall inside a row group."""
    room = shard_sizes(sum(sum(file.row_groups) for file in files), num_shards)
    shards: list[list[Piece]] = [[] for _ in room]
    shard = 0
    for file_index, file in enumerate(files):
        for row_group, rows in enumerate(file.row_groups):
            start = 0
            while start < rows:
                shard += room[shard] == 0
                stop = min(rows, start + room[shard])
                shards[shard].append(Piece(file_index, row_group, start, stop))
                room[shard] -= stop - start
                start = stop
    return shards
