"""What `average` and `sync` share: all workers go through an epoch together, and agree after every stretch."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing

from trimtab.training.numerics.faults import Fault
from trimtab.training.rounds import Cutting, Stretch
from trimtab.training.signals import Stopped
from trimtab.training.strategies.tallies import Tallies
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import Blocks, WorkerContext


class InStep(ABC):
    least_models = 1

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._shards = context, context.job.shards_of(context.group.index)

    @abstractmethod
    def cutting(self, batch_size: int, shard: int = 0) -> Cutting:
        """Every shard is cut as the first, which is the longest, so that their stretches end together."""

    @abstractmethod
    def _read(self, cutting: Cutting, epoch: int, step: int) -> Blocks:
        """This worker's blocks, from that step to the epoch's end."""

    @abstractmethod
    def _train(self, trainees: Sequence[Trainee], cutting: Cutting, stretch: Stretch, blocks: Blocks) -> None:
        """This worker's part of the stretch."""

    @abstractmethod
    def _tallies(self, trainee: Trainee, stretch: Stretch) -> Tallies:
        """What this worker has fed the model and not yet told."""

    @abstractmethod
    def _merge(self, trainee: Trainee, tallies: Tallies, cutting: Cutting, stretch: Stretch) -> bool:
        """Given the tallies of all workers. False if the weights are then not finite."""

    def _before_saving(self) -> None:  # noqa: B027
        """Ends any work that a checkpoint cannot hold."""

    def advance(self, due: Sequence[Trainee]) -> list[Trainee]:
        """Takes the models that are furthest behind to the end of their epoch, and returns those that got there."""

        def stream_of(trainee: Trainee) -> tuple[int, int, int]:
            return trainee.progress.epoch, trainee.batch_size, trainee.progress.step

        epoch, batch_size, step = stream = min(map(stream_of, due))
        alive, cutting = [trainee for trainee in due if stream_of(trainee) == stream], self.cutting(batch_size)
        with closing(self._read(cutting, epoch, step)) as blocks:
            for stretch in cutting.stretches(step):
                started = time.perf_counter()
                self._train(alive, cutting, stretch, blocks)
                votes = [self._agree(trainee, cutting, stretch) for trainee in alive]
                for trainee in alive:
                    trainee.progress.seconds += time.perf_counter() - started
                must_save = any(vote.must_save or vote.must_stop for vote in votes)
                if must_save or any(trainee.progress.status == "diverged" for trainee in alive):
                    self._before_saving()
                lost = [trainee for trainee in alive if trainee.progress.status == "diverged"]
                if must_save or lost:
                    self._context.save_together(alive if must_save else lost)
                if any(vote.must_stop for vote in votes):
                    raise Stopped
                alive = [trainee for trainee in alive if trainee not in lost]
                if not alive:
                    break
                self._context.report(alive, stretch.stop / cutting.steps)
        return alive

    def _agree(self, trainee: Trainee, cutting: Cutting, stretch: Stretch) -> Tallies:
        """Every worker decides from the same sum, so all drop the same models."""
        context, signals = self._context, self._context.signals
        own = self._tallies(trainee, stretch)
        own = own._replace(diverged=trainee in context.lost, must_save=signals.must_save, must_stop=signals.must_stop)
        with trainee.clock.timing("averaging"):
            total = own.summed(context.group)
            trainee.progress.step = stretch.stop
            if trainee.progress.status == "diverged":  # In an exchange that overlapped this stretch.
                pass
            elif total.diverged:
                context.mark_diverged(trainee, self._shared_fault(trainee), tell=context.group.index == 0)
            elif not (self._merge(trainee, total, cutting, stretch) and math.isfinite(total.loss_sum)):
                self._overflowed(trainee)
        return total

    def _overflowed(self, trainee: Trainee) -> None:
        self._context.mark_diverged(trainee, _overflow(trainee), tell=self._context.group.index == 0)

    def _shared_fault(self, trainee: Trainee) -> Fault:
        """That of the lowest shard where it came back, so that the number of workers does not change which it is."""
        context, shards, place = self._context, self._context.job.shards, math.inf
        if diagnosis := context.diagnoses.get(trainee):
            place = (diagnosis.fault.shard or 0) + shards * (not diagnosis.fault.reproduced)
        teller = int(context.group.gather([place]).argmin())
        text = context.saved_fault(trainee).model_dump_json() if teller == context.group.index else ""
        return Fault.model_validate_json(context.group.gather_text(text)[teller])


def _overflow(trainee: Trainee) -> Fault:
    return Fault(
        cause="averaging",
        model=trainee.name,
        finding="the averaged weights or loss overflowed",
        evidence="Every replica was still finite.",
        epoch=trainee.progress.epoch + 1,
        step=trainee.progress.step,
    )
