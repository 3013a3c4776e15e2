"""Which weights a model ends with: its best epoch's, its optimizer's EMA, and what each key of the averaging does."""

from dataclasses import replace

import keras
import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder
from support.projects import write_files
from trimtab import open_dataset
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.spec.training import Averaging
from trimtab.training.strategies.inner_optimizer import follow_rule
from trimtab.training.strategies.rule import Rule

NUMBERS = Encoding([column_of("x", "number")], column_of("y", "number"))
LINE = builder("""
    model = keras.Sequential([inputs["x"], layers.Dense(1, kernel_initializer="zeros", use_bias=False)])
    model.compile(keras.optimizers.SGD(0.01, use_ema=params.get("ema", False), ema_momentum=0.9), "mse")
    return model
""")


def past_the_best(root, seed, **settings):
    """Training pulls the slope from 0 towards 2, past the validation rows' 0.6."""
    x = np.random.default_rng(seed).choice([-1, 1], 80).astype(np.float32)
    for split, slope in (("train", 2), ("validation", 0.6), ("test", 0.6)):
        write_files(root / "data" / split, {"_row_id": np.arange(80), "x": x, "y": slope * x}, [80], 37)
    return TrainingJob(root, {"x": x, "y": x}, {"m": (LINE, {})}, NUMBERS, batch_size=8, **settings).train_here()


@pytest.mark.parametrize("seed", range(3))
def test_the_best_epoch_ships_also_after_more_epochs_are_asked_for(tmp_path, seed):
    past_the_best(tmp_path, seed, epochs=3)
    job = past_the_best(tmp_path / "again", seed, epochs=5)
    longer = TrainingJob(tmp_path, {"y": np.zeros(80)}, {"m": (LINE, {})}, NUMBERS, batch_size=8).train_here()
    for model, weights in ((one.models()["m"], one.weights("m")) for one in (job, longer)):
        errors = [entry["validation"]["rmse"] for entry in model["history"]]
        assert len(errors) == 5 and model["validation"]["rmse"] == errors[1] == min(errors) < errors[-1] / 5
        assert weights[0].item() == pytest.approx(2 * (1 - 0.98**20), abs=1e-4) and "epoch 2" in model["message"]


def test_the_last_epoch_ships_where_that_is_asked_for(tmp_path):
    job = past_the_best(tmp_path, 0, keep="last")
    assert job.weights("m")[0].item() == pytest.approx(2 * (1 - 0.98**50), abs=1e-4)


def test_the_deciding_metric_chooses_the_epoch(tmp_path):
    models, settings = {"m": ("linear", {"learning_rate": 0.05})}, {"epochs": 6, "batch_size": 16}
    [model] = TrainingJob(tmp_path, blobs(200), models, metric="accuracy", **settings).train_here().result()["models"]
    scores = [entry["validation"] for entry in model["history"]]
    by_accuracy = max(scores, key=lambda one: (one["accuracy"], -one["log_loss"]))
    assert model["validation"] == by_accuracy != min(scores, key=lambda one: one["log_loss"])


@pytest.mark.parametrize("seed", range(3))
def test_an_optimizers_ema_ends_up_in_the_weights_as_in_fit(tmp_path, seed):
    x = np.random.default_rng(seed).normal(size=80).astype(np.float32)
    job = TrainingJob(tmp_path, {"x": x, "y": 2 * x}, {"m": (LINE, {"ema": True})}, NUMBERS, epochs=2, batch_size=8)
    model, data = job.network().model, open_dataset(tmp_path / "data/train")
    rows = np.concatenate([next(data.batches(80, epoch=epoch))["x"] for epoch in range(2)])
    model.fit(rows[:, None], 2 * rows, batch_size=8, shuffle=False, verbose=0)
    assert_same_weights(job.train_here().weights("m"), model.get_weights(), 1e-6)


