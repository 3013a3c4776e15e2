import json
import os
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image

import fashion_mnist
from support.browser import mlflow_in_chromium, open_report, open_run
from support.foreign import petastorm_python
from support.projects import project, run_json, trimtab, whole
from support.reviewed_runs import HOSTILE, hostile_run, published
from support.stored_run import copied_run
from support.whole_runs import whole_run
from trimtab import open_dataset
from trimtab.dataset.readers import PYTHON_VARIABLE

# The search for the cause trains many times, so it gets a quarter of the images.
UNSHUFFLED = "--set", "materialize.shuffle=false", "--set", "train.shuffle=false", "--set", "source=quarter.parquet"
PETASTORM_LOADER = """
from petastorm import make_reader

def rows(url, seed):
    return make_reader(url, reader_pool_type="dummy", seed=seed, cur_shard=0, shard_count=4)
"""


@pytest.fixture(scope="module")
def sorted_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fashion")
    images, labels = fashion_mnist.load()
    order = np.argsort(labels, kind="stable")
    fashion_mnist.write_parquet(images[order], labels[order], folder / "images.parquet")
    fashion_mnist.write_parquet(images[order[::4]], labels[order[::4]], folder / "quarter.parquet")
    features = {"image": {"kind": "tensor", "shape": [28, 28]}}
    settings = {"source": "images.parquet", "label": "label", "features": features}
    return project(folder, name="fashion", **settings, shards=4, train={"workers": 2})


@pytest.fixture(scope="module")
def passed(sorted_images):
    return run_json(sorted_images, "--run-id", "shuffled")[0]


@pytest.fixture(scope="module")
def rejected(sorted_images):
    return run_json(sorted_images, *UNSHUFFLED, "--set", "tracking.register_as=sorted", "--run-id", "sorted", status=3)


@pytest.fixture(scope="module")
def page(sorted_images, passed, rejected):
    with mlflow_in_chromium(sorted_images.parent / ".trimtab") as context:
        yield context.new_page()


def test_images_sorted_by_label_train_within_a_point_of_in_memory_accuracy(passed):
    import keras

    summary = passed
    train, test = (whole(open_dataset(Path(summary["dataset"]["uri"], split))) for split in ("train", "test"))
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((28, 28)), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.steps_per_execution = 64
    model.fit(train["image"] / np.float32(255), train["label"], batch_size=64, epochs=5, verbose=0)
    _, in_memory = model.evaluate(test["image"] / np.float32(255), test["label"], verbose=0)
    streamed = summary["models"][0]["test"]["accuracy"]
    print(f"Test accuracy: streamed {streamed:.4f}, in memory {in_memory:.4f}")
    assert streamed >= in_memory - 0.01
    assert all(check["passed"] for check in summary["checks"])


def test_without_shuffling_the_run_is_rejected_for_its_row_order(sorted_images, rejected, tmp_path):
    summary, said = rejected
    assert {check["name"]: check["passed"] for check in summary["checks"]}["parity"] is False
    assert "The cause is the row order" in said and "40% of shard" in said and "against 10%" in said
    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    assert client.get_run(summary["mlflow"]["run_id"]).info.status == "FAILED"
    assert not client.search_registered_models("name = 'sorted'")

    # The same rows through the Petastorm library, as one of four workers would read them.
    (tmp_path / "loader.py").write_text(PETASTORM_LOADER)
    arguments = "--loader", "loader.py:rows", "--run-id", summary["run_id"], *UNSHUFFLED, "--json"
    environment = {**os.environ, PYTHON_VARIABLE: str(petastorm_python())}
    done = trimtab("parity", sorted_images, *arguments, cwd=tmp_path, env=environment)
    assert done.returncode == 3 and "materialize: reused" in done.stderr, done.stderr
    found = json.loads(done.stdout)
    assert (found["status"], found["checks"][0]["details"]["cause"]) == ("rejected", "lost_rows")
    assert "Besides, the label mix" in found["message"]


