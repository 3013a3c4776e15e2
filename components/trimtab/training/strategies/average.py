"""The `average` strategy: a replica on each shard, merged after every round.

Optimizer and random-number state stay with the shard. Under `overlap`, a round's changes are exchanged during the first
half of the next, except for an epoch's last. That takes one more copy of the weights a replica, and a run still repeats
and resumes bit for bit.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from trimtab.training.rounds import Cutting, Stretch
from trimtab.training.strategies.in_step import InStep
from trimtab.training.strategies.outer_optimizer import RoundSum
from trimtab.training.strategies.tallies import Tallies
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import Blocks, WorkerContext


class Average(InStep):
    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._sums: dict[str, RoundSum] = {}
        """One for each model: in a shared buffer, one model's place would change how another's is rounded."""
        self._due: list[tuple[Trainee, RoundSum, int]] = []
        """The rounds whose exchange is put off, to overlap the next stretch. Each with the rounds after it."""

    def cutting(self, batch_size: int, shard: int = 0) -> Cutting:
        rows = self._context.shard_rows[0]
        rule = self._context.job.rule(math.ceil(rows / batch_size))
        return Cutting.of(rows, batch_size, rule.round_steps, self._context.feeder.row_bytes, rule.overlap)

    def _read(self, cutting: Cutting, epoch: int, step: int) -> Blocks:
        return self._context.blocks(cutting, self._shards, epoch, step, goes_on=True)

    def _train(self, trainees: Sequence[Trainee], cutting: Cutting, stretch: Stretch, blocks: Blocks) -> None:
        if cutting.overlaps_at(stretch.start):
            self._train_during_exchange(trainees, cutting, stretch, blocks)
        merged = trainees if stretch.ends_round and self._context.job.shards > 1 else ()
        self._sums = {trainee.name: RoundSum(trainee.trainer.layout.buckets) for trainee in merged}
        goes_on = cutting.overlaps_at(stretch.stop)
        for shard in self._shards:
            if not cutting.overlaps_at(stretch.start):
                self._context.train(trainees, shard, cutting, stretch, blocks)
            for trainee in merged:
                if trainee not in self._context.lost:
                    trainee.contribute(shard, self._sums[trainee.name], goes_on)

    def _train_during_exchange(
        self, trainees: Sequence[Trainee], cutting: Cutting, stretch: Stretch, blocks: Blocks
    ) -> None:
        """Each replica goes on from its own weights. What it learns meanwhile is then added to the merged ones."""
        starts = {trainee: [trainee.weights_of(shard) for shard in self._shards] for trainee in trainees}
        with ThreadPoolExecutor(1) as thread:
            exchange = thread.submit(self._exchange_due)
            for shard in self._shards:
                self._context.train(trainees, shard, cutting, stretch, blocks)
            with trainees[0].clock.timing("averaging"):
                self._end_due(exchange.result())
        for trainee in trainees:
            with trainee.clock.timing("averaging"):
                for shard, start in zip(self._shards, starts.pop(trainee), strict=True):
                    trainee.rebase(shard, start)

    def _tallies(self, trainee: Trainee, stretch: Stretch) -> Tallies:
        return self._sums[trainee.name].tallies if self._sums else Tallies()

    def _merge(self, trainee: Trainee, tallies: Tallies, cutting: Cutting, stretch: Stretch) -> bool:
        if total := self._sums.get(trainee.name):
            total.tallies, rounds_after = tallies, cutting.rounds_after(stretch)
            if cutting.overlaps_at(stretch.stop):
                self._due.append((trainee, total, rounds_after))
                return True
            is_finite = trainee.exchange(total, self._context.group, rounds_after)
            trainee.end_round(total)
            return is_finite
        if stretch.ends_round:
            trainee.settle()
        return True

    def _before_saving(self) -> None:
        self._end_due(self._exchange_due())

    def _exchange_due(self) -> list[bool]:
        """It touches no Keras model, so training may run meanwhile."""
        with tf.device(self._context.device):
            return [trainee.exchange(total, self._context.group, after) for trainee, total, after in self._due]

    def _end_due(self, are_finite: list[bool]) -> None:
        due, self._due = self._due, []
        for (trainee, total, _), is_finite in zip(due, are_finite, strict=True):
            trainee.end_round(total)
            if not is_finite:
                self._overflowed(trainee)