def test_over_shards_the_ema_is_the_replicas_mean_and_covers_as_many_rows(tmp_path):
    x, plain = np.ones(80, np.float32), {"steps": "epoch", "rate": 1, "momentum": 0}
    settings = {"epochs": 1, "batch_size": 8, "shuffle": False, "averaging": plain}
    job = TrainingJob(
        tmp_path, {"x": x, "y": np.repeat(np.float32([1, 3]), 40)}, {"m": (LINE, {"ema": True})}, NUMBERS, 2, **settings
    )
    average = 2 * (1 - 0.98)
    for step in range(2, 6):
        average = 0.9**2 * average + (1 - 0.9**2) * 2 * (1 - 0.98**step)
    assert job.train_here().weights("m")[0].item() == pytest.approx(average, abs=1e-6)


@pytest.mark.parametrize(
    ("key", "part", "value"),
    [
        ("steps", "round_steps", 25),
        ("rate", "rate", 0.5),
        ("momentum", "momentum", 0.5),
        ("step_scale", "step_scale", 1.5),
        ("smoothed_rounds", "smoothed_rounds", 1),
        ("inner_momentum", "inner_momentum", 0.5),
    ],
)
def test_one_key_of_the_averaging_changes_one_thing(key, part, value):
    usual = Rule.of(Averaging(), 4, 400, is_adaptive=True)
    assert (usual.step_scale, usual.smoothed_rounds) == (2, 4)
    assert Rule.of(Averaging(**{key: value}), 4, 400, is_adaptive=True) == replace(usual, **{part: value})


def test_the_recipe_for_plain_averaging_scales_and_smooths_nothing():
    assert Rule.of(Averaging(steps="epoch", rate=1, momentum=0), 4, 400, is_adaptive=True) == Rule(400)


def test_weights_that_a_callback_changed_ship_with_a_score_of_their_own(tmp_path):
    hook = "lambda epoch, logs: model.set_weights([np.ones((1, 1))])"
    line = f"    model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_end={hook})]\n    return model"
    source, x = "import numpy as np\n" + LINE.replace("    return model", line), np.ones(80, np.float32)
    job = TrainingJob(tmp_path, {"x": x, "y": 3 * x}, {"m": (source, {})}, NUMBERS, epochs=2).train_here()
    assert (job.weights("m")[0].item(), job.models()["m"]["validation"]["rmse"]) == (1, 2)


@pytest.mark.parametrize(
    ("replicas", "steps", "round_steps"), [(4, 2000, 50), (16, 2000, 12), (64, 2000, 3), (16, 8000, 50)]
)
def test_many_replicas_with_few_steps_get_short_rounds_and_give_up_their_own_momentum(replicas, steps, round_steps):
    rule = Rule.of(Averaging(), replicas, steps // 2, is_adaptive=True, epochs=2)
    assert (rule.round_steps, rule.inner_momentum) == (round_steps, 1 if round_steps == 50 else 0)


def test_an_optimizer_with_less_momentum_goes_as_far_on_a_steady_gradient():
    def last_step(inner_momentum):
        follow_rule(optimizer := keras.optimizers.SGD(0.1, 0.9), Rule(3, inner_momentum=inner_momentum))
        weight, places = keras.Variable(0.0), []
        for _ in range(60):
            optimizer.apply([keras.ops.ones(())], [weight])
            places.append(weight.numpy())
        return places[0], places[-1] - places[-2]

    assert [last_step(1), last_step(0.5)] == [pytest.approx(pair, rel=0.01) for pair in ((-0.1, -1), (-0.5, -1))]


def test_the_epochs_that_training_began_with_decide_the_rule_for_good(tmp_path):
    models = {"m": ("linear", {})}
    jobs = [TrainingJob(tmp_path, blobs(9), models, shards=8, epochs=epochs).job for epochs in (5, 1000)]
    assert jobs[0].rule(100) == jobs[1].rule(100) != jobs[1].model_copy(update={"first_epochs": 1000}).rule(100)
