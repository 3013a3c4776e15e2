import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder
from support.projects import write_files
from trimtab import InputError, open_dataset
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.training.blend.candidates import average, greedy_members

NUMBERS = Encoding([column_of("x", "number")], column_of("y", "number"))
DENSE = """
    hidden = layers.Dense(8, activation="tanh")(inputs["x"])
    hidden = layers.Dropout(params["dropout"])(layers.BatchNormalization()(hidden))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(hidden))
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "sparse_categorical_crossentropy")
    return model
"""
LINE = """
    model = keras.Sequential([inputs["x"], layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(params.get("rate", 0.1)), "mse")
    return model
"""


@pytest.mark.parametrize(("xla", "dropout"), [(False, 0.3), (True, 0.0)])
def test_one_shard_matches_plain_fit_fed_the_same_order(tmp_path, xla, dropout):
    models = {"m": (builder(DENSE), {"dropout": dropout})}
    job = TrainingJob(
        tmp_path, blobs(203), models, epochs=2, batch_size=16, xla=xla, averaging={"steps": 5}
    ).train_here()
    model, data = job.network().model, open_dataset(tmp_path / "data" / "train")
    losses = []
    for epoch in range(2):
        rows = next(data.batches(203, epoch=epoch))
        losses += model.fit({"x": rows["x"]}, rows["y"], batch_size=16, shuffle=False, verbose=0).history["loss"]
    assert_same_weights(job.weights("m"), model.get_weights(), 1e-5)
    record = job.models()["m"]
    assert job.result()["xla"] == {"m": xla}
    assert record["rows_per_epoch"] == [203, 203]
    assert [entry["loss"] for entry in record["history"]] == pytest.approx(losses, abs=1e-5)
    assert record["validation"]["loss"] == pytest.approx(
        model.evaluate({"x": rows["x"]}, rows["y"], verbose=0), abs=1e-5
    )


@pytest.mark.parametrize(("rate", "momentum"), [(1.0, 0.0), (0.7, 0.9)])
def test_rounds_match_a_numpy_weighted_mean(tmp_path, rate, momentum):
    """Shards of 4, 4 and 3 rows at 3 rows a round, so in the second round one is empty; then batch 2 weighs 2:2:1."""
    x, y = np.random.default_rng(1).normal(size=(2, 11)).astype(np.float32)
    for batch_size in (3, 2):
        settings = {
            "shuffle": False,
            "batch_size": batch_size,
            "averaging": {"steps": 1, "rate": rate, "momentum": momentum, "smoothed_rounds": 0},
            "keep": "last",
        }
        job = TrainingJob(
            tmp_path / str(batch_size), {"x": x, "y": y}, {"m": (builder(LINE), {})}, NUMBERS, 3, epochs=2, **settings
        )
        weights, velocity = np.array([1.0, 0.0]), np.zeros(2)
        for start in (0, batch_size) * 2:
            batches = [shard[start : start + batch_size] for shard in np.array_split(np.arange(11), 3)]
            replicas = []
            for rows in (rows for rows in batches if len(rows)):
                error = weights[0] * x[rows] + weights[1] - y[rows]
                replicas.append(weights - 0.1 * 2 * np.array([np.mean(error * x[rows]), np.mean(error)]))
            change = np.average(replicas, axis=0, weights=[len(rows) for rows in batches if len(rows)]) - weights
            velocity = momentum * velocity + change
            weights = weights + rate * (change + momentum * velocity)
        np.testing.assert_allclose([array.item() for array in job.train_here().weights("m")], weights, atol=1e-6)


def test_rounds_of_an_epoch_at_rate_1_are_the_plain_mean_of_separate_fits(tmp_path):
    """Each shard has 70 batches, which is more than one block."""
    x, y = np.random.default_rng(1).normal(size=(2, 280)).astype(np.float32)
    settings = {"averaging": {"steps": "epoch", "rate": 1, "momentum": 0}, "shuffle": False, "batch_size": 2}
    job = TrainingJob(
        tmp_path, {"x": x, "y": y}, {"m": (builder(LINE), {"rate": 0.01})}, NUMBERS, 2, epochs=1, **settings
    )
    ends = []
    for rows in (slice(0, 140), slice(140, 280)):
        model = job.network().model
        model.fit(x[rows, None], y[rows], batch_size=2, shuffle=False, verbose=0)
        ends.append(model.get_weights())
    assert_same_weights(job.train_here().weights("m"), average(ends), 1e-6)


