"""Existing models in a whole run, beside a built-in, on two workers."""

import functools
import http.server
import threading

import mlflow
import numpy as np
import pytest

from support.existing_models import by_name, named_inputs, people
from support.projects import project, table_in
from support.whole_runs import whole_run

DOWNLOADING = """
import keras

def build():
    file = keras.utils.get_file(origin="http://127.0.0.1:{port}/old.keras", cache_dir="{cache}")
    return keras.saving.load_model(file)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves the project's folder on loopback. Gives its port, and the paths that were asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port, asked
        server.shutdown()


def test_a_saved_model_goes_on_from_its_loss_and_ships(spark, tmp_path, site, capfd):
    frame, (port, asked) = people(3000), site
    (old := by_name(frame[:900])).save(tmp_path / "old.keras")
    (cache := tmp_path / "cache").mkdir()  # Keras reads KERAS_HOME on import, which the shared forks have behind them.
    (tmp_path / "models.py").write_text(DOWNLOADING.format(port=port, cache=cache))
    models = [
        {"name": "old", "file": "old.keras", "params": {"learning_rate": 0.01}},
        {"name": "fetched", "build": "models.py:build"},
        {"name": "lin", "build": "linear"},
    ]
    features, train = (
        {"income": None, "age": None, "town": None, "shop": "category"},
        {"strategy": "average", "workers": 2, "epochs": 3},
    )
    file = project(tmp_path, frame, label="spend", task="regression", features=features, models=models, train=train)
    summary, said = whole_run(spark, file), capfd.readouterr().err
    assert {check["passed"] for check in summary["checks"]} == {True}, summary["checks"]
    assert asked == ["/old.keras"] and "old starts at validation loss" in said

    [validation] = tmp_path.glob(".trimtab/runs/test/*/materialize/*/raw/validation")
    rows, entries = table_in(str(validation)).to_pandas(), {entry["name"]: entry for entry in summary["models"]}
    saved = old.evaluate(named_inputs(rows), rows["spend"].to_numpy(), len(rows), verbose=0)
    assert [entries[name]["start"]["loss"] for name in ("old", "fetched")] == pytest.approx([saved] * 2, rel=1e-4)
    assert entries["old"]["validation"]["loss"] < saved and not summary["best"].startswith("lin")

    (tmp_path / "old.keras").unlink()
    mlflow.set_tracking_uri(summary["mlflow"]["tracking_uri"])
    errors = mlflow.pyfunc.load_model(summary["mlflow"]["model_uri"]).predict(rows)["prediction"] - rows["spend"]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(entries[summary["best"]]["validation"]["rmse"], rel=1e-4)
