"""Faults of arithmetic that reach training. Plain Keras shows that each has fired, and the replay must name it."""

import itertools
import json
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from typer.testing import CliRunner

from support.jobs import TrainingJob, blobs, builder
from trimtab import InputError, open_dataset
from trimtab.cli.main import app
from trimtab.dataset.format.ragged import Ragged
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.recipe import load_weights
from trimtab.store.location import Location
from trimtab.training import progress
from trimtab.training.blocks import BlockTrainer
from trimtab.training.results import event_line

NUMBERS = Encoding([column_of("x", "tensor", shape=[4])], column_of("y", "number"))
ROWS, BATCH, ODD_ROW = 323, 8, 250
"""Two shards of 21 batches. The odd row is in the second."""


def table(x=None, y=None):
    """Positive inputs, but for what the odd row is given."""
    inputs = np.abs(blobs(ROWS)["x"]) + 0.1
    columns = {"x": inputs, "y": inputs[:, 0] - inputs[:, 1]}
    for name, value in (("x", x), ("y", y)):
        if value is not None:
            columns[name][ODD_ROW] = value
    return columns


def regression(body="", optimizer="SGD(0.01)", loss="'mse'", kind="keras.Model"):
    lines = [
        "import tensorflow as tf",
        "x = inputs['x']",
        *(line[8:] if line.startswith(" " * 8) else line for line in body.splitlines()),
        f"model = {kind}(inputs, layers.Dense(1, name='head', dtype='float32')(x))",
        f"model.compile(keras.optimizers.{optimizer}, {loss})",
        "return model",
    ]
    return builder("\n".join(lines))


def trained(root, source, columns=None, encoding=NUMBERS, **settings):
    settings = {"shards": 2, "epochs": 1, "batch_size": BATCH, **settings}
    job = TrainingJob(root, columns or table(), {"m": (source, {})}, encoding, **settings).train_here()
    return job, job.models()["m"]


def fault_of(entry, cause, kind):
    fault = entry["fault"]
    assert entry["status"] == "diverged"
    assert (fault["cause"], fault["kind"]) == (cause, kind), entry["message"]
    assert all(fault[part] in entry["message"] for part in ("finding", "evidence", "advice", "command"))
    return fault


