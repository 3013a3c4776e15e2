"""Brings numbers to the size that a network trains well on, and keeps their order."""

from dataclasses import dataclass, field

import numpy as np

from .columns import Array


@dataclass(frozen=True)
class Scaling:
    """`(value - mean) / spread`, then the curve if there is one, then the knees. NaN and infinity stay as they are."""

    mean: float = 0.0
    """An `int` where a float would round it."""
    spread: float = 1.0
    curve: list[float] = field(default_factory=list)
    """For a heavy tail: the mean and the spread by which the inverse hyperbolic sine is standardised in its turn."""
    knees: list[float] = field(default_factory=list)
    """Below the first and above the second, the excess counts as `log1p(log1p(excess))`."""
    is_constant: bool = False
    """Training saw one value, so the network has learnt nothing about any other, and all are fed as 0."""

    def __call__(self, values: Array) -> Array:
        return self.of_centred(values - float(self.mean))

    def of_centred(self, values: Array) -> Array:
        if self.is_constant:
            return np.where(np.isfinite(values), 0.0, values)
        with np.errstate(over="ignore"):
            scaled: Array = values / self.spread
        if self.curve:
            scaled = (np.arcsinh(scaled) - self.curve[0]) / self.curve[1]
        if self.knees:
            inside = np.clip(scaled, self.knees[0], self.knees[1])
            scaled = inside + np.copysign(np.log1p(np.log1p(np.abs(scaled - inside))), scaled - inside)
        return scaled
