"""Training jobs over given arrays, without Spark."""

import textwrap
from unittest import mock

import numpy as np

from support.forks import shared_forks
from support.projects import write_files
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.recipe import Recipe, load_weights
from trimtab.spec.training import Train
from trimtab.store.events import EventReader, EventWriter
from trimtab.store.location import Location
from trimtab.training.checkpoints.files import plan_resume
from trimtab.training.job import Job, weights_file
from trimtab.training.results import Results
from trimtab.workers import local
from trimtab.workers.liveness import Pulse, Watchdog
from trimtab.workers.protocol import events_folder

CLASSES = Encoding(
    [column_of("x", "tensor", shape=[4])], column_of("y", "class", "integer", values=["0", "1", "2"], stored_as="int32")
)


def blobs(rows):
    random = np.random.default_rng(0)
    y = random.integers(0, 3, rows).astype(np.int32)
    return {"x": (random.normal(size=(rows, 4)) + 2 * np.eye(4)[y]).astype(np.float32), "y": y}


def builder(body):
    """A builder's source, from its body."""
    head = "import keras\nfrom keras import layers, ops\n\ndef build(inputs, outputs, **params):\n"
    return head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n"


class TrainingJob:
    def __init__(self, root, columns, models, encoding=CLASSES, shards=1, workers=1, **settings):
        """`models` maps names to (build, params); a build with a line break in it is a builder's source.

        Another job under the same root is a later attempt of the same run, on the same datasets.
        """
        self.root, self.said, self.start = root, [], -1
        settings.setdefault("strategy", "average")
        scoring = {key: settings.pop(key, None) for key in ("metric", "threshold")}
        attempt = root / "train" / f"{len(list(root.glob('train/*'))) + 1:04d}-000000"
        self.folder, self.code = Location.of(attempt), attempt / "builders"
        rows = len(columns["y"])
        stored = {"_row_id": np.arange(rows), **columns}
        for split in () if (root / "data").exists() else ("train", "validation", "test"):
            write_files(root / "data" / split, stored, [rows // 3, rows - rows // 3], 37)
        recipes = []
        for name, (build, params) in models.items():
            batch_size = params.get("batch_size", Train(**settings).batch_size)
            steps = -(-rows // (shards * batch_size))
            if "\n" in build:
                (self.code / name).mkdir(parents=True)
                (self.code / name / "models.py").write_text(build)
                recipes.append(Recipe(name, "models.py:build", params, name, 0, steps, batch_size))
            else:
                recipes.append(Recipe(name, build, params, "", 0, steps, batch_size))
        self.job = Job(
            datasets="data",
            encoding=encoding,
            recipes=recipes,
            settings=Train(**settings),
            shards=shards,
            workers=workers,
            seed=0,
            **scoring,
        )
        self.job.save(self.folder)
        self.job = Job.load(self.folder)

    def _next_start(self):
        self.start, self._result = self.start + 1, None
        self.resumed = plan_resume(self.job, self.folder, self.start, self.said.append)
        return events_folder(self.folder, self.start)

    def train_here(self, on_work=None, device="/device:CPU:0", group=None):
        """`on_work` is called with what the worker is about to do, before each block."""
        from trimtab.training.group import Group
        from trimtab.training.loop import TrainingLoop
        from trimtab.training.worker_context import WorkerContext

        events = self._next_start()
        pulse = Pulse(events, 0)
        pulse.working = on_work or pulse.working
        writer = EventWriter(events, 0)
        place = WorkerContext(self.job, self.folder, self.start, group or Group(), writer, pulse, device)
        TrainingLoop(place, self.code, 1 << 32).run()
        return self

    def train_in_workers(self, on_poll=lambda: None, as_forks=True):
        settings, workers = self.job.settings, self.job.workers
        watchdog = Watchdog(self._next_start(), workers, settings.frozen_seconds, settings.stalled_seconds)
        forks = shared_forks() if as_forks and settings.device == "cpu" else None
        with mock.patch.object(local, "inherited_forks", lambda: forks):
            local.run_group("trimtab.training.worker", self.folder, workers, self.start, watchdog, on_poll, str)
        return self

    def train_as_pods(self):
        """Returns the workers' exit statuses, and their log."""
        from support.as_pods import run_as_pods

        self._next_start()
        return run_as_pods(self.folder, self.start)

    def network(self, index=0):
        from trimtab.serving.network import Network

        return Network.build(self.job.recipes[index], self.job.encoding, self.code)

    def events(self, kind=None):
        events = EventReader(events_folder(self.folder, self.start), self.job.workers).new_events()
        return [event for event in events if kind in (None, event["kind"])]

    def result(self):
        """The train step's."""
        if not self._result:
            results = Results(self.job, self.folder)
            for event in self.events():
                results.add(event)
            self._result = results.collect()
        return self._result

    def models(self):
        return {model["name"]: model for model in self.result()["models"]}

    def weights(self, name):
        self.result()
        return load_weights(weights_file(self.folder, name).read_bytes())


def assert_same_weights(ours, theirs, tolerance=0):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance, rtol=0)


def dense(before="", optimizer="keras.optimizers.Adam(params.get('rate', 0.01))", after=""):
    """A small classifier's builder, with BatchNorm and dropout."""
    return builder(f"""
        x = inputs["x"]
        {before}
        x = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Dense(8, activation="tanh")(x)))
        model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(x))
        model.compile({optimizer}, "sparse_categorical_crossentropy")
        {after}
        return model
    """)
