"""Models as people really write them."""

import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder, dense
from trimtab import InputError, open_dataset
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.training.checkpoints.files import Checkpoint

EVERYTHING = """
    class Gain(layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape[-1:], "ones", regularizer="l2")

        def call(self, x):
            self.add_loss(0.01 * ops.mean(ops.abs(x)))
            return x * self.gain

    class Confidence(keras.metrics.Mean):
        def update_state(self, y, predicted, sample_weight=None):
            super().update_state(ops.max(predicted, axis=-1), sample_weight)

    def focal(y, predicted):
        loss = keras.losses.sparse_categorical_crossentropy(y, predicted)
        return (1 - ops.exp(-loss)) * loss

    x = layers.RandomFlip("horizontal")(layers.Reshape((2, 2, 1))(layers.GaussianNoise(0.1)(inputs["x"])))
    x = layers.Dense(6, trainable=False, name="frozen")(layers.Flatten()(x))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(Gain()(x)))
    schedule = keras.optimizers.schedules.CosineDecay(0.05, 30, warmup_target=0.1, warmup_steps=3)
    optimizer = keras.optimizers.AdamW(schedule, global_clipnorm=0.5)
    model.compile(optimizer, focal, metrics=[Confidence(name="confidence")])
    return model
"""
MIXTURE = """
    def likelihood(y, out):
        shares, means, log_spreads = ops.split(out, 3, axis=-1)
        densities = -0.5 * ((y - means) / ops.exp(log_spreads)) ** 2 - log_spreads
        return -ops.logsumexp(ops.log_softmax(shares) + densities, axis=-1)

    apart = keras.initializers.Constant([0, 0, -0.5, 0.5, 0, 0])
    hidden = layers.Dense(16, activation="tanh")(inputs["x"])
    model = keras.Model(inputs, layers.Dense(6, kernel_initializer="zeros", bias_initializer=apart)(hidden))
    model.compile(keras.optimizers.Adam(0.02), likelihood)
    return model
"""


def fitted_alike(job, epochs, batch_size, **options):
    """Plain `fit`, fed the stream's order. Also returns the rows."""
    rows, model = next(open_dataset(job.root / "data" / "train").batches(999, shuffle=False)), job.network().model
    data = {"x": rows["x"]}, rows["y"]
    options |= {"callbacks": list(getattr(model, "trimtab_callbacks", [])), "validation_data": data}
    return model, model.fit(*data, batch_size, epochs, shuffle=False, verbose=0, **options).history


def test_custom_parts_schedules_frozen_layers_augmentation_and_clipping_train_as_in_fit(tmp_path):
    models = {"m": (builder(EVERYTHING), {})}
    settings = {"epochs": 3, "batch_size": 16, "shuffle": False, "keep": "last"}
    job = TrainingJob(tmp_path / "one", blobs(150), models, **settings).train_here()
    model, history = fitted_alike(job, 3, 16)
    assert_same_weights(job.weights("m"), model.get_weights(), 1e-5)
    for name in ("loss", "confidence"):
        assert job.models()["m"]["validation"][name] == pytest.approx(history[f"val_{name}"][-1], abs=1e-5)
    averaged = TrainingJob(tmp_path / "many", blobs(150), models, shards=3, epochs=3, batch_size=16).train_here()
    first = job.network().model.get_weights()
    assert_same_weights(averaged.weights("m")[:2], first[:2])
    assert not np.allclose(averaged.weights("m")[2], first[2])


def test_mixed_float16_skips_overflowing_gradients_and_does_not_count_as_diverged(tmp_path):
    optimizer = "keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(0.03), initial_scale=2.0**22)"
    source = dense("keras.mixed_precision.set_global_policy('mixed_float16')", optimizer)
    job = TrainingJob(tmp_path, blobs(600), {"m": (source, {})}, shards=2, epochs=3, batch_size=16).train_here()
    assert job.models()["m"]["validation"]["accuracy"] > 0.8
    scalars = [a for a in Checkpoint.at(job.folder, "m", 0, (3, 0, 0)).read("replica-1.npz").values() if not a.ndim]
    assert 2**8 <= max(scalars) < 2**22  # The scale came down, so gradients did overflow.


def test_a_mixture_density_network_finds_both_modes(tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, 1600).astype(np.float32)
    y = (x * random.choice([-1, 1], 1600) + random.normal(0, 0.1, 1600)).astype(np.float32)
    encoding = Encoding([column_of("x", "number")], column_of("y", "number"))
    job = TrainingJob(tmp_path, {"x": x, "y": y}, {"m": (builder(MIXTURE), {})}, encoding, 2, epochs=12, batch_size=16)
    model = job.network().model
    model.set_weights(job.train_here().weights("m"))
    assert sorted(np.asarray(model({"x": np.float32([[1.5]])}))[0, 2:4]) == pytest.approx([-1.5, 1.5], abs=0.25)
    assert list(job.models()["m"]["validation"]) == ["loss"]


def test_callbacks_act_as_in_fit_and_reach_every_shard(tmp_path):
    callbacks = """model.trimtab_callbacks = [
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
            keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=9),
            keras.callbacks.EarlyStopping(patience=3, min_delta=9),
            keras.callbacks.TerminateOnNaN(),
        ]"""
    models = {"m": (dense(after=callbacks), {})}
    job = TrainingJob(tmp_path / "one", blobs(90), models, epochs=9, batch_size=16, shuffle=False).train_here()
    model, history = fitted_alike(job, 9, 16)
    assert len(history["loss"]) == len(job.models()["m"]["history"]) == 4
    assert_same_weights(job.weights("m"), model.get_weights(), 1e-5)
    job = TrainingJob(tmp_path / "two", blobs(90), models, shards=2, epochs=9).train_here()
    for shard in range(2):
        rate = Checkpoint.at(job.folder, "m", 0, (4, 0, 0)).read(f"replica-{shard}.npz")["state_2"]
        assert rate == pytest.approx(0.01 * 0.9**4 * 0.5**3)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("ModelCheckpoint('m.keras')", "ModelCheckpoint cannot run on many workers; Trimtab writes checkpoints"),
        ("CSVLogger('log.csv')", "CSVLogger cannot run on many workers"),
        ("LambdaCallback(on_train_batch_end=print)", "LambdaCallback has on_train_batch_end"),
        ("EarlyStopping('val_acuracy', mode='max')", "EarlyStopping monitors 'val_acuracy'. Did you mean 'val_accu"),
    ],
)
def test_other_callbacks_are_refused_by_name(tmp_path, callback, message):
    source = dense(after=f"model.trimtab_callbacks = [keras.callbacks.{callback}]")
    with pytest.raises(InputError, match=message):
        TrainingJob(tmp_path, blobs(30), {"m": (source, {})}).train_here()
