"""What needs a real GPU. `TEST_DEVICE=cpu` tries these tests themselves on a machine that has none."""

import json
import os

import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, builder
from support.projects import run_json, trimtab

DEVICE = os.environ.get("TEST_DEVICE", "gpu")
EVERY_LAYER = builder("""
    ids = ops.cast(ops.clip(inputs["x"] + 1, 0, 8) * (inputs["x"][:, :1] > 0), "int32")  # Some rows are all padding.
    steps = layers.LSTM(4)(layers.Embedding(2000, 4, mask_zero=True)(ids))
    image = layers.Flatten()(layers.Conv2D(2, 2)(layers.Reshape((2, 2, 1))(inputs["x"])))
    hidden = layers.BatchNormalization()(layers.Concatenate()([steps, image]))
    model = keras.Model(inputs, layers.Dense(outputs, "softmax")(hidden))
    model.compile(keras.optimizers.SGD(0.02), "sparse_categorical_crossentropy")
    return model
""")


def test_the_doctor_finds_the_device_sound(tmp_path):
    done = trimtab("doctor", "--json", cwd=tmp_path)
    print(done.stdout)  # For the report.
    assert done.returncode == 0 and DEVICE.upper() in json.dumps(json.loads(done.stdout)), done.stderr


@pytest.mark.parametrize("strategy", ["average", "hop", "sync"])
def test_it_trains_to_the_cpus_weights(tmp_path, strategy):
    settings = {"shards": 2, "strategy": strategy, "epochs": 2, "batch_size": 16, "keep": "last"}
    ours, on_cpu = (
        TrainingJob(tmp_path / str(index), blobs(400), {"m": (EVERY_LAYER, {})}, device=device, **settings)
        for index, device in enumerate((DEVICE, "cpu"))
    )
    assert ours.train_in_workers().result()["placements"] == {"0": f"{DEVICE.upper()}:0"}
    # A GPU multiplies with 10 bits of mantissa.
    assert_same_weights(ours.weights("m"), on_cpu.train_in_workers().weights("m"), 0.01)
    assert not np.allclose(ours.weights("m")[-2], ours.network().model.get_weights()[-2], atol=0.05)


@pytest.mark.parametrize("example", ["table", "sequence", "images", "text"])
def test_an_example_passes_every_check(tmp_path, example):
    assert trimtab("init", tmp_path, "--example", example).returncode == 0
    summary, _ = run_json(tmp_path / "pipeline.yaml", f"--set=train.device={DEVICE}", "--set=train.workers=1")
    assert all(check["passed"] for check in summary["checks"])
    assert summary["workers"][0]["device"].startswith(DEVICE.upper())
