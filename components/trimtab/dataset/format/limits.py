"""How large and how deep a row may be. Writing refuses what reading would."""

import math
from collections.abc import Sequence

MOST_ROW_BYTES = 256 << 20
MOST_AXES = 30
"""NumPy 1, which Petastorm needs, has 32 axes, and batches and blocks add one each."""

_EMPTY_LIST_BYTES = 256


class LimitError(ValueError):
    """The message continues a sentence that starts with a column's name."""


def check_shape(shape: Sequence[int | None], item_bytes: int) -> None:
    """Call it before allocating what a file only claims to hold."""
    if len(shape) > MOST_AXES:
        raise LimitError(f"is nested {len(shape)} deep, and the limit is {MOST_AXES}. Flatten it")
    # An empty array takes no bytes, but as nested lists it takes some for each index before its empty axis.
    weight = _EMPTY_LIST_BYTES if 0 in shape else max(1, item_bytes)
    check_bytes(math.prod(size or 1 for size in shape) * weight)


def check_bytes(size: int) -> None:
    if size > MOST_ROW_BYTES:
        raise LimitError(
            f"makes a row {min(size, 1 << 80):,} bytes large, and the limit is {MOST_ROW_BYTES >> 20} MiB. "
            "Cut such rows into several"
        )
