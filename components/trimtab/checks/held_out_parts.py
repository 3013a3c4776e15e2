"""The groups and the declared slices of held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trimtab.checks.held_out import HeldOut
from trimtab.checks.slices import parts_of
from trimtab.serving.columns import Array, folded

_MOST_VALUES = 100


class HeldOutParts(NamedTuple):
    groups: Array | None
    slices: dict[str, Array]
    """Each one's places among the rows, by its description."""


def held_out_parts(held: Sequence[HeldOut], sliced_by: Sequence[str]) -> HeldOutParts:
    """Of these splits' rows, end to end."""
    asked = set(map(folded, sliced_by))
    columns = [one.scalars([name for name in one.raw.columns if folded(name) in asked]) for one in held]
    slices = {
        f"the rows where '{name}' is {value}": rows
        for name in columns[0]
        if all(name in found for found in columns)
        for value, rows in parts_of(pa.concat_arrays([found[name] for found in columns]), _MOST_VALUES)
    }
    groups = [found for one in held if (found := one.groups()) is not None]
    return HeldOutParts(np.concatenate(groups) if len(groups) == len(held) else None, slices)
