"""Plays an epoch of training's own stream, as the graph sees it, and compares it with the stored rows."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.checks.buffers import BufferWatch
from trimtab.checks.causes import Finding
from trimtab.checks.fed_rows import FedRows, StoredRows, rows_at_once
from trimtab.checks.loader_batches import as_array
from trimtab.checks.reference import Rows, scan_rows
from trimtab.checks.row_prints import Printer
from trimtab.dataset.readers import open_for_training
from trimtab.errors import InputError
from trimtab.serving.network import Network
from trimtab.steps.parity.trial import Trial
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training.feeding import Feeder
from trimtab.training.group import Group
from trimtab.training.job import Job
from trimtab.training.workplace import Workplace
from trimtab.workers.liveness import Pulse

_OUR_FAULT = (
    "No setting causes this: the fault is in the reading code or in this installation. Run `trimtab doctor`, try the "
    "other train.reader, and report it with this message."
)


class _Bare(Network):
    """Takes every feature, whichever the model uses, and gives the mask and the weights among them."""

    def arrange(self, features: Mapping[str, Any]) -> Any:
        return dict(features)

    def loss_weights(self, labels: Any, mask: Any, weights: Any, training: bool) -> Any:
        return None


def workplace(job: Job, folder: Location, events: Location) -> Workplace:
    """For one worker in this process."""
    device = "/device:GPU:0" if tf.config.get_visible_devices("GPU") else "/device:CPU:0"
    return Workplace(job, folder, 0, Group([], 0), EventWriter(events, 0), Pulse(events, 0), device)


def miscounted(models: list[dict[str, Any]], rows: int) -> tuple[int, Finding] | None:
    """The first epoch, from 0, in which a model was not fed as many rows as the training split has."""
    for model in models:
        for epoch, fed in enumerate(model["rows_per_epoch"]):
            if fed != rows:
                evidence = f"{model['name']} was fed {fed:,} rows in epoch {epoch + 1}, and the split has {rows:,}."
                return epoch, Finding(
                    "lost_rows" if fed < rows else "repeated_rows", evidence, _OUR_FAULT, "train.reader"
                )
    return None


def check_stream(trial: Trial, job: Job, epoch: int) -> Finding | None:
    encoding, folder = trial.encoding, trial.context.folder("train")
    try:
        data = open_for_training(trial.datasets / "train", job.settings.reader)
    except InputError:
        trial.context.say("The Petastorm library is not installed here, so the stream is played by Trimtab's reader")
        job = job.model_copy(update={"settings": job.settings.model_copy(update={"reader": "arrow"})})
        data = open_for_training(trial.datasets / "train", "arrow")
    scan = partial(scan_rows, trial.datasets / "train", encoding, rows_at_once(encoding))
    stored = StoredRows(scan, Printer(encoding))
    fed, place = FedRows(stored), workplace(job, folder, Location.of(trial.scratch / "events"))
    feeder, bare = Feeder(encoding), _Bare(trial.references[0].model, encoding, None, False)

    @tf.function(input_signature=[feeder.specs, tf.TensorSpec([], tf.int32)], autograph=False)  # type: ignore[untyped-decorator]
    def batch_of(block: list[tf.Tensor], step: tf.Tensor) -> Any:
        x, y = feeder.batch(bare, block, step, training=True)
        return {**x, encoding.label.name: y}

    for shard in range(job.shards):
        trial.context.advance(shard, job.shards, "comparing the stream with the stored rows")
        cutting = place.cutting(trial.batch_size, shard if job.hops else 0)
        planned = (b for stretch in cutting.stretches(0) for b in cutting.blocks(stretch, place.shard_rows[shard]))
        with closing(place.blocks(cutting, [shard], epoch, 0)) as blocks:
            for block, tensors in zip(planned, blocks, strict=False):
                for step in np.arange(block.steps, dtype=np.int32):
                    fed.add(Rows.of({k: as_array(v) for k, v in batch_of(tensors, step).items()}, encoding))
    if not (finding := fed.compare(stored)):
        return None
    # Rows that were overwritten look lost, repeated or altered. Only holding on to what is read tells them apart.
    watch = BufferWatch()
    for shard in range(job.shards):
        order = job.settings.shuffle, job.seed, epoch, shard, job.shards
        for _ in watch(data.batches(trial.batch_size, feeder.names, *order)):
            pass
    return replace(watch.finding or finding, remedy=_OUR_FAULT, setting="train.reader")