def test_the_default_rule_scales_adams_steps_and_ends_on_the_mean_of_its_last_rounds(tmp_path):
    """4 shards of 48 batches: 4 rounds of 12, at twice the rate, of which the last two count."""
    x, y = np.random.default_rng(1).normal(size=(2, 4, 4, 12, 1)).astype(np.float32)
    models = {"m": (builder(LINE.replace("SGD", "Adam")), {"rate": 0.01})}
    job = TrainingJob(
        tmp_path, {"x": x.ravel(), "y": y.ravel()}, models, NUMBERS, 4, epochs=1, batch_size=1, shuffle=False
    )
    weights, velocity, means = np.array([1.0, 0.0]), 0, []
    first, second = np.zeros((2, 4, 2))
    for index in range(4):
        replicas = np.tile(weights, (4, 1))
        for step in range(12):
            inputs, count = np.hstack([x[:, index, step], np.ones((4, 1))]), 12 * index + step + 1
            gradient = 2 * ((replicas * inputs).sum(axis=1, keepdims=True) - y[:, index, step]) * inputs
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            replicas -= 0.02 * np.sqrt(1 - 0.999**count) / (1 - 0.9**count) * first / (np.sqrt(second) + 1e-7)
        means.append(replicas.mean(axis=0))
        velocity = 0.8 * velocity + means[-1] - weights
        weights = weights + 0.7 * (means[-1] - weights + 0.8 * velocity)
    found = [array.item() for array in job.train_here().weights("m")]
    np.testing.assert_allclose(found, np.mean(means[2:], axis=0), atol=1e-4)


def test_batchnorm_statistics_are_averaged_plainly(tmp_path):
    body = LINE.replace("layers.Dense", "layers.BatchNormalization(momentum=0.0), layers.Dense")
    x = np.arange(9, dtype=np.float32)
    job = TrainingJob(
        tmp_path, {"x": x, "y": x}, {"m": (builder(body), {})}, NUMBERS, 2, epochs=1, averaging={"steps": 9}
    )
    assert job.train_here().weights("m")[2].item() == pytest.approx(x.mean())


def test_a_model_that_xla_cannot_compile_trains_without_it(tmp_path, capsys):
    body = LINE.replace("layers.Dense", "layers.Lambda(through_text), layers.Dense")
    source = builder(body) + "import tensorflow as tf\nthrough_text = lambda x: tf.strings.to_number(tf.as_string(x))\n"
    x = np.linspace(-1, 1, 800, dtype=np.float32)
    job = TrainingJob(tmp_path, {"x": x, "y": 3 * x}, {"m": (source, {})}, NUMBERS, epochs=1, batch_size=4)
    assert job.train_here().result()["xla"] == {"m": False}
    assert "XLA, which cannot compile" in capsys.readouterr().out
    assert job.weights("m")[0].item() == pytest.approx(3, abs=0.1)


def test_built_in_models_learn_a_tensor_label_from_an_image_and_a_category(tmp_path):
    random = np.random.default_rng(0)
    kind, level = random.integers(0, 3, 600).astype(np.int32), random.integers(0, 256, 600)
    image = np.broadcast_to(level[:, None, None], (600, 5, 5)).astype(np.uint8)
    y = np.stack([level / 128, kind], axis=1).reshape(600, 1, 2).astype(np.float32)
    features = [
        column_of("an image/1", "tensor", shape=[5, 5], stored_as="uint8", divisor=255),
        column_of("kind", "category", values=["a", "b"], stored_as="int32"),
    ]
    models = {name: (name, {"learning_rate": 0.02}) for name in ("linear", "mlp", "cnn")}
    encoding = Encoding(features, column_of("y", "tensor", shape=[1, 2]))
    job = TrainingJob(tmp_path, {"an image/1": image, "kind": kind, "y": y}, models, encoding, epochs=6, batch_size=20)
    assert all(model["validation"]["rmse"] < 0.15 for model in job.train_here().models().values())


