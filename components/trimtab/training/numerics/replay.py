"""Replays a bad block from the last good state, to its first bad step and that step's first bad value.

Its limits: a model that runs eagerly has no graph, so no operation is named, `masked_branch` counts as
`singular_gradient`, and `tf.random` goes unnoticed. A value that arises inside a loop is put down to the enclosing
layer. The probe holds all of a step's tensors at once, so a model that barely fits in memory may get `unknown`. GPU
kernels that do not repeat bit for bit could keep a borderline overflow from coming back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trimtab.serving import Array, Column, SparseColumn
from trimtab.training.blocks import BlockResult
from trimtab.training.feeding import Feeder, further_parts
from trimtab.training.numerics.probe import BadValue, Point, Probe, Step, as_array, bad_rows
from trimtab.training.trainee import Trainee

_TRIES, _RANDOM_TRIES = 2, 20


@dataclass(frozen=True)
class Case:
    """Batches, and the replica as it was before them."""

    start: Point
    block: Sequence[tf.Tensor]
    steps: int
    is_full: bool

    def one_step(self, step: int, start: Point) -> "Case":
        # The entries of a sparse column are flat, and each step knows its range of them.
        block = [tensor[step : step + 1] if tensor.shape.rank > 1 else tensor for tensor in self.block]
        return replace(self, start=start, block=block, steps=1)


class Located(NamedTuple):
    step: int
    """In the block, from 0."""
    before: Point
    value: BadValue | None
    """None if the step is sound when it runs alone."""
    needs_xla: bool = False


class Replay:
    def __init__(self, trainee: Trainee, case: Case) -> None:
        self.trainee, self.case, self._trainer = trainee, case, trainee.trainer
        self.draws_at_random = self._trainer.draws_at_random
        self.tries = _RANDOM_TRIES if self.draws_at_random else _TRIES

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.trainee.network, self._trainer)

    def locate(self) -> Located | None:
        """None if the fault does not come back."""
        if value := self._bad_variable(self.case.start):
            return Located(0, self.case.start, value)
        if all((result := self._run(self.case.steps)).finite for _ in range(self.tries)):
            return None
        # Ever shorter starts of the block, through the very graph that failed: a probe's graph may round otherwise.
        good, bad, before = 0, self.case.steps, self.case.start
        while bad - good > 1:
            middle = (good + bad) // 2
            if (tried := self._run(middle)).finite:
                good, before = middle, Point(tried.weights, tried.state)
            else:
                bad, result = middle, tried
        if value := self._bad_input(good) or self._probed(self.probe, before, good):
            return Located(good, before, value)
        if self._trainer.uses_xla and self.case.is_full:
            value = self._probed(Probe(self.trainee.network, self._trainer, xla=True), before, good)
            if value:
                return Located(good, before, value, needs_xla=True)
        value = self._bad_variable(Point(result.weights, result.state))
        needs_xla = self._trainer.uses_xla and self.case.is_full and bool(self._run(bad, plain=True).finite)
        return Located(good, before, value if needs_xla else None, needs_xla)

    def walk(self, steps: int) -> Iterator[tuple[Point, Step]]:
        """The block's first steps, each with the replica before it."""
        point = self.case.start
        for index in range(steps):
            step = self.probe(point, self.case.block, index)
            yield point, step
            point = step.after

    def inputs(self, step: int) -> Iterator[tuple[Column, Array, Array]]:
        """A batch's columns of floats, each with its values and the row of each index on their first axis."""
        encoding = self.trainee.network.encoding
        tensors = iter(Feeder(encoding).by_column(self.case.block))
        for column in encoding.columns:
            stored = next(tensors)[step]
            rows = np.arange(len(stored))
            if isinstance(column, SparseColumn):
                _, entries = next(tensors), next(tensors)
                rows, stored = np.repeat(rows, stored[:, 1] - stored[:, 0]), entries[stored[0, 0] : stored[-1, 1]]
            for _ in further_parts(column):
                next(tensors)
            if not column.has_ids and len(rows):
                yield column, as_array(stored) / np.float32(column.divisor), rows

    def _run(self, steps: int, plain: bool = False) -> BlockResult:
        return self._trainer.train(*self.case.start, self.case.block, steps, self.case.is_full and not plain)

    def _bad_input(self, step: int) -> BadValue | None:
        for column, values, rows in self.inputs(step):
            if len(bad := bad_rows(values)):
                return BadValue("input", column.name, values, np.unique(rows[bad]))
        return None

    def _probed(self, probe: Probe, before: Point, index: int) -> BadValue | None:
        for _ in range(self.tries if self.draws_at_random else 1):
            step = probe(before, self.case.block, index)
            # Scaled gradients overflow by design, and the step is skipped. They count once no scale is small enough.
            count_gradients = not self._trainer.scales_loss or not self._trainer.has_scale_left(step.after.state)
            if value := step.first_bad(count_gradients) or self._bad_variable(step.after):
                return value
        return None

    def _bad_variable(self, point: Point) -> BadValue | None:
        """The optimizer's first, since weights are computed from them."""
        self._trainer.load(*point)
        of_model = set(map(id, self.trainee.network.model.variables))
        for variable in (*self._trainer.own, *self._trainer.shared):
            if "float" in variable.dtype and not np.isfinite(values := as_array(variable.numpy())).all():
                return BadValue("weight" if id(variable) in of_model else "optimizer_state", variable.path, values)
        return None