def assert_plots_are_drawn(report):
    for name in ("curve-log_loss", "curve-accuracy", "roc", "pr", "calibration"):
        boxes = [marks.bounding_box() for marks in report.locator(f"#{name} svg .marks").all()]
        assert len(boxes) >= 2 and max(box["width"] for box in boxes) > 100, name
    for name in ("leaderboard", "confusion", "label-mix", "step-times", "training-times"):
        assert report.locator(f"#{name}").is_visible(), name
    assert "waiting for input" in report.locator("#training-times").inner_text()
    assert not report.locator(".fault").count()


def test_mlflow_shows_that_the_passed_run_can_ship(page, passed):
    description = open_run(page, passed["mlflow"])
    assert description.inner_text().startswith("Passed: ready to ship.")
    assert "Registered models:/fashion/1 as champion." in description.inner_text()
    report = open_report(page, description)
    assert report.locator("h1").inner_text() == "Passed: ready to ship"
    assert_plots_are_drawn(report)
    assert report.locator("#curve-log_loss .legend").inner_text().split("\n") == ["in memory", "mlp, streamed"]
    counts = [int(text.replace(",", "")) for text in report.locator("#confusion td.cell").all_inner_texts()]
    matrix = np.reshape(counts, (10, 10))
    assert matrix.sum() == passed["dataset"]["rows"]["test"]
    assert matrix.trace() / matrix.sum() == pytest.approx(passed["models"][0]["test"]["accuracy"])


def test_mlflow_shows_why_the_rejected_run_cannot(page, rejected):
    summary, _ = rejected
    parity = next(check["details"] for check in summary["checks"] if check["name"] == "parity")
    description = open_run(page, summary["mlflow"])
    assert description.inner_text().startswith("Rejected: do not ship.")
    assert parity["remedy"] in description.inner_text()
    report = open_report(page, description)
    assert report.locator("h1").inner_text() == "Rejected: do not ship"
    assert all(parity[part] in report.locator(".banner").inner_text() for part in ("evidence", "remedy"))
    assert_plots_are_drawn(report)
    assert report.locator("#experiments tr").count() == 1 + len(parity["experiments"]) > 1
    if file := os.environ.get("REVIEW_SCREENSHOT"):  # The README's picture.
        page.set_viewport_size({"width": 1400, "height": 1680})
        page.wait_for_timeout(3000)  # MLflow lays its panels out again.
        page.screenshot(path=file, mask=[page.get_by_text("Path:")], mask_color="white")
        Image.open(file).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(file, optimize=True)


def test_mlflow_shows_hostile_names_and_labels_as_text(todays_run, page, passed, tmp_path):
    result, _ = published(
        hostile_run(copied_run(todays_run, tmp_path, {"tracking.uri": passed["mlflow"]["tracking_uri"]}))
    )
    mlflow.set_tracking_uri(None)
    description = open_run(page, result)
    assert " ".join(HOSTILE) in description.inner_text()
    assert description.locator("a").count() == description.locator("strong").count() == 1
    assert not description.locator("img, script, em, code, del").count()
    report = open_report(page, description)
    assert " ".join(HOSTILE) in report.locator(".banner").inner_text()
    assert [cell.get_attribute("title") for cell in report.locator("#confusion tbody th").all()] == HOSTILE
    assert not report.locator("img, script, a").count()


def test_the_flights_example_passes_every_check_on_a_quarter_of_its_rows(spark, tmp_path):
    assert trimtab("init", tmp_path, "--example", "flights").returncode == 0
    flights = pd.read_csv(tmp_path / "data/flights.csv", dtype=str, keep_default_na=False)
    assert len(flights) == 336_776
    flights[::4].to_csv(tmp_path / "data/flights.csv", index=False)
    summary = whole_run(spark, tmp_path / "pipeline.yaml")
    with_no_delay = pd.to_numeric(flights["arr_delay"][::4], errors="coerce").isna().sum()
    assert (summary["dataset"]["rows"]["source"], summary["dataset"]["rows"]["dropped"]) == (84_194, with_no_delay)
    assert summary["plan"]["shards"] == len(summary["workers"]) == 2
    assert [check["passed"] for check in summary["checks"]] == [True] * 4
    assert summary["mlflow"]["registered_version"] == 1
    # Three flights in four are on time, and a column that gave the label away would lift accuracy to 0.9.
    assert all(0.76 < model["test"]["accuracy"] < 0.85 for model in summary["models"])
