"""Training jobs over given arrays, without Spark."""

import textwrap

import numpy as np

from support import write_files
from trimtab.serving.encoder import Column, Encoding
from trimtab.serving.recipe import Recipe, load_weights
from trimtab.spec.training import Train
from trimtab.store.events import EventReader, EventWriter
from trimtab.store.location import Location
from trimtab.training.history import History
from trimtab.training.job import Job, weights_file
from trimtab.workers.local import run_group
from trimtab.workers.protocol import events_folder

CLASSES = Encoding(
    [Column("x", "tensor", shape=[4])], Column("y", "class", "integer", values=["0", "1", "2"], stored_as="int32")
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
        """`models` maps names to (build, params); a build with a line break in it is a builder's source."""
        self.folder, self.code = Location.of(root / "train" / "job"), root / "train" / "job" / "builders"
        rows = len(columns["y"])
        stored = {"_row_id": np.arange(rows), **columns}
        for split in ("train", "validation"):
            write_files(root / "data" / split, stored, [rows // 3, rows - rows // 3], 37)
        recipes, steps = [], -(-rows // (shards * Train(**settings).batch_size))
        for name, (build, params) in models.items():
            if "\n" in build:
                (self.code / name).mkdir(parents=True)
                (self.code / name / "models.py").write_text(build)
                recipes.append(Recipe(name, "models.py:build", params, name, 0, steps))
            else:
                recipes.append(Recipe(name, build, params, "", 0, steps))
        self.job = Job(
            datasets="data",
            encoding=encoding,
            recipes=recipes,
            settings=Train(**settings),
            shards=shards,
            workers=workers,
            seed=0,
        )
        self.job.save(self.folder)

    def train_here(self):
        from trimtab.training.group import Group
        from trimtab.training.loop import TrainingLoop

        TrainingLoop(self.job, self.folder, self.code, Group([], 0), EventWriter(events_folder(self.folder), 0)).run()
        return self

    def train_in_workers(self):
        run_group("trimtab.training.worker", self.folder, self.job.workers, str, lambda: None)
        return self

    def network(self, index=0):
        from trimtab.serving.network import Network

        return Network.build(self.job.recipes[index], self.job.encoding, self.code)

    def history(self):
        history = History(self.job.recipes)
        for event in EventReader(events_folder(self.folder), self.job.workers).new_events():
            history.add(event)
        return history

    def models(self):
        return {model["name"]: model for model in self.history().models()}

    def weights(self, name):
        return load_weights(weights_file(self.folder, name).read_bytes())
