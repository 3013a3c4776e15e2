"""The `average` strategy: a replica on each shard, merged after every round."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from trimtab.training.averaging import RoundSum
from trimtab.training.faults import Fault
from trimtab.training.rounds import Cutting, Stretch
from trimtab.training.signals import Stopped
from trimtab.training.trainee import Trainee
from trimtab.training.workplace import Workplace


def train_epoch(place: Workplace, due: Sequence[Trainee]) -> list[Trainee]:
    """Takes the models that are furthest behind to the end of their epoch, and returns those that got there."""

    def stream_of(trainee: Trainee) -> tuple[int, int, int]:
        return trainee.progress.epoch, trainee.batch_size, trainee.progress.step

    epoch, batch_size, step = stream = min(map(stream_of, due))
    alive = [trainee for trainee in due if stream_of(trainee) == stream]
    cutting, shards = place.cutting(batch_size), place.job.shards_of(place.group.index)
    with closing(place.blocks(cutting, shards, epoch, step)) as blocks:
        for stretch in cutting.stretches(step):
            started = time.perf_counter()
            sums = {trainee: RoundSum.zeros(len(trainee.weights) * stretch.ends_round) for trainee in alive}
            for shard in shards:
                place.train(alive, shard, cutting, stretch, blocks)
                for trainee in alive if stretch.ends_round else ():
                    trainee.contribute(shard, sums[trainee])
            # A sum for each model: in a shared buffer, one model's place would change how another's is rounded.
            votes = [_agree(place, trainee, sums.pop(trainee), cutting, stretch) for trainee in alive]
            for trainee in alive:
                trainee.progress.seconds += time.perf_counter() - started
            must_save, must_stop = map(any, zip(*votes, strict=True))
            lost = [trainee for trainee in alive if trainee.progress.status == "diverged"]
            if must_save or lost:
                place.save_together(alive if must_save else lost)
            if must_stop:
                raise Stopped
            alive = [trainee for trainee in alive if trainee not in lost]
            if not alive:
                break
            place.report(alive, stretch.stop / cutting.steps)
    return alive


def _agree(place: Workplace, trainee: Trainee, own: RoundSum, cutting: Cutting, stretch: Stretch) -> tuple[bool, bool]:
    """Every worker decides from the same sum, so all drop the same models. Returns whether to save, and to stop."""
    group, progress = place.group, trainee.progress
    own.vote(bool(trainee.diagnosis), place.signals.must_save, place.signals.must_stop)
    with trainee.clock.timing("averaging"):
        total = RoundSum(group.sum(own.values))
        progress.step = stretch.stop
        if total.diverged:
            place.mark_diverged(trainee, _shared_fault(place, trainee), tell=group.index == 0)
        elif stretch.ends_round:
            trainee.apply(total, cutting.rounds_after(stretch))
            if not (np.isfinite(trainee.weights).all() and math.isfinite(total.loss_sum)):
                place.mark_diverged(trainee, _overflow(trainee), tell=group.index == 0)
    return total.must_save, total.must_stop


def _shared_fault(place: Workplace, trainee: Trainee) -> Fault:
    """That of the lowest shard, so that the number of workers does not change which is reported."""
    shard = trainee.diagnosis.fault.shard if trainee.diagnosis else None
    teller = int(place.group.gather([place.job.shards if shard is None else shard]).argmin())
    text = place.saved_fault(trainee).model_dump_json() if teller == place.group.index else ""
    return Fault.model_validate_json(place.group.gather_text(text)[teller])


def _overflow(trainee: Trainee) -> Fault:
    return Fault(
        cause="averaging",
        model=trainee.name,
        finding="the averaged weights or loss overflowed",
        evidence="Every replica was still finite.",
        epoch=trainee.progress.epoch + 1,
        step=trainee.progress.step,
    )
