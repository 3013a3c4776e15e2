"""What a worker's strategies have in common: the data, the group, and ways to save and to report."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

import tensorflow as tf

from trimtab.dataset.format.layout import ROW_ID, Batch
from trimtab.dataset.readers import open_for_training, open_split
from trimtab.dataset.shards import shard_sizes
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training.checkpoints import saving
from trimtab.training.checkpoints.files import Checkpoint
from trimtab.training.feeding import Feeder
from trimtab.training.group import Group
from trimtab.training.job import Job
from trimtab.training.numerics.diagnosis import Diagnosis, diagnose
from trimtab.training.numerics.faults import Fault
from trimtab.training.numerics.probe import Point
from trimtab.training.numerics.replay import Case
from trimtab.training.progress import Progress
from trimtab.training.rounds import Block, Cutting, Stretch
from trimtab.training.signals import Signals
from trimtab.training.trainee import Trainee
from trimtab.workers.liveness import Pulse

_PROGRESS_SECONDS = 0.5
_PARTS_OF_AN_EPOCH = 1000

Blocks = Generator[list[tf.Tensor], None, None]


class WorkerContext:
    def __init__(
        self, job: Job, folder: Location, start: int, group: Group, events: EventWriter, pulse: Pulse, device: str
    ) -> None:
        """`device` is TensorFlow's name for the one that this worker trains on."""
        self.job, self.folder, self.start, self.group, self.events = job, folder, start, group, events
        self.pulse, self.device = pulse, device
        self.signals = Signals(job.settings.checkpoint_seconds)
        self.validation = open_split(job.split(folder, "validation"))
        self._data = open_for_training(job.split(folder, "train"), job.settings.reader)
        self.rows = self._data if job.settings.reader == "arrow" else open_split(self._data.root)
        """The training split, for anything but the stream."""
        self.shard_rows = shard_sizes(self._data.num_rows, job.shards)
        self.records: dict[str, Progress] = {}
        """Of every model that has started, also those that are not in memory."""
        self.diagnoses = WeakKeyDictionary[Trainee, Diagnosis]()
        """For each model with a block that went bad on this worker."""
        self.lost = WeakSet[Trainee]()
        """The models that are known here to have gone bad. They train no further."""
        self.feeder = Feeder(job.encoding)
        self._reported = 0.0

    def blocks(self, cutting: Cutting, shards: Sequence[int], epoch: int, step: int, goes_on: bool = False) -> Blocks:
        """For each stretch from `step` on, each shard's blocks. The next is put on the device while one is used.

        `goes_on` if the next epoch of these shards will be asked for next, so that its start is read ahead.
        """
        return prefetched(self._blocks(cutting, shards, epoch, step, goes_on))

    def stream(
        self, shard: int, sizes: Iterable[int], epoch: int, step: int, cutting: Cutting, goes_on: bool
    ) -> Generator[Batch, None, None]:
        """The shard's rows from `step` on, in chunks of these sizes."""
        first_row = min(self.shard_rows[shard], step * cutting.batch_size)
        next_epoch = epoch + 1 if goes_on and epoch + 1 < self.job.settings.epochs else None
        order = self.job.order(epoch, shard)
        return self._data.chunks(sizes, self.feeder.names, order, first_row, next_epoch=next_epoch)

    def on_device(self, rows: Batch, steps: int, padded_steps: int) -> list[tf.Tensor]:
        with tf.device(self.device):
            return list(map(tf.identity, self.feeder.block(rows, steps, padded_steps)))

    def read_again(self, shard: int, epoch: int, first_row: int, rows: int) -> Batch:
        """With their ids, which training does not read."""
        names = [ROW_ID, *self.feeder.names]
        with closing(self.rows.chunks([rows], names, self.job.order(epoch, shard), first_row)) as chunks:
            return next(chunks)

    def train(
        self,
        trainees: Sequence[Trainee],
        shard: int,
        cutting: Cutting,
        stretch: Stretch,
        blocks: Iterator[list[tf.Tensor]],
    ) -> None:
        """One read serves every model."""
        step, key = stretch.start, self.job.replica_of(shard)
        for block in cutting.blocks(stretch, self.shard_rows[shard]):
            started = time.perf_counter()
            tensors = next(blocks)
            waited = time.perf_counter() - started
            for trainee in trainees:
                trainee.clock.add("input", waited / len(trainees))
                self.pulse.working(f"training '{trainee.name}' at batch size {trainee.batch_size}")
                is_full = block.batch_size == trainee.batch_size
                if trainee not in self.lost and not trainee.train(key, shard, tensors, block.steps, is_full):
                    self._diagnose(trainee, key, shard, tensors, block, step)
            step += block.steps

    def checkpoint(self, trainee: Trainee) -> Checkpoint:
        return Checkpoint.at(self.folder, trainee.name, self.start, trainee.progress.position)

    def save_together(self, trainees: Sequence[Trainee], last_epoch: int = 0) -> None:
        """Every worker calls it. A model at the end of `last_epoch`, or that stopped early, may not train again."""
        group, replicas = self.group, self.job.replicas
        for trainee in trainees:
            # A replica that several workers hold is written by the first.
            if trainee.progress.status != "diverged" and group.index < replicas:
                saving.write_replicas(trainee, self.checkpoint(trainee))
        group.any()
        for trainee in trainees:
            progress, checkpoint = trainee.progress, self.checkpoint(trainee)
            if group.index == 0:
                may_end = progress.status == "stopped early" or (last_epoch and progress.epoch == last_epoch)
                saving.finish(trainee, checkpoint, range(replicas), bool(may_end))
            saving.note_saved(trainee, checkpoint)
        group.any()
        self.signals.saved()

    def save_alone(self, trainee: Trainee) -> None:
        """For a hopping model, which is whole on the worker that has it."""
        checkpoint = self.checkpoint(trainee)
        if trainee.progress.status != "diverged":
            saving.write_replicas(trainee, checkpoint)
        saving.finish(trainee, checkpoint, [0], may_end=False)
        saving.note_saved(trainee, checkpoint)

    def place_fault(self, trainee: Trainee, shard: int) -> None:
        fault = self.diagnoses[trainee].fault
        fault.worker, fault.shard, fault.epoch = self.group.index, shard, trainee.progress.epoch + 1

    def saved_fault(self, trainee: Trainee) -> Fault:
        """Saves the model's fault, and returns it. Only the worker whose diagnosis is reported calls it."""
        self.diagnoses[trainee].save(trainee, self.folder, self.job.settings.device)
        return self.diagnoses[trainee].fault

    def mark_diverged(self, trainee: Trainee, fault: Fault, tell: bool) -> None:
        trainee.progress.status, trainee.progress.message, trainee.progress.fault = "diverged", fault.message, fault
        if tell:
            self.events.emit("diverged", model=trainee.name, message=trainee.progress.message)

    def report(self, trainees: Sequence[Trainee], share_of_epoch: float) -> None:
        if self.group.index == 0 and trainees and time.monotonic() - self._reported >= _PROGRESS_SECONDS:
            self._reported, epochs = time.monotonic(), self.job.settings.epochs
            done = sum(r.epoch if r.is_due(epochs) else epochs for r in self.records.values())
            done_parts = int((done + share_of_epoch * len(trainees)) * _PARTS_OF_AN_EPOCH)
            text = f"epoch {trainees[0].progress.epoch + 1} of {epochs}"
            self.events.progress(done_parts, len(self.job.recipes) * epochs * _PARTS_OF_AN_EPOCH, text)

    def _diagnose(
        self, trainee: Trainee, key: int, shard: int, tensors: list[tf.Tensor], block: Block, step: int
    ) -> None:
        self.pulse.working(f"replaying a bad block of '{trainee.name}' at batch size {trainee.batch_size}")
        start = Point(trainee.weights_of(key), trainee.replicas[key].state)
        case = Case(start, tensors, block.steps, block.batch_size == trainee.batch_size)
        read_again = partial(self.read_again, shard, trainee.progress.epoch, step * trainee.batch_size, block.rows)
        self.lost.add(trainee)
        self.diagnoses[trainee] = diagnose(trainee, case, step, read_again)
        self.place_fault(trainee, shard)

    def _blocks(self, cutting: Cutting, shards: Sequence[int], epoch: int, step: int, goes_on: bool) -> Blocks:
        def planned(shard: int) -> Iterator[Block]:
            return (block for part in cutting.stretches(step) for block in cutting.blocks(part, self.shard_rows[shard]))

        with ExitStack() as stack:
            streams = {}
            for shard in shards:
                chunks = self.stream(shard, (block.rows for block in planned(shard)), epoch, step, cutting, goes_on)
                streams[shard] = stack.enter_context(closing(chunks))
            for stretch in cutting.stretches(step):
                for shard, stream in streams.items():
                    for block in cutting.blocks(stretch, self.shard_rows[shard]):
                        padded_steps = cutting.block_steps if block.batch_size == cutting.batch_size else 0
                        yield self.on_device(next(stream), block.steps, padded_steps)


def prefetched(blocks: Blocks) -> Blocks:
    """The next is made while one is used."""
    with closing(blocks), ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (tensors := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield tensors
