import os
import shutil
import signal

import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder, dense
from support.projects import ROOT
from trimtab import InputError
from trimtab.serving.recipe import load_weights
from trimtab.store.location import Location
from trimtab.training.checkpoints.files import plan_resume
from trimtab.training.signals import Stopped
from trimtab.workers.liveness import Pulse, Watchdog

PLATEAU = "model.trimtab_callbacks = [keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5, min_delta=9)]"
MODELS = {"m": (dense(after=PLATEAU), {})}
SETTINGS = {"shards": 2, "epochs": 4, "batch_size": 2, "late_weights": {"from_epoch": 2}, "early_stopping": {}}
ROWS = 281  # A shard has 71 batches, so two blocks; and only the first has a short batch.


def terminate_at(word, count):
    """Sends this process a real SIGTERM when the worker starts that kind of work for the given time."""
    seen = []

    def on_work(doing):
        if doing.startswith(word):
            seen.append(doing)
            if len(seen) == count:
                os.kill(os.getpid(), signal.SIGTERM)

    return on_work


def ending(job):
    model = job.models()["m"]
    curve = [(entry["rows"], entry["loss"], entry["validation"]) for entry in model["history"]]
    return model["weights_sha256"], curve, (job.folder / "late" / "m.npz").read_bytes()


@pytest.mark.parametrize(
    "way", [{}, {"averaging": {"steps": 66}}, {"strategy": "hop"}, {"strategy": "sync", "averaging": {"steps": 66}}]
)
def test_a_run_that_is_stopped_anywhere_and_then_extended_ends_as_an_undisturbed_one(tmp_path, way):
    def job(root, **changes):
        return TrainingJob(tmp_path / root, blobs(ROWS), MODELS, **{**SETTINGS, **way, **changes})

    calm, positions = job("calm").train_here(), []
    for word, count in (("training", 1 if way else 7), ("validating", 2), ("training", 7 if way else 22)):
        with pytest.raises(Stopped):
            job("stopped", epochs=3).train_here(terminate_at(word, count))
        later = job("stopped", epochs=3)
        positions.append(plan_resume(later.job, later.folder, 0, print)["m"].position)
    assert (
        positions[0] == (0, 0, 64 if way else 48)
        and positions[1] in [(0, 0, 71), (0, 2, 0)]
        and positions[2][0] in (1, 2)
    )
    job("stopped", epochs=3).train_here()
    longer = job("stopped").train_here()
    assert [event["epoch"] for event in longer.events("epoch")] == [4]
    assert ending(longer) == ending(calm)
    assert longer.models()["m"]["rows_per_epoch"] == [ROWS] * 4


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {"shards": 2, "epochs": 3, "batch_size": 16, "checkpoint_seconds": 1e-9, "averaging": {"steps": 2}}
    job = TrainingJob(tmp_path_factory.mktemp("trained"), blobs(160), MODELS, **settings).train_here()
    job.result()
    return job, settings


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[data.index(b"NUMPY") + 125 if file.suffix == ".npz" else data.index(b'"rows": ') + 8] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("name", ["checkpoint.json", "model.npz", "replica-1.npz", "weights.npz"])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda file: os.truncate(file, 200), os.remove])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(trained, tmp_path, name, damage):
    shutil.copytree(trained[0].root, tmp_path, dirs_exist_ok=True)
    older, newest = sorted(tmp_path.glob("train/*/checkpoints/m/*"))
    damage(newest.parents[2] / "weights/m.npz" if name == "weights.npz" else newest / name)
    job, said = TrainingJob(tmp_path, blobs(160), MODELS, **trained[1]), []
    assert plan_resume(job.job, job.folder, 0, said.append)["m"].position == (2, 0, 5)
    # With no record it was never finished, which is nothing to report.
    assert len(said) == (not (damage is os.remove and name == "checkpoint.json"))
    assert all(f"{newest / name}" in line for line in said)
    if (name, damage) == ("model.npz", flip_a_byte):
        assert job.train_here().models()["m"]["weights_sha256"] == trained[0].models()["m"]["weights_sha256"]
        assert older.exists()


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        ({"workers": 2, "epochs": 9, "restarts": 0, "checkpoint_seconds": 60, "wave": {"models": 1}}, True),
        ({"epochs": 2}, False),
        ({"shards": 3}, False),
        ({"batch_size": 8}, False),
        ({"strategy": "hop"}, False),
        ({"averaging": {"steps": 3}}, False),
    ],
)
def test_a_checkpoint_is_taken_up_only_by_the_same_training(trained, change, resumes):
    job = TrainingJob(trained[0].root, blobs(160), MODELS, **{**trained[1], **change})
    assert bool(plan_resume(job.job, job.folder, 0, print)) is resumes