@pytest.mark.parametrize(
    ("units", "activation", "loss"),
    [
        (2, None, "keras.losses.SparseCategoricalCrossentropy(from_logits=True)"),
        (2, "softmax", "'sparse_categorical_crossentropy'"),
        (1, "sigmoid", "'binary_crossentropy'"),
        (1, "sigmoid", "keras.losses.BinaryCrossentropy(from_logits=True)"),
        (1, None, "keras.losses.BinaryCrossentropy(from_logits=True)"),
        (2, None, "lambda y, out: keras.losses.sparse_categorical_crossentropy(y, out, from_logits=True)"),
    ],
)
def test_logits_and_probabilities_are_told_apart(tmp_path, units, activation, loss):
    body = f"""
        model = keras.Model(inputs["x"], layers.Dense({units}, activation={activation!r})(inputs["x"]))
        model.compile("adam", {loss})
        return model
    """
    columns = {name: np.minimum(values, 1) for name, values in blobs(60).items()}
    encoding = Encoding(
        [column_of("x", "tensor", shape=[4])], column_of("y", "class", values=["a", "b"], stored_as="int32")
    )
    job = TrainingJob(tmp_path, columns, {"m": (builder(body), {})}, encoding, epochs=1).train_here()
    validation = job.models()["m"]["validation"]
    assert validation["log_loss"] == pytest.approx(validation["loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = 1\nraise ValueError('no such depth')", r"failed at models\.py, line 6: ValueError: no such depth"),
        ("return inputs['absent']", r"models\.py, line 5: KeyError: 'absent'"),
        ("return None", "must return a keras.Model, not NoneType"),
        ("return keras.Model(inputs, layers.Dense(3)(inputs['x']))", "must return a compiled model"),
        (LINE, r"output has shape \(1,\), but the label 'y' needs \(3,\)"),
        (DENSE.replace("sparse_cat", "cat"), "must have the same rank"),
    ],
)
def test_a_faulty_builder_is_the_users_error(tmp_path, body, message):
    with pytest.raises(InputError, match=f"Model 'm' .*{message}"):
        TrainingJob(tmp_path, blobs(30), {"m": (builder(body), {"dropout": 0.0})}).train_here()


def test_the_outer_step_keeps_weight_constraints(tmp_path):
    body, x = LINE.replace('"ones"', '"ones", kernel_constraint="non_neg"'), np.linspace(-1, 1, 400, dtype=np.float32)
    job = TrainingJob(
        tmp_path, {"x": x, "y": -x}, {"m": (builder(body), {})}, NUMBERS, shards=2, epochs=2, batch_size=8
    )
    assert job.train_here().weights("m")[0].item() == 0


def test_a_model_may_keep_its_loss_in_its_own_train_step_and_its_precision_to_itself(tmp_path):
    body = """
        import tensorflow as tf
        keras.mixed_precision.set_global_policy("mixed_bfloat16")

        class Model(keras.Model):
            def train_step(self, data):
                with tf.GradientTape() as tape:
                    loss = ops.mean(keras.losses.sparse_categorical_crossentropy(data[1], self(data[0])))
                self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
                return {"loss": loss}

        model = Model(inputs, layers.Dense(outputs, activation="softmax", dtype="float32")(inputs["x"]))
        model.compile(keras.optimizers.SGD(0.5))
        return model
    """
    job = TrainingJob(tmp_path, blobs(600), {"m": (builder(body), {}), "after": ("mlp", {})}, epochs=2).train_here()
    validation = job.models()["m"]["validation"]
    assert validation["loss"] == validation["log_loss"] < 0.5
    job.network(0)
    assert job.network(1).model.layers[-1].compute_dtype == "float32"


def test_a_greedy_soup_keeps_only_members_that_help():
    points = {"left": -1.0, "far": 3.0, "right": 1.5, "other": 2.0}
    scores = {name: abs(point) for name, point in points.items()}

    def blended(names):
        return average([np.float32([points[name]])] for name in names)[0].item()

    names = greedy_members(scores, lambda trial: abs(blended(trial)))
    assert (names, blended(names)) == (["left", "right"], 0.25)


def test_to_tf_has_a_known_length_and_a_new_order_each_epoch(tmp_path):
    import keras

    data = open_dataset(write_files(tmp_path, {"_row_id": np.arange(100), **blobs(100)}, [100], 30))
    batches = data.to_tf(32, label="y")
    first, second = (np.concatenate([features["x"][:, 0] for features, _ in batches]) for _ in range(2))
    assert len(batches) == 4
    assert sorted(first) == sorted(second) == sorted(blobs(100)["x"][:, 0]) and not np.array_equal(first, second)
    inputs = {"x": keras.Input((4,), name="x")}
    model = keras.Model(inputs, keras.layers.Dense(3, activation="softmax")(inputs["x"]))
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(batches, epochs=2, verbose=0)
    assert int(model.optimizer.iterations) == 8
