"""Frames on their way into a run, and through a model."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

import trimtab
from support.projects import whole
from support.served_models import OTHERS, SCALARS, png, write_untrained
from trimtab.errors import InputError
from trimtab.ingest.spark.session import session_beside
from trimtab.notebook.frames import stored
from trimtab.notebook.packed_model import PackedModel
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location


def test_a_pandas_frame_is_written_with_its_values_and_its_arrays_types(tmp_path):
    pixels = np.arange(50 * 6, dtype=np.uint8).reshape(50, 2, 3)
    frame = pd.DataFrame({"id": range(50), "pixels": list(pixels), "word": pd.Categorical(["a", "b"] * 25)})
    frame["seen"] = pd.date_range("2026-01-01", periods=50)
    rows = whole(trimtab.write_dataset(frame.set_axis(range(100, 150)), tmp_path / "rows"))
    order = rows["id"]
    assert set(rows) == set(frame) and sorted(order) == list(range(50)) != list(order)
    assert rows["pixels"].dtype == np.uint8 and np.array_equal(rows["pixels"], pixels[order])
    assert list(rows["word"]) == list(frame["word"][order]) and np.array_equal(rows["seen"], frame["seen"][order])
    assert list(whole(trimtab.write_dataset(frame, tmp_path / "kept", shuffle=False))["id"]) == list(range(50))
    with pytest.raises(InputError, match="never overwrites"):
        trimtab.write_dataset(frame, tmp_path / "rows")


def test_a_mapping_is_a_pipeline_file_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"name": "a", "source": tmp_path / "x.csv", "label": "y", "task": "regression", "exclude": ("id",)}
    pipeline = load_pipeline(settings, {"train.epochs": 2})
    assert (pipeline.folder, pipeline.exclude, pipeline.train.epochs) == (tmp_path, ["id"], 2)
    assert "train" not in settings
    with pytest.raises(InputError, match=r"x\.csv does not exist"):
        trimtab.run(settings)


def test_only_the_same_rows_get_the_folder_of_an_earlier_frame(spark, tmp_path):
    rows, parent = spark.range(0, 9, numPartitions=2).selectExpr("id", "null AS nothing"), Location.of(tmp_path)
    first, moved, other = (stored(one, parent, True) for one in (rows, rows.coalesce(1), rows.replace(3, 30, "id")))
    assert first == moved != other and len(parent.children()) == 2
    small = pd.DataFrame({"id": [1, 2]})
    assert stored(small, parent, True) == stored(small.copy(), parent, True) != stored(small + 1, parent, True)


def test_a_session_beside_the_users_has_our_settings_and_changes_none_of_theirs(spark):
    theirs, pipeline = (
        spark.newSession(),
        load_pipeline({"name": "a", "source": __file__, "label": "y", "task": "regression"}),
    )
    for key, value in {"session.timeZone": "Asia/Tokyo", "ansi.enabled": "false", "shuffle.partitions": "3"}.items():
        theirs.conf.set(f"spark.sql.{key}", value)
    before = theirs.conf.getAll
    with session_beside(theirs, pipeline) as ours:
        found = [
            ours.conf.get(f"spark.sql.{key}") for key in ("session.timeZone", "ansi.enabled", "shuffle.partitions")
        ]
    assert found == ["UTC", "true", "3"] and theirs.conf.getAll == before


def test_transform_is_lazy_and_gives_what_predict_does_in_any_zone(spark, tmp_path):
    model = PackedModel.of_folder(Location.of(write_untrained(tmp_path / "model", SCALARS + OTHERS)))
    # New York's clocks show half past one at both of these times.
    times = [datetime(2026, 11, 1, hour, 30, tzinfo=UTC) for hour in (5, 6)]
    rest = 2, True, [[1.0, 0.0], [0.0, 1.0]], [1.0, 2.0], Vectors.sparse(5, {1: 2.0}), png()
    cells = [*((3.0, "007", time, *rest) for time in times), (None,) * 9]
    names = [feature.name for feature in SCALARS + OTHERS]
    expected = model.predict(pd.DataFrame(cells, columns=names, index=[7, 8, 9]))
    assert list(expected.index) == [7, 8, 9] and expected["probability_yes"].nunique() == 3

    session = spark.newSession()
    frame = session.createDataFrame(cells, names).coalesce(1)
    without_zone = frame.withColumn("seen", frame["seen"].cast("timestamp_ntz"))
    for zone, rows in (("America/New_York", frame), ("GMT+05:30", without_zone)):
        session.conf.set("spark.sql.session.timeZone", zone)
        scored = model.transform(rows, "new_")
        assert scored.schema.fields[:9] == rows.schema.fields
        found = scored.select(scored.columns[9:]).toArrow().to_pandas().set_axis(expected.index)
        pd.testing.assert_frame_equal(found, expected.add_prefix("new_"), rtol=0, atol=1e-7)

    model.transform(frame.where("raise_error('not lazy') IS NULL"), "")
    with pytest.raises(InputError, match="lack the column 'floor'"):
        model.transform(frame.drop("floor"), "")
    with pytest.raises(InputError, match=r"'prediction' already.*prefix="):
        model.transform(frame.withColumn("Prediction", frame["code"]), "")
    with pytest.raises(InputError, match="lack the column 'code'"):
        model.predict(pd.DataFrame({"x.1": [1.0]}))