def place_of_odd_row(job):
    ids = next(open_dataset(job.root / "data" / "train").batches(ROWS, shard=1, num_shards=2))["_row_id"]
    return {"worker": 0, "shard": 1, "epoch": 1, "step": ids.tolist().index(ODD_ROW) // BATCH + 1, "row_ids": [ODD_ROW]}


def in_plain_keras(job, fault):
    """The loss and the gradients of the saved batch under the saved weights, which must themselves be finite."""
    model, batch = job.network().model, np.load(f"{fault['folder']}/batch.npz")
    weights = load_weights((Location.of(fault["folder"]) / "weights.npz").read_bytes())
    assert all(np.isfinite(weight).all() for weight in weights)
    model.set_weights(weights)
    with tf.GradientTape() as tape:
        outputs = model({"x": tf.constant(batch["column:x"][0])}, training=True)
        loss = model.compute_loss(y=batch["column:y"][0][:, None], y_pred=outputs)
    gradients = tape.gradient(loss, model.trainable_weights)
    return float(loss), {w.path: g.numpy() for w, g in zip(model.trainable_weights, gradients, strict=True)}


def replayed(fault, *more):
    return CliRunner().invoke(app, [*shlex.split(fault["command"])[1:], *more], catch_exceptions=False)


@pytest.mark.parametrize(
    ("strategy", "columns", "name"),
    [("hop", table(x=[1, np.nan, 1, 1]), "x"), ("average", table(y=np.inf), "y")],
    ids=["a NaN input behind a ReLU", "an infinite label"],
)
def test_a_bad_value_in_the_data_is_found_by_column_and_row(tmp_path, strategy, columns, name):
    source = regression("x = layers.Dense(8, activation='relu')(x)")
    job, entry = trained(tmp_path, source, columns, strategy=strategy)
    fault = fault_of(entry, "data", "input")
    assert fault.items() >= {**place_of_odd_row(job), "name": name}.items()
    assert (fault["nan_count"], fault["infinite_count"]) == ((1, 0) if name == "x" else (0, 1))
    assert not all(np.isfinite(gradient).all() for gradient in in_plain_keras(job, fault)[1].values())


def test_a_nan_among_sparse_entries_is_found_by_its_row(tmp_path):
    counts = np.arange(ROWS) % 3 + 1
    offsets = np.concatenate([[0], np.cumsum(counts)])
    indices, values = np.concatenate([np.arange(n, dtype=np.int32) for n in counts]), np.ones(offsets[-1], np.float32)
    values[offsets[ODD_ROW] + 1] = np.nan
    columns = {"x_indices": Ragged(indices, offsets), "x_values": Ragged(values, offsets), "y": table()["y"]}
    job, entry = trained(
        tmp_path, regression(), columns, Encoding([column_of("x", "sparse", shape=[9])], NUMBERS.label)
    )
    assert fault_of(entry, "data", "input").items() >= {**place_of_odd_row(job), "name": "x"}.items()


GATE = "x = layers.Dense(4, use_bias=False, kernel_initializer='ones', name='gate')(x)\n"
ROOT_AT_0 = GATE + "x = ops.sqrt(ops.sum(x * x, axis=1, keepdims=True))"


@pytest.mark.parametrize(
    ("body", "odd", "cause", "operation", "advice"),
    [
        (ROOT_AT_0, 0, "singular_gradient", "SqrtGrad", "epsilon"),
        (GATE + "x = ops.where(x > 0, x**0.5, 0)", -1, "masked_branch", "Pow", "where(ok"),
        (GATE + "x = ops.where(x > 0, ops.log(x), 0)", 0, "masked_branch", "Log", "where(ok"),
    ],
    ids=["a square root at 0", "a where with a bad root", "a where with a bad logarithm"],
)
def test_a_nan_gradient_under_a_finite_loss_names_the_variable(tmp_path, body, odd, cause, operation, advice):
    job, entry = trained(tmp_path, regression(body, "SGD(1e-4)"), table(x=odd))
    fault = fault_of(entry, cause, "gradient")
    loss, gradients = in_plain_keras(job, fault)
    assert np.isfinite(loss) and np.isnan(gradients["gate/kernel"]).sum() == fault["nan_count"] == 16
    assert fault.items() >= {**place_of_odd_row(job), "name": "gate/kernel", "operation": operation}.items()
    assert f"step {fault['step']}: the gradient of gate/kernel has 16 NaN values (row id {ODD_ROW})" in entry["message"]
    assert advice in fault["advice"]


def test_bad_initialisation_names_the_first_bad_layer(tmp_path):
    body = """
        for depth in range(9):
            large = keras.initializers.RandomNormal(0, 1e4)
            x = layers.Dense(16, activation="relu", kernel_initializer=large, name=f"deep_{depth}")(x)
    """
    job, entry = trained(tmp_path, regression(body))
    fault = fault_of(entry, "initialisation", "layer_output")
    x = np.load(f"{fault['folder']}/batch.npz")["column:x"][0]
    first_bad = next(one.name for one in job.network().model.layers[1:] if not np.isfinite(x := one(x)).all())
    assert (fault["step"], fault["name"]) == (1, first_bad)
    assert "initialisation" in fault["advice"] and "clipnorm" in fault["advice"]


def test_too_high_a_learning_rate_is_found_at_the_step_where_plain_keras_fails(tmp_path):
    job, entry = trained(tmp_path, regression(optimizer="SGD(3.0)"), shards=1, shuffle=False)
    fault, model, columns = fault_of(entry, "learning_rate", "loss"), job.network().model, table()
    batches = ((columns["x"][at : at + BATCH], columns["y"][at : at + BATCH]) for at in range(0, ROWS, BATCH))
    losses = [model.train_on_batch({"x": x}, y) for x, y in batches]
    assert fault["step"] == np.isfinite(losses).argmin() + 1 > 5
    assert "learning rate of 3" in fault["evidence"] and "lower learning rate" in fault["advice"]


@pytest.mark.parametrize(("odd", "cause"), [(1e4, "gradient_spike"), (1e25, "data")])
def test_one_wild_row_is_told_from_a_high_rate(tmp_path, odd, cause):
    source = regression("x = layers.Dense(4)(x)", "SGD(0.01)")
    job, entry = trained(tmp_path, source, table(x=odd), shards=1, shuffle=False)
    fault = entry["fault"]
    assert fault["cause"] == cause, entry["message"]
    assert ODD_ROW in fault["row_ids"] and fault["step"] > ODD_ROW // BATCH
    assert not np.isfinite(in_plain_keras(job, fault)[0])


def test_bad_optimizer_state_is_named(tmp_path):
    """A column of zeros has no gradient, and float32 rounds this epsilon to 0, so the step is 0 / 0."""
    columns = table()
    columns["x"][:, 2] = 0
    job, entry = trained(tmp_path, regression(optimizer="RMSprop(epsilon=1e-50, momentum=0.9)"), columns)
    fault = fault_of(entry, "optimizer", "optimizer_state")
    loss, gradients = in_plain_keras(job, fault)
    assert np.isfinite(loss) and gradients["head/kernel"][2] == 0
    assert fault["name"].endswith("head_kernel_momentum") and (fault["step"], fault["nan_count"]) == (1, 1)


OWN_STEP = """
        class Own(keras.Model):
            def train_step(self, data):
                with tf.GradientTape() as tape:
                    loss = ops.mean(ops.square(self(data[0], training=True)) - ops.log(data[1] + 50))
                self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
                return {"loss": loss}
"""


def test_a_loss_in_the_users_own_train_step_is_blamed(tmp_path):
    job, entry = trained(tmp_path, regression(OWN_STEP, loss="None", kind="Own"), table(y=-50))
    assert fault_of(entry, "loss", "loss").items() >= {**place_of_odd_row(job), "operation": "Log"}.items()


def test_a_nested_layer_that_fails_under_one_dropout_mask_is_replayed_by_the_command(tmp_path):
    body = """
        x = layers.Dropout(0.002, seed=6)(x)
        x = keras.Sequential([layers.Lambda(ops.log, name="log"), layers.Dense(2)], name="tower")(x)
    """
    _, entry = trained(tmp_path / "a run", regression(body), xla=True)
    fault = fault_of(entry, "layer", "layer_output")
    assert fault["name"].startswith("tower/") and fault["name"].endswith("/log") and fault["step"] > 1
    done = replayed(fault, "--json")
    assert done.exit_code == 3
    assert json.loads(done.stdout)["found"].items() >= {"kind": "layer_output", "operation": "Log"}.items()
    for name, message in (("state.npz", "Cannot read"), ("fault.json", "missing or damaged")):
        (Location.of(fault["folder"]) / name).write_bytes(b"[]")
        with pytest.raises(InputError, match=message):
            replayed(fault)


def test_mixed_precision_that_skips_every_step_for_a_nan_gradient_does_not_pass_for_trained(tmp_path):
    body = "keras.mixed_precision.set_global_policy('mixed_float16')\n" + ROOT_AT_0.replace("'ones'", "'zeros'")
    _, entry = trained(tmp_path, regression(body), epochs=2)
    fault = fault_of(entry, "singular_gradient", "gradient")
    # The scale falls from 2**15 to 2**-16, and an epoch has 21 steps.
    assert (fault["name"], fault["epoch"], fault["step"]) == ("gate/kernel", 2, 31 - 21)


def test_an_overflow_of_float16_is_not_put_down_to_the_weights(tmp_path):
    job, entry = trained(tmp_path, regression("x = layers.Rescaling(3e4, dtype='float16', name='half')(x)"))
    fault = fault_of(entry, "precision", "layer_output")
    assert fault["name"] == "half" and not np.isfinite(in_plain_keras(job, fault)[0])
    assert table()["x"][fault["row_ids"]].max(axis=1).min() * 3e4 > 65_000


def test_a_nan_that_does_not_come_back_points_at_the_device(tmp_path, monkeypatch):
    train, results = BlockTrainer.train, []

    def flips_a_weight_once(trainer, weights, *rest):
        results.append(train(trainer, [one * np.nan for one in weights] if len(results) == 1 else weights, *rest))
        return results[-1]

    monkeypatch.setattr(BlockTrainer, "train", flips_a_weight_once)
    _, entry = trained(tmp_path, regression("x = layers.Dropout(0.1)(x)"))
    assert [bool(result.finite) for result in results] == [True, False, True, True]
    fault = fault_of(entry, "device", None)
    assert (fault["shard"], fault["reproduced"]) == (1, False) and "trimtab doctor" in fault["advice"]
    done = replayed(fault)
    assert done.exit_code == 0 and "does not come back" in done.stdout
    shutil.move(fault["folder"], tmp_path / "alone")
    with pytest.raises(InputError, match=r"job\.json is missing"):
        replayed({"command": f"trimtab replay {tmp_path / 'alone'}"})


@pytest.mark.parametrize("library", ["tf", "keras"])
def test_a_model_that_draws_from_a_global_generator_does_not_get_the_device_blamed(tmp_path, monkeypatch, library):
    train, results = BlockTrainer.train, []

    def fails_once(*arguments):
        results.append(train(*arguments))
        return results[-1]._replace(finite=len(results) > 1)

    monkeypatch.setattr(BlockTrainer, "train", fails_once)
    _, entry = trained(tmp_path, regression(f"x = layers.Lambda(lambda x: x + {library}.random.normal([4]), (4,))(x)"))
    assert not fault_of(entry, "random", None)["reproduced"]
    assert float(results[0].loss) != float(results[1].loss)


def test_a_nan_that_only_xla_makes_is_put_down_to_xla(tmp_path, monkeypatch):
    call = BlockTrainer._call

    def miscompiles(trainer, compiled, arguments, steps):
        return call(trainer, compiled, arguments, steps)._replace(finite=not compiled or steps < 3)

    monkeypatch.setattr(BlockTrainer, "_call", miscompiles)
    fault = fault_of(trained(tmp_path, regression(), xla=True)[1], "xla", None)
    assert fault["step"] == 3 and "train.xla: false" in fault["advice"]


def test_dead_relus_and_exploding_norms_are_told_once_and_a_sound_model_gets_no_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    hidden = (
        "x = layers.Dense(16, activation='relu', name='hidden', bias_initializer=keras.initializers.Constant({}))(x)"
    )
    sources = {
        "dead": regression(hidden.format(-20)),
        "wild": regression(optimizer="SGD(0.2)"),
        "sound": regression(hidden.format(0), "Adam(0.01)"),
    }
    models = {name: (source, {}) for name, source in sources.items()}
    job = TrainingJob(tmp_path, table(), models, NUMBERS, epochs=2, batch_size=16).train_here()
    entries = job.models()
    assert {entry["status"] for entry in entries.values()} == {"trained"}
    assert (table()["x"] @ job.weights("dead")[0] + job.weights("dead")[1]).max() < 0
    assert np.abs(job.weights("wild")[0]).max() > 1e3
    found = {name: [(w["kind"], w["name"]) for w in entry["warnings"]] for name, entry in entries.items()}
    assert found == {"dead": [("dead_relu", "hidden")], "wild": [("exploding_norm", "head/kernel")], "sound": []}
    assert "dead, after epoch 1: 16 of the 16 ReLU units of hidden" in event_line(job.events("warning")[0], 2)

    first, second = (entry["seconds_in"] for entry in entries["sound"]["history"])
    assert set(first) == set(second) == {"input", "graph", "averaging", "validation", "building"}
    assert min(first.values()) > 0 and first["building"] > second["building"]


def test_a_model_that_fails_in_the_check_for_dead_relus_trains_on(tmp_path, capsys):
    body = """
        def in_graphs_only(x):
            if tf.executing_eagerly() and x.shape[0] == 16:
                raise tf.errors.ResourceExhaustedError(None, None, "too large outside a graph")
            return x

        x = layers.Lambda(in_graphs_only, (4,))(layers.Dense(4, activation="relu")(x))
    """
    columns = {name: rows[:32] for name, rows in table().items()}
    _, entry = trained(tmp_path, regression(body.rstrip()), columns, batch_size=16)
    assert (entry["status"], entry["warnings"]) == ("trained", [])
    assert "too large outside a graph" in capsys.readouterr().out
