"""scan-model tells a model whose builder changed from healthy ones whose scores are harder to repeat."""

import numpy as np
import pytest

from in_process import run_step
from support.parity_runs import trained
from support.reading_builders import forks as forks
from support.reading_builders import run_with, source
from trimtab import InputError

NORMALISED = "x = layers.Dropout(0.2)(layers.BatchNormalization()(layers.Dense(8, activation='relu')(x)))"
OWN_LOSS = "lambda y, out: ops.square(ops.cast(y, 'float32') - 2 * out[:, 0])"


def without_prediction(text):
    return text.replace("Dense(outputs,", "Dense(outputs + 2,")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "text",
    [
        source(NORMALISED),
        source(f"keras.mixed_precision.set_global_policy('mixed_bfloat16')\n{NORMALISED}"),
        without_prediction(source(NORMALISED, loss=OWN_LOSS)),
        without_prediction(source("", loss=f"{OWN_LOSS} + tf.random.uniform(())")),
    ],
    ids=["batch norm", "mixed precision", "own loss", "random loss"],
)
def test_a_healthy_model_scores_as_it_was_validated(tmp_path, forks, text, seed):
    run = trained(run_with(tmp_path, text, seed, shards=2, train={"epochs": 2, "xla": False}))
    assert (verdict := run_step(run, "scan-model").verdict).passed, verdict.message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (source("x = x * np.random.default_rng().uniform(1, 9, 4).astype('float32')"), "not_as_trained"),
        (source("x = layers.Lambda(lambda x: tf.nn.dropout(x, 0.5))(x)"), "random_predictions"),
    ],
    ids=["unseeded constants", "random predictions"],
)
def test_chance_in_a_builder_is_rejected_with_its_own_cause(tmp_path, forks, text, cause):
    verdict = run_step(trained(run_with(tmp_path, text)), "scan-model").verdict
    assert (verdict.passed, verdict.details["cause"]) == (False, cause), verdict.message


def test_a_replaced_file_is_found_where_the_model_has_only_its_own_loss(tmp_path, forks):
    np.save(file := tmp_path / "scale.npy", np.ones(4, "float32"))
    run = run_with(tmp_path, without_prediction(source(f"x = x * np.load({str(file)!r})", loss=OWN_LOSS)))
    run_step(run, "train")
    np.save(file, np.full(4, 1.5, "float32"))
    run_step(run, "blend")
    assert run_step(run, "scan-model").verdict.details["cause"] == "not_as_trained"


def test_a_replaced_file_is_found_where_a_soup_was_validated_with_it(tmp_path, forks):
    np.save(file := tmp_path / "scale.npy", np.ones(4, "float32"))
    text, settings = source(f"x = x * np.load({str(file)!r})"), {"epochs": 12, "xla": False}
    run = run_with(tmp_path, text, grid={"copy": [1, 2]}, train=settings, blend={"soups": ["uniform"]})
    run_step(run, "train")
    np.save(file, np.full(4, 1.2, "float32"))  # The models are still unsure, so larger inputs score better.
    assert run_step(run, "blend").result["best"] == "uniform-soup"
    details = run_step(run, "scan-model").verdict.details
    assert (details["cause"], details["model"]) == ("not_as_trained", "m-1")


def test_a_file_that_is_replaced_after_blend_stops_the_run_until_it_is_put_back(tmp_path, forks):
    np.save(file := tmp_path / "scale.npy", np.ones(4, "float32"))
    run = trained(run_with(tmp_path, source(f"x = x * np.load({str(file)!r})")))
    np.save(file, np.full(4, 3, "float32"))
    with pytest.raises(InputError, match="no longer builds the model that was stored"):
        run_step(run, "scan-model")
    np.save(file, np.ones(4, "float32"))
    assert run_step(run, "scan-model").verdict.passed
