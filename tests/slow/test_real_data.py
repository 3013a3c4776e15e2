import json
import os
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import fashion_mnist
from foreign import petastorm_python
from support import project, run_json, trimtab, whole
from trimtab import open_dataset
from trimtab.dataset.readers import PYTHON_VARIABLE

PETASTORM_LOADER = """
from petastorm import make_reader

def rows(url, seed):
    return make_reader(url, reader_pool_type="dummy", seed=seed, cur_shard=0, shard_count=8)
"""


@pytest.fixture(scope="module")
def sorted_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fashion")
    images, labels = fashion_mnist.load()
    order = np.argsort(labels, kind="stable")
    fashion_mnist.write_parquet(images[order], labels[order], folder / "images.parquet")
    features = {"image": {"kind": "tensor", "shape": [28, 28]}}
    return project(folder, source="images.parquet", label="label", features=features, shards=4, train={"workers": 2})


def test_images_sorted_by_label_train_within_a_point_of_in_memory_accuracy(sorted_images):
    import keras

    summary, _ = run_json(sorted_images)
    train, test = (whole(open_dataset(Path(summary["dataset"]["uri"], split))) for split in ("train", "test"))
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((28, 28)), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(train["image"] / np.float32(255), train["label"], batch_size=64, epochs=5, verbose=0)
    _, in_memory = model.evaluate(test["image"] / np.float32(255), test["label"], verbose=0)
    streamed = summary["models"][0]["test"]["accuracy"]
    print(f"Test accuracy: streamed {streamed:.4f}, in memory {in_memory:.4f}")
    assert streamed >= in_memory - 0.01
    assert all(check["passed"] for check in summary["checks"])


def test_without_shuffling_the_run_is_rejected_for_its_row_order(sorted_images, tmp_path):
    off = "--set", "materialize.shuffle=false", "--set", "train.shuffle=false"
    summary, said = run_json(sorted_images, *off, "--store", tmp_path, status=3)
    assert {check["name"]: check["passed"] for check in summary["checks"]}["parity"] is False
    assert "The cause is the row order" in said and "40% of shard" in said and "against 10%" in said
    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    assert client.get_run(summary["mlflow"]["run_id"]).info.status == "FAILED"
    assert not client.search_registered_models()

    # The same rows through the Petastorm library, as one of eight workers would read them.
    (tmp_path / "loader.py").write_text(PETASTORM_LOADER)
    arguments = "--loader", "loader.py:rows", "--store", tmp_path, "--run-id", summary["run_id"], *off, "--json"
    environment = {**os.environ, PYTHON_VARIABLE: str(petastorm_python())}
    done = trimtab("parity", sorted_images, *arguments, cwd=tmp_path, env=environment)
    assert done.returncode == 3 and "materialize: reused" in done.stderr, done.stderr
    found = json.loads(done.stdout)
    assert (found["status"], found["checks"][0]["details"]["cause"]) == ("rejected", "lost_rows")
    assert "Besides, the label mix" in found["message"]


def test_the_flights_example_passes_every_check(tmp_path):
    assert trimtab("init", tmp_path, "--example", "flights").returncode == 0
    summary, _ = run_json(tmp_path / "pipeline.yaml")
    assert (summary["dataset"]["rows"]["source"], summary["dataset"]["rows"]["dropped"]) == (336_776, 9_430)
    assert [check["passed"] for check in summary["checks"]] == [True] * 3
    assert summary["mlflow"]["registered_version"] == 1
    # Three flights in four are on time, and a column that gave the label away would lift accuracy to 0.9.
    assert all(0.76 < model["test"]["accuracy"] < 0.85 for model in summary["models"])
