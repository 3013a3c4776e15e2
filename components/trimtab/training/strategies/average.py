"""The `average` strategy: a replica on each shard, merged after every round."""

import math
from collections.abc import Sequence

from trimtab.training.rounds import Cutting, Stretch
from trimtab.training.strategies.in_step import InStep
from trimtab.training.strategies.outer_optimizer import RoundSum
from trimtab.training.strategies.rule import Rule
from trimtab.training.strategies.tallies import Tallies
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import Blocks, WorkerContext


class Average(InStep):
    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._sums: dict[str, RoundSum] = {}
        """One for each model: in a shared buffer, one model's place would change how another's is rounded."""

    def cutting(self, batch_size: int, shard: int = 0) -> Cutting:
        job, rows = self._context.job, self._context.shard_rows[0]
        rule = Rule.of(job.averaging, job.shards, math.ceil(rows / batch_size))
        return Cutting.of(rows, batch_size, rule.round_steps, self._context.feeder.row_bytes)

    def _read(self, cutting: Cutting, epoch: int, step: int) -> Blocks:
        return self._context.blocks(cutting, self._shards, epoch, step, goes_on=True)

    def _train(self, trainees: Sequence[Trainee], cutting: Cutting, stretch: Stretch, blocks: Blocks) -> None:
        merged = trainees if stretch.ends_round and self._context.job.shards > 1 else ()
        self._sums = {trainee.name: RoundSum(trainee.trainer.layout.buckets) for trainee in merged}
        for shard in self._shards:
            self._context.train(trainees, shard, cutting, stretch, blocks)
            for trainee in merged:
                if trainee not in self._context.lost:
                    trainee.contribute(shard, self._sums[trainee.name])

    def _tallies(self, trainee: Trainee, stretch: Stretch) -> Tallies:
        return self._sums[trainee.name].tallies if self._sums else Tallies()

    def _merge(self, trainee: Trainee, tallies: Tallies, cutting: Cutting, stretch: Stretch) -> bool:
        if total := self._sums.get(trainee.name):
            total.tallies = tallies
            return trainee.apply(total, self._context.group, cutting.rounds_after(stretch))
        if stretch.ends_round:
            trainee.settle()
        return True
