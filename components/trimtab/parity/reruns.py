"""Trains the model again, by training's own loop in this process, on a copy of the rows and with other settings."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from trimtab.dataset.format.layout import ROW_ID
from trimtab.dataset.reader import Dataset
from trimtab.dataset.shards import shard_sizes
from trimtab.dataset.writer import FileWriter, finish_dataset, start_dataset
from trimtab.metrics.gains import Scored
from trimtab.parity.budget import OutOfTime
from trimtab.parity.feeding.fed_rows import among
from trimtab.parity.feeding.stream import lone_worker
from trimtab.parity.reference.in_memory import Rows
from trimtab.parity.trial import Contender, Trial, by_own_loss
from trimtab.serving import Array
from trimtab.serving.columns import plain
from trimtab.serving.network import Network
from trimtab.serving.recipe import load_weights
from trimtab.store.events import EventReader, EventWriter
from trimtab.store.location import Location
from trimtab.training.devices import memory
from trimtab.training.job import Job, weights_file
from trimtab.training.loop import TrainingLoop
from trimtab.training.results import Results

_FIRST_WEIGHTS, _CLOSING_SECONDS = "first.npz", 2
_FOR_ONE_MODEL = {"workers": 1, "reader": "arrow", "halving": None, "early_stopping": None, "late_weights": None}


class _Shown(EventWriter):
    def __init__(self, folder: Location, trial: Trial, experiment: str) -> None:
        super().__init__(folder, 0)
        self._trial, self._experiment = trial, experiment

    def progress(self, done: int, total: int, text: str) -> None:
        if self._experiment and self._trial.budget.left_in_doubt < _CLOSING_SECONDS:
            raise OutOfTime
        self._trial.context.advance(done, total, f"{self._experiment or 'streaming the sample'}, {text}")


class Reruns:
    def __init__(self, trial: Trial, job: Job) -> None:
        self._trial, self._job, self._root = trial, job, Location.of(trial.scratch)
        self._numbers = itertools.count()

    def train(self, reshuffled: bool, shards: int, experiment: str = "", **settings: Any) -> Contender:
        """Trains on the reference's rows: in their stored order, or `reshuffled` as both shuffles would leave them.

        An `experiment` raises `OutOfTime` once the time is up.
        """
        trial, name = self._trial, self._trial.recipe.name
        changes = {
            **_FOR_ONE_MODEL,
            "epochs": trial.fits.epochs,
            **({"shuffle": True} if reshuffled else {}),
            **settings,
        }
        train, shards = self._job.settings.model_copy(update=changes), min(shards, trial.train.rows)
        epoch_steps = train.epoch_steps(shard_sizes(trial.train.rows, shards), trial.batch_size)
        planned = max(trial.recipe.epochs, train.epochs)
        if trial.fits.first_weights:
            (self._root / _FIRST_WEIGHTS).write_bytes(trial.fits.first_weights)
        job = self._job.model_copy(
            update={
                "datasets": self._copy(reshuffled),
                "recipes": [replace(trial.recipe, steps_per_epoch=epoch_steps, epochs=planned)],
                "settings": train,
                "former_averaging": self._job.former_averaging and "averaging" not in settings,
                "first_epochs": train.epochs if "epochs" in settings else self._job.first_epochs,
                "shards": shards,
                "workers": 1,
                "watched": {},
                "first_weights": {name: _FIRST_WEIGHTS} if trial.fits.first_weights else {},
            }
        )
        folder = self._root / "train" / str(next(self._numbers))
        worker = lone_worker(job, folder, folder / "events", _Shown(folder / "events", trial, experiment))
        TrainingLoop(worker, trial.fits.code, memory.host_bytes()).run()
        results = Results(job, folder)
        for event in EventReader(folder / "events", 1).new_events():
            results.add(event)
        if results.collect()["models"][0]["status"] != "trained":
            return lambda rows: by_own_loss(np.full(len(rows), np.nan))
        self._network.model.set_weights(weights := load_weights(weights_file(folder, name).read_bytes()))
        score = trial.contender(self._network)

        def scored(rows: Rows) -> Scored:
            self._network.model.set_weights(weights)
            return score(rows)

        return scored

    @cached_property
    def _network(self) -> Network:
        return self._trial.fits.new_network()

    def _copy(self, reshuffled: bool) -> str:
        trial, name = self._trial, "reshuffled" if reshuffled else "stored"
        if not (self._root / name).exists():
            data, held_out = trial.context.split("train"), trial.context.split("validation")
            random = np.random.default_rng(trial.context.pipeline.seed)
            parts = (pa.concat_tables(_rows_with(data, ids)) for ids in trial.train.ids)
            mixed = (part.take(random.permutation(len(part))) for part in parts)
            tables = mixed if reshuffled else _rows_with(data, np.concatenate(trial.train.ids))
            _write(tables, data, self._root / name / "train")
            _write(_rows_with(held_out, np.asarray(trial.validation.ids)), held_out, self._root / name / "validation")
        return name


def _rows_with(data: Dataset, ids: Array) -> Iterator[pa.Table]:
    """The rows with these ids, in stored order and still in their codecs."""
    wanted = np.sort(ids)
    for piece in data.row_groups():
        table = pa.table(data.read_stored(piece, data.layout.fields))
        yield table.filter(among(table[ROW_ID].to_numpy(), wanted))


def _write(tables: Iterator[pa.Table], like: Dataset, folder: Location) -> None:
    start_dataset(folder)
    group_rows = max(piece.rows for piece in like.row_groups())
    writer = FileWriter(folder, "part-00000.parquet", group_rows)
    for table in tables:
        for start in range(0, len(table), group_rows):
            part = table.slice(start, group_rows)
            writer.write_encoded(like.layout.fields, [plain(column) for column in part.columns])
    finish_dataset(folder, [writer.close()])
