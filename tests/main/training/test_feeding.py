"""What a model is fed for sparse rows, padding and weights, against the plain computation."""

import io
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image

from support.jobs import CLASSES, TrainingJob, blobs, builder
from trimtab.dataset.format.ragged import Ragged
from trimtab.metrics.scores import Labels, Scores, Scoring
from trimtab.parity.reference import in_memory
from trimtab.serving import images
from trimtab.serving.encoder import Encoding, deciding_score
from trimtab.serving.kinds.category import buckets
from trimtab.serving.kinds.column import column_of
from trimtab.serving.kinds.time import days
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.store.location import Location
from trimtab.training.feeding import Feeder

DENSE = builder("""
    model = keras.Model(inputs, layers.Dense(outputs)(layers.Dense(3, activation="tanh")(inputs["x"])))
    model.compile("adam", "mse")
    return model
""")


@pytest.mark.parametrize(("batch_size", "build"), [(1, "linear"), (10, DENSE), (11, "mlp"), (128, "linear")])
def test_sparse_input_gives_the_loss_of_its_dense_equivalent(tmp_path, batch_size, build):
    random = np.random.default_rng(0)
    x = (random.normal(size=(263, 10)) * (random.random((263, 10)) < 0.2)).astype(np.float32)
    x[-1] = 0
    y, counts = x @ np.arange(10, dtype=np.float32) / 5, np.count_nonzero(x, axis=1)
    entries = {"x_indices": np.nonzero(x)[1].astype(np.int32), "x_values": x[x != 0]}
    stored = {"tensor": {"x": x}, "sparse": {name: Ragged.from_lengths(v, counts) for name, v in entries.items()}}
    jobs = {}
    for kind, columns in stored.items():
        encoding = Encoding([column_of("x", kind, shape=[10])], column_of("y", "number"))
        settings = {"epochs": 2, "batch_size": batch_size, "xla": False}
        jobs[kind] = TrainingJob(tmp_path / kind, {**columns, "y": y}, {"m": (build, {})}, encoding, **settings)
    dense, sparse = (job.train_here().models()["m"] for job in jobs.values())
    assert sparse["rows_per_epoch"] == [263, 263]
    assert sparse["validation"]["loss"] == pytest.approx(dense["validation"]["loss"], rel=1e-5)
    assert sparse["validation"]["loss"] < sparse["history"][0]["validation"]["loss"]
    for ours, theirs in zip(*(job.weights("m") for job in jobs.values()), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_million_wide_input_stays_sparse_and_the_default_model_stays_small(tmp_path):
    encoding = Encoding([column_of("x", "sparse", shape=[10**6])], column_of("y", "number"))
    network, feeder = Network.build(Recipe("m", "mlp", {}, "", 0, 1), encoding, tmp_path), Feeder(encoding)
    x, _ = feeder.batch(network, feeder.sample(), 0, training=True)
    assert isinstance(tf.nest.flatten(x)[0], tf.SparseTensor) and network.model.count_params() < 4.1e6


@pytest.mark.parametrize("mask", ["inputs['x_mask']", "None"])
def test_padding_counts_neither_in_the_loss_nor_in_the_scores(tmp_path, mask):
    (tmp_path / "models.py").write_text(
        builder(f"""
            steps = layers.SimpleRNN(2, return_sequences=True)(inputs["x"], mask={mask})
            model = keras.Model(inputs, layers.Dense(outputs, bias_initializer="ones")(steps))
            model.compile("sgd", "mse")
            return model
        """)
    )
    encoding = Encoding(
        [column_of("x", "sequence", shape=[9])], column_of("y", "sequence", shape=[9], mean=3.0, spread=2.0)
    )
    network, feeder = Network.build(Recipe("m", "models.py:build", {}, "", 0, 1), encoding, tmp_path), Feeder(encoding)
    rows = [[1.0], [2.0, 5.0, 3.0], [], [7.0, 1.0]]
    stored = {name: values for column in encoding.columns for name, values in column.store(pa.array(rows)).items()}
    predicted, scores = network.predict(encoding.inputs(stored), 4), Scores(Scoring(encoding))
    errors = np.concatenate([guess[: len(row), 0] - row for guess, row in zip(predicted, rows, strict=True)])
    scores.add(predicted, Labels.of(stored, encoding))
    step = tf.function(lambda block: network.model.test_step(feeder.batch(network, block, 0, training=False)))
    assert scores.result() == pytest.approx({"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}, 1e-5)
    assert float(step(feeder.block(stored, 1))["loss"]) == pytest.approx(np.mean(errors**2) / 4, rel=1e-5)


def test_weights_train_as_they_do_in_keras_fit(tmp_path):
    rows, class_weight = blobs(50), [0.2, 1.0, 5.0]
    own = np.random.default_rng(1).uniform(0, 2, 50).astype(np.float32)
    encoding = replace(CLASSES, weight=column_of("w", "weight"), class_weights=class_weight)
    settings = {"epochs": 3, "batch_size": 50, "xla": False}
    job = TrainingJob(tmp_path, {"x": rows["x"], "w": own, "y": rows["y"]}, {"m": ("mlp", {})}, encoding, **settings)
    trained, plain, reference = job.train_here().weights("m"), job.network(), job.network()
    plain.model.fit(rows["x"], rows["y"], 50, 3, 0, sample_weight=own * np.take(class_weight, rows["y"]))
    loaded = in_memory.load_rows(Location.of(tmp_path / "data" / "train"), encoding, 50, 0)
    in_memory.fit(reference, loaded, in_memory.Schedule(3, 50, False, lambda epoch: None))
    for expected, *found in zip(plain.model.get_weights(), trained, reference.model.get_weights(), strict=True):
        np.testing.assert_allclose(found, [expected] * 2, atol=2e-5)
    losses = np.asarray(keras.losses.sparse_categorical_crossentropy(rows["y"], plain.model(rows["x"]), True))
    scores = job.models()["m"]["validation"]
    assert (scores["loss"], scores["log_loss"]) == pytest.approx((np.mean(losses * own), losses.mean()), rel=1e-4)
    weighted = np.average(losses, weights=own * np.take(class_weight, rows["y"]))
    assert scores[deciding_score(encoding)] == pytest.approx(weighted, rel=1e-4)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def test_images_of_any_mode_format_and_rotation_give_the_same_pixels():
    grey = np.zeros((32, 64), np.uint8)
    grey[:, 32:] = 255
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    clear = Image.fromarray(np.dstack([np.zeros((32, 64, 3), np.uint8), 255 - grey]))
    files = [
        *(saved(image, kind) for kind in ("PNG", "GIF", "BMP", "TIFF", "JPEG")),
        saved(image.convert("P"), "PNG"),
        saved(image.convert("1"), "PNG"),
        saved(image.convert("CMYK"), "JPEG"),
        saved(image.resize((320, 320), Image.Resampling.NEAREST), "WEBP", lossless=True),
        saved(Image.fromarray(grey.astype(np.uint16) * 255 + 255), "PNG"),
        saved(clear, "PNG"),
        *(saved(image.rotate(90, expand=True), kind, exif=turned) for kind in ("JPEG", "PNG", "TIFF")),
    ]
    for shape in ([4, 8, 3], [4, 8]):
        pixels, faults = images.decode_all([*files, None, files[4][:-30]], shape)
        assert list(faults) == [len(files) + 1] and not pixels[-2:].any()
        assert pixels[:-2, :, :3].max() < 8 and pixels[:-2, :, 5:].min() > 247
    assert {images.describe(file) for file in files[-3:] + files[:7]} == {(32, 64, False)}


def test_the_hash_is_the_documented_one_and_spreads_evenly():
    def mixed(value):
        value = (value + 0x9E3779B97F4A7C15) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    keys = ["ab", "", "ba", "é" * 300]
    expected = [mixed(sum(mixed(256 * i + byte) for i, byte in enumerate(k.encode())) % 2**64) % 1000 for k in keys]
    assert buckets(pa.array(["skipped", *keys]).slice(1), 1000).tolist() == expected
    counts = np.bincount(buckets(pa.array(np.arange(100_000)).cast(pa.string()), 1024))
    assert counts.var() == pytest.approx(counts.mean(), rel=0.2)


def test_a_time_is_the_same_in_every_spelling():
    cells = ["1970-01-02T12:00:00Z", "1970-01-02 14:00+02:00", "1970-01-02 12:00:00.000000001", "2 Jan 1970 12:00"]
    cells += [pd.Timestamp("1970-01-02 07:00", tz="America/New_York"), np.datetime64("1970-01-02T12:00"), None, "NA"]
    values = column_of("t", "time").raw(pd.Series(cells, dtype=object))
    np.testing.assert_array_equal(days(values, "t"), [1.5] * 6 + [np.nan] * 2)


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        (column_of("c", "number", spelling="comma"), ["1.234", "2,5"], [1234, 2.5]),
        (column_of("c", "category", "text", values=["007", "1.10"]), [1.1, 7, 8], [2, 1, 0]),
        (column_of("c", "category", "text", values=["no", "yes"]), ["Yes", "NO "], [2, 1]),
        (column_of("c", "category", "boolean", values=["false", "true"]), ["Yes", "F"], [2, 1]),
    ],
)
def test_a_text_files_values_are_served_as_pandas_reads_them(column, cells, expected):
    assert column.encode(column.raw(pd.Series(cells)))["c"].ravel().tolist() == expected
