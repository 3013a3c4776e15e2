"""A CPU that goes wrong as bad GPUs are reported to. `fired` counts how often it did."""

import numpy as np
import tensorflow as tf

from trimtab.training.devices.checks import Probe
from trimtab.training.devices.choice import Device

CPU = Device("/device:CPU:0", "CPU")


class Faulty(Probe):
    """`spoil_words` takes a block and its first byte's place; `spoil_result` a result and the bytes that are filled."""

    def __init__(self, device=CPU.name, spoil_words=None, spoil_result=None):
        super().__init__(device)
        self.spoil_words, self.spoil_result, self.filled, self.fired = spoil_words, spoil_result, 0, 0

    def write(self, pattern, block, words):
        self.filled = (block + 1) * words * 8
        right = super().write(pattern, block, words)
        return (
            tf.constant(self._spoiled(self.spoil_words, right.numpy(), block * words * 8))
            if self.spoil_words
            else right
        )

    def compute(self, operation, rows):
        right = super().compute(operation, rows)
        return self._spoiled(self.spoil_result, right, self.filled) if self.spoil_result else right

    def _spoiled(self, spoil, right, place):
        values = right.copy()
        spoil(values, place)
        self.fired += not np.array_equal(values, right)
        return values


def stuck_bit(byte, bit):
    def spoil(words, start):
        if 0 <= byte - start < words.nbytes:
            words[(byte - start) // 8] |= 1 << bit

    return spoil