def test_a_stored_checkpoint_of_format_1_goes_on_to_the_weights_that_its_release_reached(tmp_path):
    """It was made in mid-round in the third epoch, so it has every kind of array."""
    shutil.copytree(ROOT / "tests/stored/checkpoint-1", tmp_path, dirs_exist_ok=True)
    settings = {**SETTINGS, "averaging": {"steps": 66}}
    source = next(tmp_path.glob("train/*/builders/m/models.py")).read_text()
    job = TrainingJob(tmp_path, blobs(ROWS), {"m": (source, {})}, **settings).train_here()
    assert job.resumed["m"].position == (2, 0, 64) and not job.said
    assert_same_weights(job.weights("m"), load_weights((tmp_path / "expected.npz").read_bytes()), 1e-4)
    assert job.models()["m"]["rows_per_epoch"] == [ROWS] * 4


def test_a_finished_model_is_not_built_again(trained):
    job = TrainingJob(trained[0].root, blobs(160), MODELS, **trained[1]).train_here(pytest.fail)
    assert job.models() == trained[0].models()


def test_out_of_memory_names_the_model_and_the_batch_size(tmp_path):
    greedy = """
        import tensorflow as tf

        class Model(keras.Model):
            def train_step(self, data):
                table = tf.random.uniform([tf.shape(data[1])[0], 1 << 25, 1 << 25])
                return {"loss": super().train_step(data)["loss"] + tf.reduce_sum(table)}

        model = Model(inputs, layers.Dense(outputs, activation="softmax")(inputs["x"]))
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model
    """
    with pytest.raises(InputError, match="Model 'big' ran out of memory on shard 0, at batch size 24"):
        TrainingJob(tmp_path, blobs(48), {"big": (builder(greedy), {"batch_size": 24})}).train_here()


def test_the_watchdog_tells_frozen_and_stalled_from_busy(tmp_path):
    events, now = Location.of(tmp_path), [0]
    pulses = [Pulse(events, worker) for worker in range(2)]
    watchdog = Watchdog(events, 2, frozen_seconds=10, stalled_seconds=30, clock=lambda: now[0])

    def seconds_until_blame(beating, working):
        for second in range(1, 100):
            now[0] += 1
            for worker in working:
                pulses[worker].working("training 'm'")
            for worker in beating:
                pulses[worker]._beat()
            if blamed := watchdog.check():
                return second, *blamed

    assert seconds_until_blame([0, 1], [1]) is None  # One waits for the other, as at the end of a turn.
    now[0] += 3600  # The whole machine slept.
    assert watchdog.check() is None
    assert seconds_until_blame([0, 1], [0, 1]) is None
    assert seconds_until_blame([0], [0]) == (11, 1, "gave no sign of life for 10 s (train.frozen_seconds)")
    assert seconds_until_blame([0, 1], [])[::2] == (31, "made no progress for 30 s (train.stalled_seconds)")
    assert watchdog.doing(1) == "training 'm'"


def test_a_second_optimizer_and_a_constraint_survive_a_stop_in_validation(tmp_path):
    two = """
        import tensorflow as tf

        class Model(keras.Model):
            def train_step(self, data):
                with tf.GradientTape() as tape:
                    loss = self.compute_loss(data[0], data[1], self(data[0]))
                kernel, bias = tape.gradient(loss, self.trainable_weights)
                self.optimizer.apply([kernel], self.trainable_weights[:1])
                self.others[0].apply([bias], self.trainable_weights[1:])
                return {"loss": loss}

        bounded = keras.constraints.MaxNorm(0.3)
        model = Model(inputs, layers.Dense(outputs, activation="softmax", kernel_constraint=bounded)(inputs["x"]))
        model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
        model.others = [keras.optimizers.Adam(0.05)]
        model.optimizer.build(model.trainable_weights[:1])
        model.others[0].build(model.trainable_weights[1:])
        return model
    """

    def job(root, epochs):
        return TrainingJob(tmp_path / root, blobs(90), {"m": (builder(two), {})}, shards=2, epochs=epochs)

    job("stopped", 1).train_here()
    with pytest.raises(Stopped):
        job("stopped", 2).train_here(terminate_at("validating", 1))
    assert_same_weights(job("stopped", 2).train_here().weights("m"), job("calm", 2).train_here().weights("m"))
