"""The parity experiments on every kind of column, and on a model that only its own loss can score."""

import numpy as np
import pyarrow as pa

from support.foreign import image_file
from support.jobs import builder
from support.parity_runs import judged, judged_loader, prepared_by, trained
from trimtab.dataset.format.images import Images
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.writer import FileWriter, finish_dataset, start_dataset
from trimtab.parity import of_run
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of

ENCODING = Encoding(
    [
        column_of("city", "category", "text", values=["a", "b"], stored_as="int32"),
        column_of("pixels", "tensor", shape=[2, 3], stored_as="uint8", divisor=255),
        column_of("photo", "image", "bytes", shape=[4, 4, 3], stored_as="uint8", divisor=255, mean_bytes=99),
        column_of("clicks", "sparse", shape=[50], mean_bytes=16),
        column_of("steps", "sequence", shape=[3]),
    ],
    column_of("y", "sequence", shape=[3], follows="steps"),
    weight=column_of("w", "weight"),
)
OWN_LOSS = builder("""
    model = keras.Model(inputs, layers.Dense(2)(inputs["steps"]))
    def loss(y, out):
        return ops.square(y[..., 0] - out[..., 0]) * ops.exp(-out[..., 1]) + out[..., 1]
    model.compile(keras.optimizers.Adam(0.05), loss)
    return model
""")


def write(output, split, count, seed):
    random = np.random.default_rng(seed)
    mask, entries = np.arange(3) < random.integers(1, 4, (count, 1)), random.integers(0, 3, count)
    steps = (random.normal(size=(count, 3)) * mask).astype(np.float32)
    columns = {
        "_row_id": np.arange(count) + 1000 * seed,
        "city": random.integers(0, 3, count).astype(np.int32),
        "pixels": random.integers(0, 256, (count, 2, 3)).astype(np.uint8),
        "photo": Images(pa.array(map(image_file, random.integers(0, 256, (count, 4, 4, 3)).astype(np.uint8)))),
        "clicks_indices": Ragged.from_lengths(np.concatenate([np.arange(n, dtype=np.int32) for n in entries]), entries),
        "clicks_values": Ragged.from_lengths(random.random(entries.sum(), np.float32), entries),
        "steps": steps,
        "steps_mask": mask,
        "w": random.random(count, np.float32),
        "y": steps + (random.normal(0, 0.3, (count, 3)) * mask).astype(np.float32),
        "y_mask": mask,
    }
    start_dataset(root := output / "dataset" / split)
    writer = FileWriter(root, "part-00000.parquet", 100)
    writer.write(columns)
    finish_dataset(root, [writer.close()])


def test_no_kind_of_column_is_taken_for_a_fault(tmp_path, monkeypatch):
    (tmp_path / "models.py").write_text(OWN_LOSS)
    settings = {"models": [{"name": "m", "build": "models.py:build"}], "train": {"epochs": 2, "batch_size": 16}}
    run = trained(prepared_by(write, ENCODING, tmp_path, [403, 100, 10], task="regression", shards=2, **settings))

    def judge(own, trial, streamed):
        assert trial.compare(streamed).share > 0.5 and len(trial.train.ids) == 2
        assert own.play(1) is None
        # On a copy of the rows in their stored order, training repeats itself.
        reruns = of_run.Reruns(trial, own.job)
        again, first = (contender(trial.validation).losses for contender in (reruns.train(False, 2), streamed))
        np.testing.assert_allclose(again, first, atol=1e-5)
        return of_run.verdict(trial, own.name, trial.compare(streamed))

    monkeypatch.setattr(of_run._Judge, "verdict", judge)
    assert judged(run, max_rows=250).details["curves"]["score"] == "loss"

    spoilt = """
def load(dataset):
    for batch in dataset.batches(50):
        yield batch | {"clicks_values": np.fromiter((2 * row for row in batch["clicks_values"]), object)}
"""
    assert "The change is in the column 'clicks'." in judged_loader(run, tmp_path, spoilt).message


def test_sync_and_a_refit_join_the_rows_of_every_kind(tmp_path):
    (tmp_path / "models.py").write_text(OWN_LOSS)
    settings = {"models": [{"name": "m", "build": "models.py:build"}], "refit": True, "task": "regression"}
    train = {"strategy": "sync", "epochs": 1, "batch_size": 8}
    run = trained(prepared_by(write, ENCODING, tmp_path, [101, 30, 30], shards=2, train=train, **settings))
    blended = run.current("blend").result
    assert blended["models"][0]["rows_per_epoch"] == [101] and blended["refit"]["rehearsal"]["loss"] < 2
