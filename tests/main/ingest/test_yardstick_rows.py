"""What materialize writes for the yardsticks: a sample of raw training rows, the baseline and the groups."""

import numpy as np
import pytest

from support.projects import materialized, project, table, whole
from trimtab import InputError, open_dataset
from trimtab.ingest import materialize, writing
from trimtab.preflight.source import describe
from trimtab.spec.loading import load_pipeline


def test_raw_rows_have_a_training_sample_the_baseline_and_the_groups(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(materialize, "_MOST_SAMPLED_ROWS", 200)
    monkeypatch.setattr(writing, "FILE_BYTES", 8000)
    frame = table(1200).assign(user=lambda f: f["id"] // 4, old=lambda f: f["id"] / 2000)
    settings = {
        "source": {"path": "data.csv", "test": "test.csv"},
        "features": {"id": "number", "x": None, "colour": None},
        "split": {"group": "user"},
    }
    frame[1000:].to_csv(tmp_path / "test.csv", index=False)
    _, folder, _ = materialized(spark, project(tmp_path, frame[:1000], baseline="1 - old", **settings))
    sample = whole(open_dataset(folder / "raw/train"))
    assert list(sample) == ["_row_id", "id", "x", "colour", "y"] and 160 < len(sample["x"]) < 240
    assert set(sample["_row_id"]) < set(whole(open_dataset(folder / "train"))["_row_id"])
    np.testing.assert_allclose(sample["x"], frame["x"][sample["id"]])
    for split in ("validation", "test"):
        raw = whole(open_dataset(folder / "raw" / split))
        np.testing.assert_allclose(raw["_baseline"], 1 - raw["id"] / 2000)
        assert len(set(zip(raw["_group"], raw["id"] // 4, strict=True))) == len(set(raw["_group"])) == len(raw["x"]) / 4


def test_a_baseline_changes_no_row_id(spark, tmp_path):
    frame = table(200).drop(columns="id")
    _, plain, _ = materialized(spark, project(tmp_path, frame), "plain")
    _, folder, _ = materialized(spark, project(tmp_path, baseline="IF(x > 50, 'yes', 'no')"))
    raw = whole(open_dataset(folder / "raw/test"))
    assert np.array_equal(raw["_row_id"], whole(open_dataset(plain / "test"))["_row_id"])
    assert np.array_equal(raw["_baseline"] == "yes", raw["x"] > 50)
    with pytest.raises(InputError, match="baseline: it gives 'blue', which is no class of 'y'"):
        materialized(spark, project(tmp_path, baseline="colour"), "bad")


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("cuont + 1", "baseline: .*`cuont`"),
        ("count +", "baseline: Syntax error"),
        ("colour", "baseline: its type is string, but it must give a number"),
        ("X", "baseline: 'X' is the label itself"),
    ],
)
def test_check_refuses_a_bad_baseline(spark, tmp_path, baseline, message):
    file = project(tmp_path, table(50), label="x", task="regression", baseline=baseline)
    with pytest.raises(InputError, match=message):
        describe(spark, load_pipeline(file))
