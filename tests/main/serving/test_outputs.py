"""Models whose outputs are not the label's values."""

import keras
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from support.jobs import builder
from support.served_models import scan_model
from trimtab.parity.reference import in_memory
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.store.location import Location
from trimtab.tracking.model_folder import write_model_folder

ENCODING = Encoding([column_of("x", "number")], column_of("y", "number", mean=10.0, spread=2.0))
RECIPE = Recipe("m", "models.py:build", {}, "m", 0, 1)
GAUSSIAN = """
    def loss(y, out):
        mean, log_spread = {parts}
        return ops.mean(log_spread + 0.5 * ops.square((y - mean) * ops.exp(-log_spread)), axis=-1)
    x = inputs["x"]
    model = keras.Model(inputs, {outputs})
    model.compile(keras.optimizers.Adam(0.05), {loss})
    {more}
    return model
"""
JOINED = {"parts": "out[:, :1], out[:, 1:]", "outputs": "layers.Dense(2)(x)", "loss": "loss", "more": ""}
NESTED = {**JOINED, "parts": "out['a'], out['b']", "outputs": "{k: layers.Dense(1)(x) for k in 'ab'}"}


def built(folder, **parts):
    (folder / "m").mkdir()
    (folder / "m" / "models.py").write_text(builder(GAUSSIAN.format(**parts)))
    return Network.build(RECIPE, ENCODING, folder)


@pytest.mark.parametrize("parts", [JOINED, NESTED])
def test_a_density_model_trains_is_scanned_and_serves_its_raw_output(tmp_path, parts):
    network = built(tmp_path, **parts)
    x, noise = np.random.default_rng(0).normal(size=(2, 1000, 1)).astype(np.float32)
    rows = in_memory.Rows({"x": x}, x + 0.5 * noise, 1000)
    in_memory.fit(network, rows, in_memory.Schedule(10, 50, False, lambda epoch: None))
    assert not network.fits_label
    assert in_memory.own_losses(network, rows, 50).mean() == pytest.approx(np.log(0.5) + 0.5, abs=0.06)
    write_model_folder(
        Location.of(tmp_path / "out"), RECIPE, ENCODING, network.model.get_weights(), tmp_path, [], False
    )
    served = mlflow.pyfunc.load_model(str(tmp_path / "out"))
    assert served.predict(pd.DataFrame({"x": [1.0]}))["prediction"][0] == pytest.approx([1, np.log(0.5)], abs=0.2)
    assert scan_model(served, pd.DataFrame({"x": x[:20, 0]}), {"x": x[:20], "y": x[:20]}, 8).passed


def test_to_prediction_gives_the_labels_units_and_callbacks_reach_fit(tmp_path):
    more = "model.to_prediction = lambda out: out['a']; "
    more += "model.trimtab_callbacks = [keras.callbacks.History(), keras.callbacks.EarlyStopping(min_delta=9e9)]"
    network, x = built(tmp_path, **{**NESTED, "more": more}), np.ones((3, 1), np.float32)
    assert network.fits_label
    np.testing.assert_allclose(network.predict({"x": x}, 2), 10 + 2 * network.model({"x": x})["a"], rtol=1e-6)
    rows = in_memory.Rows({"x": x}, x, 3)
    in_memory.fit(network, rows, in_memory.Schedule(4, 3, False, lambda epoch: None, rows))
    assert len(network.callbacks[0].history["val_loss"]) == 4
    assert isinstance(network.callbacks[0], keras.callbacks.History) and network.callbacks[0].epoch == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "'mse'"}, r"has shape \(2,\), but the label 'y' needs \(1,\)"),
        ({"loss": "keras.losses.Huber()"}, r"has shape \(2,\), but the label 'y' needs \(1,\)"),
        ({"parts": "ops.split(out, 3, axis=1)"}, "Its loss does not take that output either"),
        ({"more": "model.to_prediction = lambda out: out"}, r"to_prediction has shape \(2,\)"),
    ],
)
def test_a_mistaken_shape_is_still_refused(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        built(tmp_path, **{**JOINED, **change})
