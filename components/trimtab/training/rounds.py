"""How an epoch is cut into rounds, and a round into blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_MOST_BLOCK_STEPS = 64
_MOST_BLOCK_BYTES = 64 << 20


class Block(NamedTuple):
    """Batches of one size, which one graph call trains on."""

    steps: int
    batch_size: int

    @property
    def rows(self) -> int:
        return self.steps * self.batch_size


class Stretch(NamedTuple):
    """Batches `start` to `stop` of an epoch, on every shard. Training can be saved between two stretches."""

    start: int
    stop: int
    ends_round: bool


@dataclass(frozen=True)
class Cutting:
    """It depends on nothing that may change when a run resumes."""

    batch_size: int
    steps: int
    """In an epoch of the longest shard."""
    round_steps: int
    block_steps: int
    overlap_steps: int = 0
    """A round's first batches, during which the one before it is exchanged. They make one stretch."""

    @classmethod
    def of(
        cls, shard_rows: int, batch_size: int, round_steps: int, row_bytes: int, overlaps: bool = False
    ) -> "Cutting":
        steps = math.ceil(shard_rows / batch_size)
        fit_in_memory = _MOST_BLOCK_BYTES // (batch_size * max(1, row_bytes))
        block_steps = max(1, min(round_steps, _MOST_BLOCK_STEPS, fit_in_memory, shard_rows // batch_size))
        return cls(batch_size, steps, round_steps, block_steps, round_steps // 2 * overlaps)

    def stretches(self, start: int) -> Iterator[Stretch]:
        while start < self.steps:
            round_end = min(self.steps, (start // self.round_steps + 1) * self.round_steps)
            stop = min(round_end, start + (self.overlap_steps if self.overlaps_at(start) else self.block_steps))
            yield Stretch(start, stop, stop == round_end)
            start = stop

    def overlaps_at(self, step: int) -> bool:
        """Whether a stretch starts there during which the round before it is exchanged."""
        return bool(self.overlap_steps) and 0 < step < self.steps and step % self.round_steps == 0

    def rounds_after(self, stretch: Stretch) -> int:
        """How many rounds of this epoch follow a stretch that ends one."""
        return math.ceil((self.steps - stretch.stop) / self.round_steps)

    def blocks(self, stretch: Stretch, shard_rows: int) -> list[Block]:
        """The full batches, then any short one. Past the shard's end there are none."""
        rows = min(shard_rows, stretch.stop * self.batch_size) - stretch.start * self.batch_size
        steps, short = divmod(max(0, rows), self.batch_size)
        full = [
            Block(min(self.block_steps, steps - done), self.batch_size) for done in range(0, steps, self.block_steps)
        ]
        return full + [Block(1, short)] * bool(short)
