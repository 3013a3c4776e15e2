"""How an epoch is cut into rounds, and a round into blocks."""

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


def steps_per_block(round_steps: int, shard_rows: int, batch_size: int, row_bytes: int) -> int:
    fit_in_memory = _MOST_BLOCK_BYTES // (batch_size * row_bytes)
    return max(1, min(round_steps, _MOST_BLOCK_STEPS, fit_in_memory, shard_rows // batch_size))


def plan_round(shard_rows: int, round_index: int, round_steps: int, batch_size: int, block_steps: int) -> list[Block]:
    """A round is a range of the shard's rows. Past the shard's end it is empty."""
    round_rows = round_steps * batch_size
    steps, short = divmod(min(round_rows, max(0, shard_rows - round_index * round_rows)), batch_size)
    blocks = [Block(min(block_steps, steps - done), batch_size) for done in range(0, steps, block_steps)]
    return [*blocks, Block(1, short)] if short else blocks
