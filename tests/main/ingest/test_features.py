"""Each kind of feature, from a Spark table through training and the checks to the served model."""

import base64
import io
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import keras
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow.pyfunc import scoring_server
from PIL import Image
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.mllib import linalg as mllib
from pyspark.sql import types as T

from support.projects import AS_OF, materialized, project, table, whole
from support.served_models import scan_model
from trimtab import InputError, open_dataset
from trimtab.compare.seen_rows import seen_rows
from trimtab.dataset import label_mix
from trimtab.dataset.format.layout import SPLITS
from trimtab.dataset.shards import Order
from trimtab.ingest.fitting import fitters
from trimtab.ingest.fitting.encoding import aligned, carried_over
from trimtab.ingest.fitting.statistics import ColumnStatistics
from trimtab.ingest.materialize import materialize
from trimtab.ingest.selection import select_columns
from trimtab.metrics.gains import by_slice, compared
from trimtab.metrics.scores import Labels, Scores, Scoring
from trimtab.models.predictions import score_model
from trimtab.models.saved_model import SavedModel
from trimtab.parity.reference import in_memory
from trimtab.runs.held_out import HeldOut
from trimtab.scans.any_model import scan as scan_alone
from trimtab.scans.data import scan_splits
from trimtab.scans.entry import ModelRequest
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.tracking.model_folder import write_model_folder
from trimtab.training.feeding import Feeder

ROWS, START = 120, datetime(2026, 1, 5, tzinfo=UTC)


def picture(grey, size=(9, 7), kind="PNG"):
    buffer = io.BytesIO()
    Image.new("RGB", size, (grey, grey, 0)).save(buffer, kind)
    return buffer.getvalue()


def vector(i, vectors=Vectors):
    return vectors.dense([0, i, 0, 0, 2]) if i % 2 else vectors.sparse(5, {1: i, 4: 2})


def scan(made, folder):
    return scan_splits({name: open_dataset(folder / name) for name in SPLITS}, made.encoding, made.first_bad_rows)


COLUMNS = {
    "id": (T.LongType(), lambda i: i),
    "Clicks ": (VectorUDT(), vector),
    "old": (mllib.VectorUDT(), lambda i: vector(i, mllib.Vectors)),
    "as_tensor": (VectorUDT(), vector),
    "steps": (T.ArrayType(T.DoubleType()), lambda i: [float(i + k) for k in range(i % 5)]),
    "pairs": (T.ArrayType(VectorUDT()), lambda i: [Vectors.sparse(2, {1: k}) for k in range(i % 6)]),
    "words": (T.ArrayType(T.StringType()), lambda i: ["a", "a", "b"][: i % 4]),
    "photo": (T.BinaryType(), lambda i: picture(i, (9 + i % 3, 7))),
    "at": (T.TimestampType(), lambda i: START + timedelta(hours=6 * i)),
    "day": (T.DateType(), lambda i: START.date() + timedelta(i)),
    "user": (T.StringType(), lambda i: f"u{i}"),
    "w": (T.DoubleType(), lambda i: i % 3 / 2),
    "y": (T.ArrayType(T.DoubleType()), lambda i: [2.0 * (i + k) for k in range(i % 5)]),
}
FEATURES = {
    "id": {"scale": "none"},
    "clicks": None,
    "old": "sparse",
    "as_tensor": "tensor",
    "steps": {"scale": "none"},
    "pairs": {"kind": "sequence", "length": 3, "keep": "last", "scale": "none"},
    "words": None,
    "photo": {"kind": "image", "shape": [4, 6, 3]},
    "at": None,
    "day": None,
    "user": {"max_values": 5, "hash_buckets": 7},
}
GAPPY_ROW = 7


def source_rows():
    rows = [{name: make(i) for name, (_, make) in COLUMNS.items()} for i in range(ROWS)]
    rows[GAPPY_ROW] |= dict.fromkeys(COLUMNS.keys() - {"id", "w", "y", "steps"})
    return rows


