"""The faults that the scans and the device test must catch. Each is first shown to be there."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import trimtab
from support.faulty_devices import CPU, Faulty
from support.jobs import CLASSES, TrainingJob, blobs, builder
from support.projects import write_files
from trimtab.scans.any_model import scan
from trimtab.scans.data import scan_splits
from trimtab.scans.entry import ModelRequest
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.model import ServedModel
from trimtab.store.location import Location
from trimtab.tracking.model_folder import NETWORK_FOLDER, write_model_folder
from trimtab.training.devices.checks import Plan
from trimtab.training.devices.verdict import judge


def scanned(path, data=None):
    return scan(ModelRequest(str(path), Location.of(path.parent), data and str(data)))


def both_data_scans(folder, encoding):
    """The verdicts of a run's step and of `trimtab scan`."""
    step = scan_splits({"train": trimtab.open_dataset(folder)}, encoding, {})
    return step.model_dump(), trimtab.scan(folder)["checks"][0]


def test_a_nan_input_behind_a_relu_is_found_by_column_and_row(tmp_path):
    rows = blobs(100)
    rows["x"][57, 2] = np.nan
    folder = write_files(tmp_path / "data", {"_row_id": np.arange(100), **rows}, [40, 60], 7)
    # A ReLU as a comparison, which is how the kernels that turn NaN into 0 have it.
    hidden = layers.Dense(8)(x := keras.Input((4,), name="x"))
    model = keras.Model(x, layers.Dense(3)(ops.where(hidden > 0, hidden, 0.0)))
    assert np.isfinite(keras.losses.sparse_categorical_crossentropy(rows["y"], model(rows["x"]), True)).all()

    for verdict in both_data_scans(folder, CLASSES):
        (finding,) = verdict["details"]["findings"]
        assert (verdict["passed"], verdict["details"]["cause"]) == (False, "nan")
        assert (finding["column"], finding["rows"], finding["position"], finding["row_id"]) == ("x", 1, 17, 57)
        assert f"row 17 of {folder / 'part-00001.parquet'}" in verdict["message"]
    model.save(tmp_path / "m.keras")
    assert scanned(tmp_path / "m.keras", folder).details == {"cause": "input_not_finite", "column": "x", "row": 57}


def test_an_infinite_label_is_named_as_the_label(tmp_path):
    rows = {"_row_id": np.arange(100), "x": blobs(100)["x"], "y": np.ones(100, np.float32)}
    rows["y"][[31, 90]] = np.inf, -np.inf
    folder = write_files(tmp_path / "data", rows, [100], 7)
    assert np.isinf(np.mean(next(trimtab.open_dataset(folder).batches(100))["y"] ** 2))

    step, alone = both_data_scans(folder, Encoding(CLASSES.features, column_of("y", "number")))
    for verdict in (step, alone):
        (finding,) = verdict["details"]["findings"]
        assert (verdict["passed"], verdict["details"]["cause"]) == (False, "infinity")
        assert (finding["column"], finding["rows"], finding["position"]) == ("y", 2, 31)
    assert step["details"]["findings"][0]["role"] == "label" and "It is the label" in step["message"]


@pytest.fixture(params=["keras file", "model folder"])
def saved(request, tmp_path):
    """Saves a model whose hidden layer goes through `hidden`. Returns its path, and the model as loaded from there."""

    def save(hidden, spoil=lambda weights: None):
        body = f"""
            x = layers.Dense(4, name="first")(inputs["x"])
            model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")({hidden}))
            model.compile("adam", "sparse_categorical_crossentropy")
            return model
        """
        job = TrainingJob(tmp_path, blobs(9), {"m": (builder(body), {})})
        model = job.network().model
        spoil(weights := model.get_weights())
        if request.param == "keras file":
            model.set_weights(weights)
            model.save(tmp_path / "m.keras")
            return tmp_path / "m.keras", keras.saving.load_model(tmp_path / "m.keras")
        write_model_folder(Location.of(tmp_path / "m"), job.job.recipes[0], CLASSES, weights, job.code, [])
        return tmp_path / "m", ServedModel(tmp_path / "m" / NETWORK_FOLDER).network.model

    return save


def test_a_nan_weight_in_a_saved_model_is_named(saved):
    path, model = saved("ops.where(x > 0, x, 0.0)", lambda weights: weights[0].put(5, np.nan))
    assert np.isnan(model.get_weights()[0]).sum() == 1
    assert np.isfinite(model({"x": blobs(9)["x"]})).all(), "the predictions alone would not show it"

    verdict = scanned(path)
    assert (verdict.passed, verdict.details["cause"]) == (False, "weight_not_finite")
    assert verdict.details["weights"] == {"first/kernel": 1}


def test_predictions_that_depend_on_batch_size_are_named(saved):
    path, model = saved("x - ops.mean(x, axis=0, keepdims=True)")
    x = blobs(32)["x"]
    assert np.abs(model({"x": x})[0] - model({"x": x[:1]})[0]).max() > 0.01

    verdict = scanned(path)
    assert (verdict.passed, verdict.details["cause"], verdict.details["batch_sizes"]) == (False, "batch_size", [1, 32])


def test_nan_only_while_memory_is_nearly_full_is_shown_by_the_device_test():
    plan = Plan(4 << 20)
    probe = Faulty(spoil_result=lambda result, filled: filled > 0.85 * plan.memory_bytes and result.put(3, np.nan))
    verdict = judge(CPU, probe, plan)
    assert probe.fired

    assert (verdict.passed, verdict.details["cause"]) == (False, "full_memory")
    assert [stage["fraction"] for stage in verdict.details["stages"] if stage["faults"]] == [0.9, 0.97]
    assert "(90% of the test), the exact product at batch size 64 gave NaN" in verdict.message


def test_a_device_whose_results_change_with_batch_size_is_shown_by_the_device_test():
    probe = Faulty(spoil_result=lambda result, _: len(result) == 7 and result.put(3, result.flat[3] + 1))
    verdict = judge(CPU, probe, Plan(1 << 20, (1.0,)))
    assert probe.fired

    assert (verdict.passed, verdict.details["cause"]) == (False, "batch_size")
    assert "at batch size 7 was off the CPU's" in verdict.message and "right at batch size 64" in verdict.message
