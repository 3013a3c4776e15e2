"""Each example project passes every check, and its served model does what the example says."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sklearn.metrics import ndcg_score

from support.table_runs import best_of
from support.whole_runs import registered, whole_run
from trimtab.cli.projects import write_project
from trimtab.serving.recipe import weights_sha256


def passed(spark, folder, example, overrides=None):
    write_project(folder, example)
    summary = whole_run(spark, folder / "pipeline.yaml", overrides)
    assert summary["status"] == "passed", summary["message"]
    assert {check["passed"] for check in summary["checks"]} == {True}, summary["checks"]
    return summary


def served(spark, folder, example):
    summary = passed(spark, folder, example)
    return registered(summary), best_of(summary)["test"]


def test_images_are_told_apart(spark, tmp_path):
    model, scores = served(spark, tmp_path, "images")
    files = sorted(tmp_path.glob("data/shapes/*/00*"))
    predicted = model.predict(pd.DataFrame({"image": [file.read_bytes() for file in files]}))["prediction"]
    assert scores["accuracy"] > 0.9 and np.mean(predicted == [file.parent.name for file in files]) > 0.9


def test_the_sparse_regression_comes_near_the_noise(spark, tmp_path):
    model, scores = served(spark, tmp_path, "sparse")
    rows = pd.read_parquet(tmp_path / "data" / "baskets.parquet")[:500]
    errors = model.predict(rows)["prediction"] - rows["total"]
    assert scores["rmse"] < 1.5 and np.sqrt(np.mean(errors**2)) < 1.5 < rows["total"].std() / 10


def test_the_lstm_beats_copying_its_input(spark, tmp_path):
    model, scores = served(spark, tmp_path, "sequence")
    rows = pd.read_parquet(tmp_path / "data" / "waves.parquet")[:200]
    predicted, noisy, clean = (
        np.concatenate(c.tolist()) for c in (model.predict(rows)["prediction"], rows["noisy"], rows["clean"])
    )
    copying = np.sqrt(np.mean((noisy - clean) ** 2))
    assert max(scores["rmse"], np.sqrt(np.mean((predicted - clean) ** 2))) < 0.6 * copying


def test_the_recommender_ranks_as_its_scores_say_when_two_workers_share_the_rows(spark, tmp_path):
    summary = passed(spark, tmp_path, "recommender", {"train.workers": 2, "train.strategy": "hop"})
    rows, model = pd.read_parquet(tmp_path / "data" / "offers.parquet"), registered(summary)
    appeal = rows[rows["fold"] == "train"].groupby("item")["clicked"].mean()
    for split in ("validation", "test"):
        part = rows[rows["fold"] == split]
        part = part.assign(
            own=model.predict(part[["item", "history"]])["probability_true"], plain=part["item"].map(appeal)
        )
        users = [one for _, one in part.groupby("user") if one["clicked"].any()]
        own, plain = (np.mean([ndcg_score([u["clicked"]], [u[by]], k=10) for u in users]) for by in ("own", "plain"))
        assert best_of(summary)[split]["ndcg"] == pytest.approx(own, abs=1e-3) and own > plain + 0.2
    assert summary["comparison"]["metric"] == "ndcg" and "ndcg is" in summary["checks"][-1]["message"]


def test_the_forecast_ships_refitted_and_says_that_its_scores_are_from_before(spark, tmp_path):
    summary = passed(spark, tmp_path, "forecast")
    assert summary["refit"]["shipped"] and summary["refit"]["weights_sha256"] != best_of(summary)["weights_sha256"]
    stored = registered(summary).get_raw_model().stored_weights()
    assert weights_sha256(stored) == summary["refit"]["weights_sha256"]
    version = MlflowClient(summary["mlflow"]["tracking_uri"]).get_model_version("sales", "1")
    assert "before the refit" in version.description and "RMSE before the refit" in Path(summary["report"]).read_text()


def test_reviews_are_read_with_their_negations_beside_the_price(spark, tmp_path):
    model, scores = served(spark, tmp_path, "text")
    texts = ["The zip is lovely.", "the ZIP is not lovely", "The fit is awful!", "The fit is not awful.", None, None]
    rows = pd.DataFrame({"review": texts, "price": [60, 60, 60, 60, 10, 150], "shop": "outlet"})
    assert list(model.predict(rows)["prediction"]) == ["no", "yes", "yes", "no", "no", "yes"]
    assert scores["accuracy"] > 0.85