@pytest.fixture(scope="module")
def everything(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    schema = T.StructType([T.StructField(name, kind) for name, (kind, _) in COLUMNS.items()])
    spark.createDataFrame(source_rows(), schema).coalesce(1).write.parquet(str(folder / "d.parquet"))
    file = project(folder, source="d.parquet", task="regression", features=FEATURES, sample_weight="W")
    return materialized(spark, file)


def test_every_kind_is_stored_and_fed_as_the_source_has_it(everything):
    made, folder, said = everything
    encoding = Encoding.from_json(json.loads(json.dumps(made.encoding.to_json())))
    splits = [whole(open_dataset(folder / name)) for name in SPLITS]
    stored = {name: np.concatenate([split[name] for split in splits]) for name in splits[0]}
    fed = encoding.inputs(stored)
    assert scan(made, folder).passed
    assert made.filled == dict.fromkeys(FEATURES.keys() - {"id", "steps"}, 1)
    assert made.cut == {"pairs": 40} and any("40 rows are cut to their last 3 steps" in line for line in said)
    assert (encoding.label.kind, encoding.label.follows) == ("sequence", "steps")
    assert set(fed["user"].ravel()) == set(range(1 + 5 + 7))
    for row, i in enumerate(stored["id"].astype(int)):
        if i == GAPPY_ROW:
            assert not any(fed[name][row].any() for name in ("as_tensor", "pairs_mask", "words", "photo", "at", "user"))
            assert not len(stored["clicks_values"][row])
            continue
        for name in ("clicks", "old"):
            entries = dict(zip(stored[f"{name}_indices"][row], stored[f"{name}_values"][row], strict=True))
            assert entries == ({1: i, 4: 2} if i else {4: 2})
        assert fed["as_tensor"][row].tolist() == [0, i, 0, 0, 2]
        assert fed["steps"][row, :, 0].tolist() == [(i + k) * (k < i % 5) for k in range(4)]
        assert fed["steps_mask"][row].tolist() == stored["y_mask"][row].tolist() == [k < i % 5 for k in range(4)]
        assert fed["pairs"][row][fed["pairs_mask"][row]].tolist() == [[0, k] for k in range(i % 6)][-3:]
        assert fed["words"][row].tolist() == [*[1, 1, 2][: i % 4], 0, 0, 0][:3]
        assert stored["photo"][row] == picture(i, (9 + i % 3, 7))
        np.testing.assert_allclose(fed["photo"][row], np.full((4, 6, 3), [i, i, 0]) / 255, atol=1e-6)
        np.testing.assert_allclose(fed["at"][row, 1:3], [np.sin(i * np.pi / 2), np.cos(i * np.pi / 2)], atol=1e-6)
        assert stored["W"][row] == i % 3 / 2
    assert (
        sum(label_mix.measure(open_dataset(folder / "train"), encoding.label, 1).shard_counts[0]) == made.rows["train"]
    )


@pytest.mark.parametrize("build", ["linear", "mlp", "cnn"])
def test_the_stream_and_the_reference_give_a_built_in_model_the_same_loss(everything, build):
    encoding, folder = everything[0].encoding, everything[1] / "train"
    network, feeder = Network.build(Recipe("m", build, {}, "", 0, 1), encoding, folder), Feeder(encoding)
    network.model.set_weights([weight + 0.01 for weight in network.model.get_weights()])
    rows = in_memory.load_rows(Location.of(folder), encoding, 1000, 0)
    block = feeder.block(next(open_dataset(folder).chunks([60], feeder.names, Order())), 3)
    losses = []
    for batch in (feeder.batch(network, block, 2, True), rows.for_keras(network, slice(40, 60), True)):
        x, y, weights = keras.tree.map_structure(keras.ops.convert_to_tensor, batch)
        losses.append(float(network.model.compute_loss(x, y, network.model(x), weights)))
    assert losses[0] == pytest.approx(losses[1], rel=1e-5) and losses[0] > 0


def test_a_comparison_scores_raw_rows_of_every_kind_as_training_scores_the_stored_ones(everything, tmp_path):
    encoding, folder = everything[0].encoding, everything[1]
    recipe, splits = Recipe("m", "mlp", {}, "", 0, 1), {name: open_dataset(folder / name) for name in SPLITS}
    network = Network.build(recipe, encoding, folder)
    write_model_folder(Location.of(tmp_path), recipe, encoding, network.model.get_weights(), folder, [])
    held = HeldOut.of(open_dataset(folder / "raw" / "test"), splits["test"], encoding)
    scored, scores, stored = (
        score_model(SavedModel(tmp_path), held, "rmse"),
        Scores(Scoring(encoding)),
        whole(splits["test"]),
    )
    scores.add(network.predict(encoding.inputs(stored), 8), Labels.of(stored, encoding))
    for metric, expected in scores.result().items():
        assert compared(metric, scored, None, 0.95)["new"] == pytest.approx(expected, rel=1e-5)

    scalars = held.scalars(held.raw.columns[1:])
    assert list(scalars) == ["id", "at", "day", "user", "W"]
    assert {part["column"] for part in by_slice(scalars, "rmse", scored, scored, 0.95)} == set(scalars)
    # Under other ids, its rows are known by their content.
    names, renumbered = {f.name: f.name for f in encoding.features}, replace(held, ids=held.ids + 1)
    other = {**splits, "train": splits["test"], "test": splits["validation"]}
    assert not seen_rows(renumbered, splits, encoding, names).any()
    assert seen_rows(renumbered, other, encoding, names).all()


def test_the_served_model_takes_every_kind_from_pandas_and_as_json(everything, tmp_path):
    encoding, folder, recipe = everything[0].encoding, everything[1], Recipe("m", "mlp", {}, "", 0, 1)
    network = Network.build(recipe, encoding, folder)
    write_model_folder(Location.of(tmp_path / "m"), recipe, encoding, network.model.get_weights(), folder, [])
    model = mlflow.pyfunc.load_model(str(tmp_path / "m"))
    assert "pillow==" in (tmp_path / "m" / "requirements.txt").read_text().lower()
    raw, stored = (whole(open_dataset(path / "validation")) for path in (folder / "raw", folder))
    assert scan_model(model, encoding.raw_frame(raw), stored, 8).passed
    for data in (None, str(folder / "raw/validation")):
        assert scan_alone(ModelRequest(str(tmp_path / "m"), Location.of(tmp_path), data)).passed

    stored = whole(open_dataset(folder / "train"))
    ids = stored["id"].astype(int)
    expected = np.concatenate(
        [row[: i % 5, 0] for i, row in zip(ids, network.predict(encoding.inputs(stored), 256), strict=True)]
    )

    def plain(value):
        if hasattr(value, "toArray"):
            sparse = hasattr(value, "indices")
            return (
                {"size": 5, "indices": [4, 1], "values": [2, value[1]]} if sparse and len(value) == 5 else list(value)
            )
        return base64.b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()

    rows = np.array(source_rows())[ids].tolist()
    body = json.dumps({"dataframe_records": rows}, default=plain)
    answer = scoring_server.invocations(body, "application/json", model, model.metadata.get_input_schema())
    from_file = pd.read_parquet(folder.parent / "d.parquet").iloc[ids].rename(columns={"Clicks ": "clicks"})
    for predicted in (
        model.predict(pd.DataFrame(rows))["prediction"],
        model.predict(from_file)["prediction"],
        [row["prediction"] for row in json.loads(answer.response)["predictions"]],
    ):
        np.testing.assert_allclose(np.concatenate(list(predicted)), expected, rtol=1e-4)
    one = pd.DataFrame(source_rows()[3:4])
    for name, cell, message in [
        ("photo", b"text", "'photo' has a broken image in row 0"),
        ("photo", "cat.png", "is not base64"),
        ("old", [1.0, 2.0], "width 2, where 5 is needed"),
        ("old", {"indices": [5], "values": [1]}, "the index 5, but its width is 5"),
        ("steps", [1.0, None], "'steps' is missing or not finite in row 0"),
        ("at", "soon", "'at' must hold times"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(one.assign(**{name: [cell]}))


def test_the_scan_finds_nulls_inside_lists_bad_weights_and_broken_images(spark, tmp_path):
    columns = {
        "photo": [picture(i)[: 50 if i == 11 else None] for i in range(60)],
        "words": [["a", None if i == 22 else "b"] for i in range(60)],
        "steps": [[1, None] if i == 33 else [1] * (i % 3) for i in range(60)],
        "fixed": [[1, None if i == 34 else 2] for i in range(60)],
        "clicks": [{"size": 9, "indices": [3], "values": [None if i == 35 else 1.0]} for i in range(60)],
        "w": [{44: -1.0, 45: None, 46: np.inf}.get(i, 1.0) for i in range(60)],
        "y": [i % 2 for i in range(60)],
    }
    pq.write_table(pa.table(columns), tmp_path / "d.parquet")
    features = {"photo": "image", **dict.fromkeys(["words", "steps", "fixed", "clicks"])}
    settings = {"features": features, "sample_weight": "w", "class_weight": {1.0: 3}}
    made, folder, _ = materialized(spark, project(tmp_path, source="d.parquet", **settings))
    verdict = scan(made, folder)
    assert made.encoding.features[0].shape == [7, 9, 3] and made.encoding.class_weights == [1, 3]
    assert {(f["column"], f["fault"], f["rows"]) for f in verdict.details["findings"]} == {
        ("photo", "a broken image", 1),
        ("words", "a null inside a list", 1),
        *((name, "NaN", 1) for name in ("steps", "fixed", "clicks")),
        *(("w", fault, 1) for fault in ("a negative weight", "a missing weight", "infinity")),
    }
    assert [row for _, row in made.first_bad_rows.values()] == [11, 22, 33]


def test_a_broken_file_in_a_folder_of_images_is_named(spark, tmp_path):
    for i in range(40):
        (tmp_path / "in" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / "ab"[i % 2] / f"{i}.jpg").write_bytes(
            picture(i, (300, 200), "JPEG")[: -9 if i == 5 else None]
        )
    made, folder, _ = materialized(spark, project(tmp_path, source={"path": "in", "format": "images"}, label="label"))
    assert [(f.name, f.kind, f.shape) for f in made.encoding.features] == [("image", "image", [85, 128, 3])]
    assert "first bad row in the source is b/5.jpg" in scan(made, folder).message


def test_categories_hash_beyond_the_cap_and_numbers_among_text_are_pointed_out(spark, tmp_path):
    frame = table(14_000).assign(user=lambda f: "u" + f["id"].astype(str), capped=lambda f: f["user"])
    frame["amount"] = np.where(frame["id"] % 5, "not asked", frame["x"].round().astype(str))
    features = {"user": None, "capped": {"max_values": 10_000}, "amount": None}
    frame.to_parquet(tmp_path / "d.parquet")
    made, _, said = materialized(
        spark, project(tmp_path, source="d.parquet", features=features, class_weight="balanced")
    )
    assert [(len(f.values), f.hash_buckets) for f in made.encoding.features[:2]] == [(10_000, 16_384), (10_000, 0)]
    assert any("'amount' looks like numbers, but holds text such as 'not asked'" in line for line in said)
    shares = np.multiply(made.encoding.class_weights, made.encoding.class_counts)
    assert shares == pytest.approx([made.rows["train"] / 2] * 2)


def test_a_warm_start_keeps_the_earlier_encoding(spark, tmp_path):
    features = [
        column_of("steps", "sequence", shape=[2], fill=0.0),
        column_of("colour", "category", "text", fill=0, values=["pink", "red"], stored_as="int32"),
        column_of("id", "number", fill=0.0, mean=10.0, spread=0.5),
    ]
    earlier = Encoding(features, column_of("y", "class", "text", values=["maybe", "no", "yes"], stored_as="int32"))
    frame = table(100).assign(steps=[[1.0, 2.0, 3.0]] * 100)
    frame.to_parquet(tmp_path / "d.parquet")
    pipeline = load_pipeline(project(tmp_path, source="d.parquet", exclude=["x", "count"], class_weight={"maybe": 4}))
    encoding, made = materialize(
        spark, pipeline, AS_OF, *(Location.of(tmp_path / name) for name in "or"), print, earlier
    )
    rows = whole(open_dataset(tmp_path / "o" / "train"))
    source = frame.loc[(rows["id"] / 2 + 10).astype(int)]
    assert encoding.features == [replace(one, unit="") for one in features] and made["cut"] == {"steps": 100}
    assert np.array_equal(rows["colour"], 2 * (source["colour"] == "red"))
    assert np.array_equal(rows["y"], 1 + (source["y"] == "yes"))
    assert (encoding.class_counts, encoding.class_weights) == (np.bincount(rows["y"]).tolist(), [4, 1, 1])
    for change, message in [
        ({"label": replace(earlier.label, values=["a", "no", "yes"])}, "the earlier model has no class 'a'"),
        ({"features": [*features[:2], column_of("id", "category")]}, "'id' is of kind category, but .* kind number"),
    ]:
        with pytest.raises(InputError, match=f"warm_start: {message}"):
            carried_over(earlier, replace(encoding, **change), None)
    with pytest.raises(InputError, match="warm_start: the earlier model needs the feature 'steps'"):
        aligned(selected({"id": T.LongType()}), earlier)


def test_no_row_of_a_sequence_is_cut_unless_a_length_is_set():
    def fitted(longest, **settings):
        column, _ = selected({"s": T.ArrayType(T.DoubleType())}, features={"s": {"kind": "sequence", **settings}})
        return fitters.sequence(column, ColumnStatistics(lengths=[1, longest], step_shapes=[[]]), print).shape

    assert (fitted(1500), fitted(20_000, length=50)) == ([1500], [50])
    with pytest.raises(InputError, match=r"up to 20,000 steps.*Set features\.s\.length"):
        fitted(20_000)


def selected(columns, **settings):
    schema = T.StructType([T.StructField(name, kind) for name, kind in {"y": T.LongType(), **columns}.items()])
    return select_columns(
        Pipeline(name="t", source="d.csv", **{"label": "y", "task": "regression", **settings}), schema
    )


def test_names_resolve_across_case_spaces_and_unicode_form():
    columns = dict.fromkeys([" Cafe\u0301", "a", "A", "ID"], T.LongType())
    assert [c.index for c in selected(columns, features=["café", "A"], label="Y ")] == [1, 3, 0]
    assert [c.index for c in selected(columns, exclude=["id", "a"])] == [1, 3, 0]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"ab": T.LongType(), "AB": T.LongType()}, {"features": ["Ab"]}, "'Ab' could be 'ab' or 'AB'"),
        ({}, {"features": ["Y"]}, "'Y' and 'y' both name the column 'y'"),
        ({"m": T.MapType(T.StringType(), T.LongType())}, {}, "'m' has type map<string,bigint>.*Add it to exclude"),
        ({"m": T.ArrayType(T.DateType())}, {}, "'m' has type array<date>"),
        ({"m": T.BinaryType()}, {}, "'m' has type binary.*as an image"),
        ({"m": T.StringType()}, {"features": {"m": "image"}}, "type string cannot be an image"),
        ({"m": T.DateType(), "x": T.LongType()}, {"sample_weight": "m"}, "sample_weight: 'm' has type date"),
    ],
)
def test_a_column_that_cannot_be_used_is_named_with_its_type(columns, settings, message):
    with pytest.raises(InputError, match=message):
        selected(columns, **settings)
