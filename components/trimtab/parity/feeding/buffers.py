"""Finds a stream that hands over the same memory again."""

import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from trimtab.parity.causes import Finding
from trimtab.serving import Array

_HELD_BATCHES, _HELD_BYTES = 8, 256 << 20


class BufferWatch:
    """Holds on to the last few batches, as a consumer that prefetches does, and sees whether they stay the same."""

    def __init__(self) -> None:
        self._held: deque[tuple[int, list[Array], list[int]]] = deque()
        self._count, self._shared, self._overwritten = 0, 0, ""

    def __call__(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            self._count += 1
            if not self._overwritten:
                leaves = [leaf for leaf in keras.tree.flatten(batch) if hasattr(leaf, "__array__")]
                arrays = [array for array in map(np.asarray, leaves) if not array.dtype.hasobject]
                self._shared += bool(arrays and self._held and _addresses(arrays) == _addresses(self._held[-1][1]))
                self._held.append((self._count, arrays, _sums(arrays)))
                self._let_go(max(1, min(_HELD_BATCHES, _HELD_BYTES // (1 + sum(a.nbytes for a in arrays)))))
            yield batch
        self._let_go(0)

    @property
    def finding(self) -> Finding | None:
        """Batches that were collected before the first was handed over do not change: they are all the last one."""
        shared = f"{self._shared:,} of the {self._count:,} batches are the very arrays of the one before."
        if not (evidence := self._overwritten or shared * (self._shared > 0.75 * self._count)):
            return None
        return Finding("reused_buffer", evidence, "Give each batch arrays of its own: copy the buffer, and yield that.")

    def _let_go(self, keep: int) -> None:
        while len(self._held) > keep:
            number, arrays, sums = self._held.popleft()
            if not self._overwritten and _sums(arrays) != sums:
                self._overwritten = (
                    f"The arrays of batch {number:,} were overwritten after it was handed over, by the time of batch "
                    f"{self._count:,}. Training reads ahead, so it gets a later batch's values."
                )


def _sums(arrays: list[Array]) -> list[int]:
    return [zlib.crc32(array.tobytes()) for array in arrays]


def _addresses(arrays: list[Array]) -> list[int]:
    return [array.__array_interface__["data"][0] for array in arrays]
