"""The few numbers that workers add after each stretch, so that all take the same decisions."""

from typing import NamedTuple

import numpy as np

from trimtab.training.group import Group


class Tallies(NamedTuple):
    rows: float = 0
    loss_sum: float = 0
    replicas: float = 0
    """Those that had any rows."""
    diverged: float = 0
    must_save: float = 0
    must_stop: float = 0

    def summed(self, group: Group) -> "Tallies":
        return Tallies(*group.sum(np.array(self, np.float64)).tolist())
