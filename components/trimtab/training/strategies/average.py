"""The `average` strategy: a replica on each shard, merged after every round."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from trimtab.training.numerics.faults import Fault
from trimtab.training.rounds import Cutting, Stretch
from trimtab.training.signals import Stopped
from trimtab.training.strategies.outer_optimizer import RoundSum, Rule
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import WorkerContext


class Average:
    least_models = 1

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def cutting(self, batch_size: int, shard: int = 0) -> Cutting:
        """Every shard is cut as the first, which is the longest, so that their rounds end together."""
        job, rows = self._context.job, self._context.shard_rows[0]
        rule = Rule.of(job.averaging, job.shards, math.ceil(rows / batch_size))
        return Cutting.of(rows, batch_size, rule.round_steps, self._context.feeder.row_bytes)

    def advance(self, due: Sequence[Trainee]) -> list[Trainee]:
        """Takes the models that are furthest behind to the end of their epoch, and returns those that got there."""

        def stream_of(trainee: Trainee) -> tuple[int, int, int]:
            return trainee.progress.epoch, trainee.batch_size, trainee.progress.step

        epoch, batch_size, step = stream = min(map(stream_of, due))
        alive = [trainee for trainee in due if stream_of(trainee) == stream]
        cutting, shards = self.cutting(batch_size), self._context.job.shards_of(self._context.group.index)
        with closing(self._context.blocks(cutting, shards, epoch, step, goes_on=True)) as blocks:
            for stretch in cutting.stretches(step):
                started = time.perf_counter()
                sums = {trainee: RoundSum.zeros(len(trainee.weights) * stretch.ends_round) for trainee in alive}
                for shard in shards:
                    self._context.train(alive, shard, cutting, stretch, blocks)
                    for trainee in alive if stretch.ends_round else ():
                        trainee.contribute(shard, sums[trainee])
                # A sum for each model: in a shared buffer, one model's place would change how another's is rounded.
                votes = [self._agree(trainee, sums.pop(trainee), cutting, stretch) for trainee in alive]
                for trainee in alive:
                    trainee.progress.seconds += time.perf_counter() - started
                must_save, must_stop = map(any, zip(*votes, strict=True))
                lost = [trainee for trainee in alive if trainee.progress.status == "diverged"]
                if must_save or lost:
                    self._context.save_together(alive if must_save else lost)
                if must_stop:
                    raise Stopped
                alive = [trainee for trainee in alive if trainee not in lost]
                if not alive:
                    break
                self._context.report(alive, stretch.stop / cutting.steps)
        return alive

    def _agree(self, trainee: Trainee, own: RoundSum, cutting: Cutting, stretch: Stretch) -> tuple[bool, bool]:
        """Every worker decides from the same sum, so all drop the same models. Returns whether to save, and to stop."""
        group, progress = self._context.group, trainee.progress
        own.vote(trainee in self._context.diagnoses, self._context.signals.must_save, self._context.signals.must_stop)
        with trainee.clock.timing("averaging"):
            total = RoundSum(group.sum(own.values))
            progress.step = stretch.stop
            if total.diverged:
                self._context.mark_diverged(trainee, self._shared_fault(trainee), tell=group.index == 0)
            elif stretch.ends_round:
                trainee.apply(total, cutting.rounds_after(stretch))
                if not (np.isfinite(trainee.weights).all() and math.isfinite(total.loss_sum)):
                    self._context.mark_diverged(trainee, _overflow(trainee), tell=group.index == 0)
        return total.must_save, total.must_stop

    def _shared_fault(self, trainee: Trainee) -> Fault:
        """That of the lowest shard, so that the number of workers does not change which is reported."""
        diagnosis = self._context.diagnoses.get(trainee)
        shard = diagnosis.fault.shard if diagnosis else None
        teller = int(self._context.group.gather([self._context.job.shards if shard is None else shard]).argmin())
        text = self._context.saved_fault(trainee).model_dump_json() if teller == self._context.group.index else ""
        return Fault.model_validate_json(self._context.group.gather_text(text)[teller])


def _overflow(trainee: Trainee) -> Fault:
    return Fault(
        cause="averaging",
        model=trainee.name,
        finding="the averaged weights or loss overflowed",
        evidence="Every replica was still finite.",
        epoch=trainee.progress.epoch + 1,
        step=trainee.progress.step,
    )
