"""Kills workers, the launcher or both while models with dropout and BatchNorm train.

Runs take turns between the strategies, and averaging with overlap, on 2 workers. Exits with 1 unless every run ends
with the weights of an undisturbed one, and counts each row once an epoch.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import runs

EPOCHS = 10
VICTIMS = ("worker 0", "worker 1", "command", "launcher", "launcher and worker 1", "all")
PIPELINE = f"""
name: soak
source: rows.csv
label: y
task: classification
shards: 3
models: [{{name: m, build: "models.py:build", grid: {{rate: [0.001, 0.01]}}}}]
train: {{workers: 2, epochs: {EPOCHS}, batch_size: 16, xla: false, checkpoint_seconds: 0.05}}
"""
BUILDER = """
import keras
from keras import layers

def build(inputs, outputs, rate):
    hidden = layers.Dense(32, activation="relu")(layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, layers.Dense(outputs)(layers.BatchNormalization()(layers.Dropout(0.3)(hidden))))
    model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
"""


@dataclass(frozen=True)
class Blow:
    victim: str
    epoch: int
    """It falls once a checkpoint of this epoch, from 0, has been begun."""
    delay_seconds: float
    in_save: bool


def write_project(folder: Path) -> None:
    values = np.random.default_rng(0).normal(size=(9_001, 6))
    frame = pd.DataFrame(values, columns=list("abcdef")).assign(y=values[:, 0] * values[:, 1] > values[:, 2])
    folder.mkdir()
    frame.to_csv(folder / "rows.csv", index=False)
    (folder / "pipeline.yaml").write_text(PIPELINE)
    (folder / "models.py").write_text(BUILDER)
    runs.prepare(folder)


class Training:
    """The train step's command, on a copy of the prepared run."""

    def __init__(self, prepared: Path, folder: Path, strategy: str) -> None:
        self.folder, self._strategy = shutil.copytree(prepared, folder), strategy
        self._train, self._started = folder / "runs/soak/bench/train", []
        self._start()

    def strike(self, blow: Blow) -> None:
        self._until(lambda: any(int(path.name[:4]) >= blow.epoch for path in self._checkpoints()))
        time.sleep(blow.delay_seconds)
        command = psutil.Process(self._command.pid)
        workers = self._workers()
        [launcher] = [process for process in command.children(recursive=True) if process.name() == "trimtab-child"]
        self._started += [launcher, *workers]
        if blow.in_save:
            self._until(lambda: self._is_caught_saving(workers))
        named = {"command": command, "launcher": launcher, "worker 0": workers[0], "worker 1": workers[1]}
        victims = [process for name, process in named.items() if name in blow.victim or blow.victim == "all"]
        if not all(process.status() != psutil.STATUS_ZOMBIE for process in victims):
            raise RuntimeError(f"{blow} came too late")
        before = self._groups()
        for process in victims:
            with suppress(psutil.NoSuchProcess):  # A worker ends with its launcher, and may be quicker than this.
                process.kill()
        for process in workers:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        if command in victims or launcher in victims:
            self._command.wait()
            self._start()
        self._until(lambda: self._groups() > before)

    def finish(self) -> list[dict]:
        if self._command.wait():
            raise RuntimeError((self.folder / "log").read_text())
        return runs.last_attempt("train", self.folder)[1]["result"]["models"]

    def close(self) -> None:
        self._command.kill()
        self._command.wait()
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _start(self) -> None:
        setting = "train.averaging.overlap=true" if self._strategy == "overlap" else f"train.strategy={self._strategy}"
        command = runs.step_command("train", self.folder, f"--set={setting}")
        with (self.folder / "log").open("a") as log:
            self._command = subprocess.Popen([*command, "--set=train.restarts=20"], stdout=log, stderr=log)

    def _groups(self) -> int:
        return len(list(self._train.glob("*/events*/resume.json")))

    def _events(self) -> Path | None:
        starts = self._train.glob("*/events*/resume.json")
        return max((file.parent for file in starts), key=lambda at: (at.parent, len(at.name), at.name), default=None)

    def _checkpoints(self) -> list[Path]:
        """Those of the present group of workers."""
        events = self._events()
        start = events and (events.name.partition("-")[2] or "0")
        with suppress(FileNotFoundError):
            return list(events.parent.glob(f"checkpoints/*/*-{start}")) if events else []
        return []

    def _workers(self) -> list[psutil.Process]:
        ready = [self._events() / f"worker-{index}-000000.json" for index in range(2)]
        return [psutil.Process(json.loads(file.read_text())["pid"]) for file in ready]

    def _is_caught_saving(self, workers: list[psutil.Process]) -> bool:
        """If so, the workers are left paused with a checkpoint half written."""

        def is_saving() -> bool:
            return any(not (path / "checkpoint.json").exists() for path in self._checkpoints())

        if not is_saving():
            return False
        for worker in workers:
            worker.suspend()
        self._until(lambda: all(worker.status() == psutil.STATUS_STOPPED for worker in workers))
        if is_saving():
            return True
        for worker in workers:
            worker.resume()
        return False

    def _until(self, condition) -> None:
        while not condition():
            if self._command.poll() is not None:
                raise RuntimeError(f"The step ended before it was struck:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.002)


def outcome(prepared: Path, folder: Path, strategy: str, blows: list[Blow]) -> list[tuple]:
    """Each model's hash and rows in each epoch."""
    training = Training(prepared, folder, strategy)
    try:
        for blow in blows:
            training.strike(blow)
        return [(model["weights_sha256"], model["rows_per_epoch"]) for model in training.finish()]
    finally:
        training.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--kills-a-run", type=int, default=2)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--strategies", nargs="+", default=["average", "hop", "sync", "auto", "overlap"])
    options = parser.parse_args()
    chance, wrong = random.Random(options.seed), 0
    victims = chance.sample(VICTIMS * options.kills, len(VICTIMS) * options.kills)[: options.kills]
    print(f"Seed {options.seed}")
    with tempfile.TemporaryDirectory() as name:
        prepared = Path(name, "prepared")
        write_project(prepared)
        rows = runs.last_attempt("materialize", prepared)[1]["result"]["rows"]["train"]
        calm = {strategy: outcome(prepared, Path(name, strategy), strategy, []) for strategy in options.strategies}
        if any(not digest or counts != [rows] * EPOCHS for models in calm.values() for digest, counts in models):
            sys.exit(f"An undisturbed run did not feed each of {rows} rows once an epoch: {calm}")
        for number, first in enumerate(range(0, options.kills, options.kills_a_run)):
            strategy, struck = list(calm)[number % len(calm)], victims[first : first + options.kills_a_run]
            epochs = sorted(chance.randrange(EPOCHS - 5) for _ in struck)
            blows = [
                Blow(victim, epoch, round(chance.uniform(0, 0.4), 2), chance.random() < 0.5)
                for victim, epoch in zip(struck, epochs, strict=True)
            ]
            is_same = outcome(prepared, Path(name, str(number)), strategy, blows) == calm[strategy]
            wrong += not is_same
            told = "; ".join(f"{b.victim} in epoch {b.epoch + 1}{', in a save' * b.in_save}" for b in blows)
            print(f"{'same' if is_same else 'DIFFERENT':9} {strategy:7} {told}", flush=True)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
