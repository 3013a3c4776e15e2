"""`split.column`, and features that share a `vocabulary`."""

import numpy as np
import pandas as pd
import pytest

from support.projects import materialized, project, table, whole
from trimtab import InputError, open_dataset
from trimtab.dataset.format.layout import SPLITS
from trimtab.spec.loading import load_pipeline

SHARED = {"item": {"vocabulary": "items"}, "history": {"kind": "sequence", "vocabulary": "items"}}


def written(spark, folder, frame, **settings):
    file = project(folder, source={"path": "d.parquet"}, **settings)
    frame.to_parquet(folder / "d.parquet", index=False)
    made, output, _ = materialized(spark, file)
    return made.encoding, {name: whole(open_dataset(output / name)) for name in SPLITS}


def test_a_column_decides_the_splits_and_a_row_that_moves_keeps_its_id(spark, tmp_path):
    frame, ids = table(60)[["x", "y"]].assign(x=np.arange(60) + 0.5), []
    for turn in (0, 1):
        frame["fold"] = np.roll(np.repeat(SPLITS, [37, 12, 11]), 20 * turn)
        encoding, splits = written(spark, tmp_path / str(turn), frame, split={"column": "fold"})
        [x] = encoding.features
        found = {name: np.round(x.own_units(rows["x"]) - 0.5).astype(int) for name, rows in splits.items()}
        assert {name: sorted(rows) for name, rows in found.items()} == {
            name: list(frame.index[frame["fold"] == name]) for name in SPLITS
        }
        ids.append({row: id_ for name in SPLITS for row, id_ in zip(found[name], splits[name]["_row_id"], strict=True)})
    assert ids[0] == ids[1]


@pytest.mark.parametrize(("value", "words"), [("val", "holds 'val'"), (None, "has a missing value")])
def test_a_value_that_names_no_split_is_refused(spark, tmp_path, value, words):
    frame = table(4)[["x", "y"]].assign(fold=[*SPLITS, value])
    with pytest.raises(InputError, match=f"split.column: 'fold' {words}. Each value must be train, validation or test"):
        written(spark, tmp_path, frame, split={"column": "fold"})


def test_features_with_one_vocabulary_give_a_value_one_id_from_training_rows_alone(spark, tmp_path):
    rows = [(7, [9, 9, 8]), (8, [9, 5]), (7, [6]), (5, [7, 9, 8]), (44, [44, 7]), (9, [9, 44])]
    frame = pd.DataFrame(rows, columns=["item", "history"]).assign(
        y=[0, 1] * 3, fold=["train"] * 3 + ["train", *SPLITS[1:]]
    )
    features = {**SHARED, "item": {"vocabulary": "items", "max_values": 4}}
    encoding, splits = written(spark, tmp_path, frame, features=features, split={"column": "fold"})
    assert [(f.kind, f.vocabulary, f.values) for f in encoding.features] == [
        (kind, "items", ["9", "7", "8", "5"]) for kind in ("category", "sequence")
    ]
    assert splits["test"]["item"].tolist() == [1] and splits["test"]["history"].tolist() == [[1, 0, 0]]
    assert splits["validation"]["item"].tolist() == [0] and splits["validation"]["history"].tolist() == [[0, 2, 0]]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"features": SHARED}, "hold float and integer values"),
        ({"features": ["item", "fold"], "split": {"column": "fold"}}, "'fold' is also a feature"),
    ],
)
def test_columns_that_do_not_suit_are_refused(spark, tmp_path, settings, words):
    frame = pd.DataFrame({"item": [1.0], "history": [[1]], "fold": "train", "y": 1})
    with pytest.raises(InputError, match=words):
        written(spark, tmp_path, frame, **settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"split": {"column": "fold", "time": "at"}}, "time and column are both given"),
        ({"split": {"column": "fold", "test": 0.3}}, "Remove test"),
        ({"features": {"x": {"kind": "number", "vocabulary": "v"}}}, "vocabulary is for a category"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        load_pipeline(project(tmp_path, **settings))
