"""A worker's part of training every model by weight averaging."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from trimtab.dataset.layout import Array, Batch
from trimtab.dataset.reader import open_dataset
from trimtab.dataset.readers import open_for_training
from trimtab.dataset.shards import shard_sizes
from trimtab.serving.recipe import dump_weights, weights_sha256
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training.averaging import RoundSum
from trimtab.training.feeding import Feeder
from trimtab.training.group import Group
from trimtab.training.job import Job, weights_file
from trimtab.training.rounds import Block, plan_round, steps_per_block
from trimtab.training.trainee import Trainee

_PROGRESS_SECONDS = 0.5


class TrainingLoop:
    def __init__(self, job: Job, folder: Location, code: Path, group: Group, events: EventWriter) -> None:
        self._job, self._folder, self._group, self._events = job, folder, group, events
        self._data = open_for_training(job.split(folder, "train"), job.settings.reader)
        self._validation = open_dataset(job.split(folder, "validation"))
        self._feeder = Feeder(job.encoding)
        self._names = self._feeder.names
        self._shards = job.shards_of(group.index)
        self._shard_rows = shard_sizes(self._data.num_rows, job.shards)
        settings = job.settings
        row_bytes = self._feeder.row_bytes
        self._block_steps = steps_per_block(
            int(settings.averaging.steps), self._shard_rows[0], settings.batch_size, row_bytes
        )
        self._rounds = math.ceil(self._shard_rows[0] / (int(settings.averaging.steps) * settings.batch_size))
        self._alive = [Trainee(recipe, job, self._shards, code) for recipe in job.recipes]
        # One worker validates, reports and saves each model.
        self._mine = {recipe.name for recipe in job.recipes[group.index :: group.size]}
        self._reported = 0.0

    def run(self) -> None:
        families = {}
        for trainee in self._alive:
            # Worker 0's start counts, in case a builder draws weights from a generator that the seed does not reach.
            trainee.weights = self._group.sum(trainee.weights * (self._group.index == 0))
            families[trainee] = trainee.family()
        for epoch in range(self._job.settings.epochs):
            started = time.perf_counter()
            self._train_epoch(epoch)
            self._report_epoch(epoch, time.perf_counter() - started)
        for trainee in self._owned():
            weights = trainee.network.model.get_weights()
            weights_file(self._folder, trainee.recipe.name).write_bytes(dump_weights(weights))
            self._events.emit(
                "trained",
                model=trainee.recipe.name,
                weights_sha256=weights_sha256(weights),
                family=families[trainee],
                xla=trainee.trainer.uses_xla,
            )

    def _owned(self) -> list[Trainee]:
        return [trainee for trainee in self._alive if trainee.recipe.name in self._mine]

    def _blocks(self, shard: int, round_index: int) -> list[Block]:
        settings = self._job.settings
        rows = self._shard_rows[shard]
        return plan_round(rows, round_index, int(settings.averaging.steps), settings.batch_size, self._block_steps)

    def _block_sizes(self, shard: int) -> Iterator[int]:
        return (block.rows for index in range(self._rounds) for block in self._blocks(shard, index))

    def _train_epoch(self, epoch: int) -> None:
        job = self._job
        with ExitStack() as stack:
            streams = {}
            for shard in self._shards:
                order = job.settings.shuffle, job.seed, epoch, shard, job.shards
                chunks = self._data.chunks(self._block_sizes(shard), self._names, *order)
                streams[shard] = stack.enter_context(closing(chunks))
            for round_index in range(self._rounds):
                if self._alive:
                    self._train_round(streams, epoch, round_index)
                    self._report_progress(epoch, round_index)

    def _train_round(self, streams: Mapping[int, Iterator[Batch]], epoch: int, round_index: int) -> None:
        buffer = np.zeros(sum(RoundSum.size(len(trainee.weights)) for trainee in self._alive), np.float32)
        sums = self._parts(buffer)
        for shard, stream in streams.items():
            for block in self._blocks(shard, round_index):
                is_full = block.batch_size == self._job.settings.batch_size
                tensors = self._feeder.block(next(stream), block.steps, self._block_steps * is_full)
                for trainee in self._alive:
                    trainee.train(shard, tensors, block.steps, is_full)
            for trainee, total in sums.items():
                trainee.contribute(shard, total)
                if fault := trainee.replicas[shard].fault:
                    first = round_index * int(self._job.settings.averaging.steps)
                    last = first + sum(block.steps for block in self._blocks(shard, round_index))
                    self._diverged(trainee, f"shard {shard}, epoch {epoch + 1}, steps {first + 1}-{last}: {fault}")
        # Every worker decides from the same sum, so all drop the same models.
        for trainee, total in self._parts(self._group.sum(buffer)).items():
            if not total.diverged:
                trainee.apply(total)
                if np.isfinite(trainee.weights).all() and math.isfinite(total.loss_sum):
                    continue
                self._diverged(trainee, f"epoch {epoch + 1}: the averaged weights or loss overflowed")
            self._alive.remove(trainee)

    def _parts(self, buffer: Array) -> dict[Trainee, RoundSum]:
        ends = np.cumsum([RoundSum.size(len(trainee.weights)) for trainee in self._alive])
        return dict(zip(self._alive, map(RoundSum, np.split(buffer, ends[:-1])), strict=True))

    def _diverged(self, trainee: Trainee, place: str) -> None:
        message = f"{place}. Try a lower learning rate, or clipnorm in the optimizer."
        self._events.emit("diverged", model=trainee.recipe.name, message=message)

    def _report_epoch(self, epoch: int, seconds: float) -> None:
        for trainee in self._owned():
            trainee.load_agreed_weights()
            self._events.emit(
                "epoch",
                model=trainee.recipe.name,
                epoch=epoch + 1,
                rows=trainee.epoch_rows,
                loss=trainee.epoch_loss_sum / trainee.epoch_rows,
                validation=trainee.evaluate(self._validation),
                seconds=seconds,
            )
        for trainee in self._alive:
            trainee.epoch_rows, trainee.epoch_loss_sum = 0, 0.0

    def _report_progress(self, epoch: int, round_index: int) -> None:
        if self._group.index == 0 and time.monotonic() - self._reported >= _PROGRESS_SECONDS:
            self._reported, epochs = time.monotonic(), self._job.settings.epochs
            done = epoch * self._rounds + round_index + 1
            self._events.progress(done, epochs * self._rounds, f"epoch {epoch + 1} of {epochs}")
