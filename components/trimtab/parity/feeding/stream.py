"""Plays an epoch of training's own stream, as the graph sees it, and compares it with the stored rows."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.dataset.readers import open_for_training
from trimtab.errors import InputError
from trimtab.parity.causes import Cause, Finding
from trimtab.parity.feeding.buffers import BufferWatch
from trimtab.parity.feeding.fed_rows import FedRows, StoredRows, rows_at_once
from trimtab.parity.feeding.loaders import as_array
from trimtab.parity.feeding.row_fingerprints import Printer
from trimtab.parity.reference.in_memory import Rows, scan_rows
from trimtab.parity.trial import Trial
from trimtab.runs.results import ModelEntry
from trimtab.serving import Array
from trimtab.serving.network import Network
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training.feeding import Feeder, unpacked
from trimtab.training.group import Group
from trimtab.training.job import Job
from trimtab.training.strategies.choice import strategy_of
from trimtab.training.worker_context import WorkerContext
from trimtab.workers.liveness import Pulse

_OUR_FAULT = (
    "No setting causes this: the fault is in the reading code or in this installation. Run `trimtab doctor`, try the "
    "other train.reader, and report it with this message."
)


class _Bare(Network):
    """Takes every feature, whichever the model uses, and gives the labels, the mask and the weights among them."""

    def arrange(self, features: Mapping[Any, Any]) -> Any:
        return dict(features)

    def loss_weights(self, labels: Any, mask: Any, weights: Any, training: bool) -> Any:
        return None


def lone_worker(job: Job, folder: Location, events: Location, writer: EventWriter | None = None) -> WorkerContext:
    """The context of a group's only worker, in this process."""
    device = "/device:GPU:0" if tf.config.get_visible_devices("GPU") else "/device:CPU:0"
    return WorkerContext(job, folder, 0, Group(), writer or EventWriter(events, 0), Pulse(events, 0), device)


def miscounted(models: list[ModelEntry], rows: int) -> tuple[int, Finding] | None:
    """The first epoch, from 0, in which a model was not fed as many rows as the training split has."""
    for model in models:
        for epoch, fed in enumerate(model["rows_per_epoch"]):
            if fed != rows:
                evidence = f"{model['name']} was fed {fed:,} rows in epoch {epoch + 1}, and the split has {rows:,}."
                cause: Cause = "lost_rows" if fed < rows else "repeated_rows"
                return epoch, Finding(cause, evidence, _OUR_FAULT, "train.reader")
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
    fed, context = FedRows(stored), lone_worker(job, folder, Location.of(trial.scratch / "events"))
    feeder, at_once = Feeder(encoding), max(1, rows_at_once(encoding) // trial.batch_size)
    batches_of = _batches_in_graph(feeder, _Bare(None, encoding, None, False))
    for shard in range(job.shards):
        trial.context.advance(shard, job.shards, "comparing the stream with the stored rows")
        cutting = strategy_of(context).cutting(trial.batch_size, shard)
        planned = (b for stretch in cutting.stretches(0) for b in cutting.blocks(stretch, context.shard_rows[shard]))
        with closing(context.blocks(cutting, [shard], epoch, 0)) as blocks:
            for block, tensors in zip(planned, blocks, strict=False):
                for start in range(0, block.steps, at_once):
                    steps = np.arange(start, min(start + at_once, block.steps), dtype=np.int32)
                    columns = {name: as_array(values) for name, values in batches_of(tensors, steps).items()}
                    fed.add(Rows.of(columns, encoding), batches=len(steps))
    if not (finding := fed.compare(stored)):
        return None
    # Rows that were overwritten look lost, repeated or altered. Only holding on to what is read tells them apart.
    watch = BufferWatch()
    for shard in range(job.shards):
        for _ in watch(data.batches(trial.batch_size, feeder.names, *job.order(epoch, shard))):
            pass
    return replace(watch.finding or finding, remedy=_OUR_FAULT, setting="train.reader")


def _batches_in_graph(feeder: Feeder, network: _Bare) -> Callable[[list[tf.Tensor], Array], dict[str, Any]]:
    """Gives these steps' batches of a block, end to end. A call for each would take several times as long."""

    packed = {name for pack in feeder.packs for name in pack.names}

    def batch(block: list[tf.Tensor], step: tf.Tensor) -> Any:
        x, y = feeder.batch(network, block, step, training=True)
        apart = {name: values for name, values in x.items() if isinstance(name, str) and name not in packed}
        labels = {} if network.encoding.heads else {network.encoding.label.name: y}
        return [x[pack] for pack in feeder.packs], apart | labels

    def joined(stacked: Any, spec: Any) -> Any:
        reshape = tf.sparse.reshape if isinstance(stacked, tf.SparseTensor) else tf.reshape
        return reshape(stacked, (-1, *spec.shape[1:]))

    @tf.function(input_signature=[feeder.specs, tf.TensorSpec([None], tf.int32)], autograph=False)  # type: ignore[untyped-decorator]
    def batches(block: list[tf.Tensor], steps: tf.Tensor) -> Any:
        specs = tf.nest.map_structure(tf.type_spec_from_value, batch(block, steps[0]))
        return tf.nest.map_structure(joined, tf.map_fn(partial(batch, block), steps, fn_output_signature=specs), specs)

    def by_name(block: list[tf.Tensor], steps: Array) -> dict[str, Any]:
        wholes, columns = batches(block, steps)
        for pack, whole in zip(feeder.packs, wholes, strict=True):
            columns |= unpacked(pack, whole)
        return dict(columns)

    return by_name
