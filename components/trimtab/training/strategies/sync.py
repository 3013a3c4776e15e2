"""The `sync` strategy: one model, whose every step takes a batch from each shard."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np
import tensorflow as tf

from trimtab.dataset.format.layout import ROW_ID, Batch
from trimtab.dataset.format.ragged import concatenate
from trimtab.dataset.stream.windows import rows_in
from trimtab.training.numerics.diagnosis import diagnose
from trimtab.training.numerics.probe import Point
from trimtab.training.numerics.replay import Case
from trimtab.training.rounds import Block, Cutting, Stretch
from trimtab.training.strategies.in_step import InStep
from trimtab.training.strategies.tallies import Tallies
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import Blocks, prefetched


class Sync(InStep):
    """A worker with several shards joins their batches, so the result is that of one large batch on any workers."""

    def cutting(self, batch_size: int, shard: int = 0) -> Cutting:
        job, rows = self._context.job, self._context.shard_rows[0]
        steps = job.rule(math.ceil(rows / batch_size)).round_steps
        return Cutting.of(rows, batch_size, steps, self._context.feeder.row_bytes * job.shards)

    def _read(self, cutting: Cutting, epoch: int, step: int) -> Blocks:
        return prefetched(self._blocks(cutting, epoch, step))

    def _train(self, trainees: Sequence[Trainee], cutting: Cutting, stretch: Stretch, blocks: Blocks) -> None:
        context = self._context
        for step, steps in self._runs(cutting, stretch):
            rows, started = sum(self._sizes(cutting, step)), time.perf_counter()
            tensors, waited = next(blocks), time.perf_counter() - started
            is_full = step < self._full_steps(cutting)
            for trainee in (trainee for trainee in trainees if trainee not in context.lost):
                trainee.clock.add("input", waited / len(trainees))
                context.pulse.working(f"training '{trainee.name}' at batch size {trainee.batch_size}")
                replica = trainee.replicas[0]
                start = Point(trainee.weights_of(0), replica.state) if trainee.keeps_starts else None
                if trainee.trainer.summing:
                    trainee.trainer.summing.has_rows.assign(float(rows > 0))
                fed = replica.rows, replica.loss_sum
                is_sound = trainee.train(0, self._shards[0], tensors, steps, is_full)
                if not rows:
                    replica.rows, replica.loss_sum = fed
                # Where no start is kept, a worker whose block went bad has left.
                if start and context.group.any(not is_sound):
                    context.lost.add(trainee)
                    self._diagnose(trainee, Case(start, tensors, steps, is_full), cutting, step)

    def _tallies(self, trainee: Trainee, stretch: Stretch) -> Tallies:
        return Tallies(trainee.replicas[0].rows, trainee.replicas[0].loss_sum)

    def _merge(self, trainee: Trainee, tallies: Tallies, cutting: Cutting, stretch: Stretch) -> bool:
        """What a layer sets for itself, other than BatchNorm's statistics, may differ between workers."""
        group, weights = self._context.group, trainee.weights_of(0)
        for index, bucket in enumerate(trainee.trainer.layout.buckets):
            if group.size > 1 and not bucket.is_trained:
                change = weights[index] - trainee.weights[index]
                if group.any(bool(tf.reduce_any(change != 0))):
                    weights[index] = trainee.weights[index] + group.sum_tensor(change) / group.size
                    trainee.forget_loaded()
        trainee.settle(tallies)
        return True

    def _full_steps(self, cutting: Cutting) -> int:
        return min(self._context.shard_rows) // cutting.batch_size

    def _runs(self, cutting: Cutting, stretch: Stretch) -> list[tuple[int, int]]:
        """The first step and the steps of each block. Shards differ by a row at most, so only one step is short."""
        middle = min(stretch.stop, max(stretch.start, self._full_steps(cutting)))
        return [
            (start, stop - start) for start, stop in ((stretch.start, middle), (middle, stretch.stop)) if stop > start
        ]

    def _sizes(self, cutting: Cutting, step: int) -> list[int]:
        """Of each own shard's batch."""
        left = (self._context.shard_rows[shard] - step * cutting.batch_size for shard in self._shards)
        return [max(0, min(cutting.batch_size, rows)) for rows in left]

    def _blocks(self, cutting: Cutting, epoch: int, step: int) -> Blocks:
        context = self._context
        runs = [run for stretch in cutting.stretches(step) for run in self._runs(cutting, stretch)]
        planned = [[Block(steps, size) for size in self._sizes(cutting, first)] for first, steps in runs]
        with ExitStack() as stack:
            streams = []
            for shard, own in zip(self._shards, zip(*planned, strict=True), strict=False):
                sizes = [block.rows for block in own if block.rows]
                streams.append(stack.enter_context(closing(context.stream(shard, sizes, epoch, step, cutting, True))))
            for (first, steps), parts in zip(runs, planned, strict=True):
                chunks = [next(stream) for stream, block in zip(streams, parts, strict=True) if block.rows]
                padded = cutting.block_steps if first < self._full_steps(cutting) else 0
                yield context.on_device(_joined(chunks, steps), steps, padded) if chunks else context.feeder.sample()

    def _diagnose(self, trainee: Trainee, case: Case, cutting: Cutting, step: int) -> None:
        """A bad value spreads to every worker. So they find its first step together, and then each tries that alone."""
        context, epoch = self._context, trainee.progress.epoch
        context.pulse.working(f"replaying a bad block of '{trainee.name}' at batch size {trainee.batch_size}")
        if trainee.trainer.summing:
            point = case.start
            for index in range(case.steps):
                one = case.one_step(index, point)
                result = trainee.trainer.train(*one.start, one.block, 1, case.is_full)
                if context.group.any(not result.finite):
                    case, step = one, step + index
                    break
                point = Point(result.weights, result.state)
            trainee.trainer.stop_summing()
        chunks = dict(self._read_again(cutting, epoch, step, case.steps))
        if chunks:
            found = context.diagnoses[trainee] = diagnose(
                trainee, case, step, lambda: _joined([*chunks.values()], case.steps)
            )
            blamed = (shard for shard, rows in chunks.items() if np.isin(found.fault.row_ids or [], rows[ROW_ID]).any())
            context.place_fault(trainee, next(blamed, self._shards[0]))

    def _read_again(self, cutting: Cutting, epoch: int, step: int, steps: int) -> Iterator[tuple[int, Batch]]:
        for shard, size in zip(self._shards, self._sizes(cutting, step), strict=True):
            if size:
                yield shard, self._context.read_again(shard, epoch, step * cutting.batch_size, steps * size)


def _joined(chunks: Sequence[Batch], steps: int) -> Batch:
    """Each chunk has `steps` batches. The result has, for each step, the batches of all."""
    if len(chunks) == 1:
        return chunks[0]
    counts = [rows_in(chunk) for chunk in chunks]
    places = np.split(np.arange(sum(counts)), np.cumsum(counts[:-1]))
    order = np.hstack([own.reshape(steps, -1) for own in places]).ravel()
    return {name: concatenate([chunk[name] for chunk in chunks])[order] for name in chunks[0]}
