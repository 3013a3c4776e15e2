"""The `hop` strategy: each model visits every shard in turn, and travels as its checkpoint.

The model at place K starts each epoch on shard K, and takes its optimizer and random-number state along. So it equals
`fit` on those shards one after another, each with its own short last batch.

Since that order is fixed, the result depends neither on the workers nor on which other models drop out.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from trimtab.training.checkpoints import saving
from trimtab.training.checkpoints.files import Checkpoint
from trimtab.training.rounds import Cutting
from trimtab.training.signals import Stopped
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import WorkerContext


class Hop:
    def __init__(self, context: WorkerContext) -> None:
        self._context, self.least_models = context, context.job.workers

    def cutting(self, batch_size: int, shard: int) -> Cutting:
        """A visit to a shard is one round."""
        rows = self._context.shard_rows[shard]
        return Cutting.of(rows, batch_size, math.ceil(rows / batch_size), self._context.feeder.row_bytes)

    def advance(self, due: Sequence[Trainee]) -> list[Trainee]:
        """Takes every model through its next shard, and returns those that have now seen all.

        Between turns every worker knows each model's status and position. Only its last holder has its weights.
        """
        job, group = self._context.job, self._context.group
        moving = [trainee for trainee in due if trainee.progress.turn < job.shards]
        shards = [(job.first_shard(trainee.recipe) + trainee.progress.turn) % job.shards for trainee in moving]
        holders = assign_visits(shards, group.size)
        by_stream = defaultdict(list)
        for trainee, shard, holder in zip(moving, shards, holders, strict=True):
            if holder == group.index:
                catch_up(trainee)
                by_stream[shard, trainee.batch_size, trainee.progress.epoch, trainee.progress.step].append(trainee)
        for (shard, *_), trainees in by_stream.items():
            if not self._context.signals.must_stop:
                self._visit(trainees, shard)
        if self._context.signals.must_stop and group.size > 1:
            # Leaving before the others have saved would cut them off, but those with no signal may be far from done.
            self._context.signals.leave_soon()
        ends = [[t.progress.status == "diverged", t.progress.turn, t.progress.step] for t in moving]
        started = time.perf_counter()
        told = group.gather([self._context.signals.must_stop, *np.ravel(ends)])
        for trainee in moving:
            trainee.clock.add("averaging", (time.perf_counter() - started) / len(moving))
        if told[:, 0].any():
            raise Stopped
        for index, (trainee, holder) in enumerate(zip(moving, holders, strict=True)):
            if holder != group.index:
                diverged, turn, step = map(int, told[holder, 1:].reshape(-1, 3)[index])
                position = trainee.progress.epoch, turn, step
                trainee.newer = Checkpoint.at(self._context.folder, trainee.name, self._context.start, position)
                trainee.progress.turn, trainee.progress.step = turn, step
                if diverged:
                    catch_up(trainee)
        done = [t for t in due if t.progress.turn == job.shards and t.progress.status == "training"]
        for trainee in done:
            catch_up(trainee)
        return done

    def _visit(self, trainees: list[Trainee], shard: int) -> None:
        """The models share one read of the shard."""
        first, signals = trainees[0], self._context.signals
        epoch, step, cutting = first.progress.epoch, first.progress.step, self.cutting(first.batch_size, shard)
        for trainee in trainees:
            fields = {"model": trainee.name, "epoch": epoch + 1, "turn": trainee.progress.turn, "shard": shard}
            self._context.events.emit("visit", **fields)
        with closing(self._context.blocks(cutting, [shard], epoch, step)) as blocks:
            for stretch in cutting.stretches(step):
                started = time.perf_counter()
                self._context.train(trainees, shard, cutting, stretch, blocks)
                must_save, must_stop = signals.must_save, signals.must_stop
                for trainee in trainees:
                    progress = trainee.progress
                    progress.step, progress.seconds = stretch.stop, progress.seconds + time.perf_counter() - started
                    if is_lost := trainee in self._context.lost:
                        self._context.mark_diverged(trainee, self._context.saved_fault(trainee), tell=True)
                    elif stretch.ends_round:
                        trainee.settle()
                        progress.turn, progress.step = progress.turn + 1, 0
                    if is_lost or stretch.ends_round or must_save or must_stop:
                        started_saving = time.perf_counter()
                        self._context.save_alone(trainee)
                        trainee.clock.add("averaging", time.perf_counter() - started_saving)
                if must_save:
                    signals.saved()
                trainees = [trainee for trainee in trainees if trainee not in self._context.lost]
                if must_stop or not trainees:
                    return
                self._context.report(
                    trainees, (first.progress.turn + first.progress.step / cutting.steps) / self._context.job.shards
                )


def catch_up(trainee: Trainee) -> None:
    if trainee.newer:
        with trainee.clock.timing("averaging"):
            saving.restore(trainee, trainee.newer)
        trainee.newer = None


def wave_size(waiting: int, most: int, least: int) -> int:
    """The next wave's models. It goes above `most` sooner than leave any wave with under `least`."""
    if least == 1:
        return min(waiting, most)
    return math.ceil(waiting / max(1, min(math.ceil(waiting / most), waiting // least)))


def assign_visits(shards: Sequence[int], workers: int) -> list[int]:
    """The worker for each visit, given the shard that it is to.

    A shard stays with its worker, unless that would leave one worker two visits behind another. So with at least as
    many visits as workers none is idle, also once models have dropped out or where shards do not divide evenly.
    """
    queues: list[list[int]] = [[] for _ in range(workers)]
    for visit, shard in enumerate(shards):
        queues[shard % workers].append(visit)
    while len(longest := max(queues, key=len)) > len(shortest := min(queues, key=len)) + 1:
        shortest.append(longest.pop())
    holders = {visit: worker for worker, queue in enumerate(queues) for visit in queue}
    return [holders[visit] for visit in range(len(shards))]
