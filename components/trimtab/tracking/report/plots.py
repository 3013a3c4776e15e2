"""Places lines, dots and bars in a plot's frame. The templates write the SVG, so all text in it is escaped there.

Matplotlib is not used, because it would cost every run seconds.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

BLUE, ORANGE, GREY = "#3574dc", "#d9730d", "#98a2b0"
PALETTE = (BLUE, ORANGE, "#1d9a6c", "#c2418c", "#8568e0", "#0e9fb5", "#a3891a", "#d1433b", "#9a7158", "#6d7d90")

Points = Sequence[Sequence[float]]

_MOST_LINE_POINTS = 400


@dataclass(frozen=True)
class Marks:
    kind: Literal["line", "dashed", "dots", "rings", "bars"]
    points: Points
    """(x, y) each; for a bar, (left, height, right)."""
    colour: str = BLUE
    name: str = ""
    """For the legend."""


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    """The first and the last are its ends."""

    @classmethod
    def around(cls, title: str, values: Iterable[float], least_step: float = 0) -> "Axis":
        """With round ticks. `least_step` is 1 for counts."""
        found = list(values) or [0]
        low, high = min(found), max(found)
        span = max(high - low, 1e-6 * abs(high)) if high > low else abs(high) / 10 or 1
        power = 10.0 ** math.floor(math.log10(span / 5))
        step = max(least_step, next(power * size for size in (1, 2, 5, 10, 20) if span / (power * size) <= 6))
        first = math.floor(low / step + 1e-9)
        last = max(first + 1, math.ceil(high / step - 1e-9))
        return cls(title, [index * step for index in range(first, last + 1)])

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def text(self, tick: float) -> str:
        """A tick's label, with as many digits as tell the ticks apart."""
        step, size = self.ticks[1] - self.ticks[0], max(abs(self.ticks[0]), abs(self.ticks[-1]))
        if size >= 1e6 or step < 1e-5:
            return f"{tick:.{math.ceil(math.log10(size / step)) + 1}g}"
        return f"{tick:,.{max(0, -math.floor(math.log10(step) + 1e-6))}f}"


@dataclass(frozen=True)
class Plot:
    name: str
    """The figure's id in the page."""
    title: str
    x: Axis
    y: Axis
    marks: list[Marks] = field(default_factory=list)
    note: str = ""
    width: int = 340
    height: int = 230
    top: int = 8

    @cached_property
    def left(self) -> int:
        return 28 + 6 * max(len(self.y.text(tick)) for tick in self.y.ticks)

    @property
    def bottom(self) -> int:
        return self.height - 38

    @property
    def right(self) -> int:
        return self.width - 18

    def across(self, x: float) -> float:
        return round(self.left + self.x.share(x) * (self.right - self.left), 1)

    def down(self, y: float) -> float:
        """A value far above the axis is drawn as leaving the picture."""
        return round(self.bottom - min(self.y.share(y), 100) * (self.bottom - self.top), 1)

    def path(self, marks: Marks) -> str:
        """A dot is a line of no length, with round ends."""
        if marks.kind == "bars":
            bars = ((self.across(left), self.down(y), self.across(right)) for left, y, right in marks.points)
            return "".join(f"M{left} {self.down(0)}V{top}H{right}V{self.down(0)}z" for left, top, right in bars)
        places = [f"{self.across(x)} {self.down(y)}" for x, y, *_ in marks.points]
        if marks.kind == "dots" or len(places) == 1:
            return "".join(f"M{place}h0" for place in places)
        return "M" + "L".join([*places[: -1 : 1 + len(places) // _MOST_LINE_POINTS], places[-1]]) if places else ""


def unit_square(name: str, title: str, x: str, y: str, marks: list[Marks], note: str) -> Plot:
    return Plot(name, title, Axis.around(x, [0, 1]), Axis.around(y, [0, 1]), marks, note)
