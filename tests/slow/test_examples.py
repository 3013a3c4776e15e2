"""Each example project passes every check, and its served model does what the example says."""

import mlflow
import numpy as np
import pandas as pd

from support.projects import run_json, trimtab


def served(folder, example):
    assert trimtab("init", folder, "--example", example).returncode == 0
    summary, _ = run_json(folder / "pipeline.yaml")
    assert {check["passed"] for check in summary["checks"]} == {True}, summary["checks"]
    mlflow.set_tracking_uri(summary["mlflow"]["tracking_uri"])
    try:
        model = mlflow.pyfunc.load_model(summary["mlflow"]["model_uri"])
    finally:
        mlflow.set_tracking_uri(None)
    return model, next(model["test"] for model in summary["models"] if model["name"] == summary["best"])


def test_images_are_told_apart(tmp_path):
    model, scores = served(tmp_path, "images")
    files = sorted(tmp_path.glob("data/shapes/*/00*"))
    predicted = model.predict(pd.DataFrame({"image": [file.read_bytes() for file in files]}))["prediction"]
    assert scores["accuracy"] > 0.9 and np.mean(predicted == [file.parent.name for file in files]) > 0.9


def test_the_sparse_regression_comes_near_the_noise(tmp_path):
    model, scores = served(tmp_path, "sparse")
    rows = pd.read_parquet(tmp_path / "data" / "baskets.parquet")[:500]
    errors = model.predict(rows)["prediction"] - rows["total"]
    assert scores["rmse"] < 1.5 and np.sqrt(np.mean(errors**2)) < 1.5 < rows["total"].std() / 10


def test_the_lstm_beats_copying_its_input(tmp_path):
    model, scores = served(tmp_path, "sequence")
    rows = pd.read_parquet(tmp_path / "data" / "waves.parquet")[:200]
    predicted, noisy, clean = (
        np.concatenate(c.tolist()) for c in (model.predict(rows)["prediction"], rows["noisy"], rows["clean"])
    )
    copying = np.sqrt(np.mean((noisy - clean) ** 2))
    assert max(scores["rmse"], np.sqrt(np.mean((predicted - clean) ** 2))) < 0.6 * copying
