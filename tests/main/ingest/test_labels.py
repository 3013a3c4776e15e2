"""Several labels, tags and one-hot vectors, from the source to the datasets."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

from support.labelled_rows import TOPICS, visits
from support.projects import materialized, project, whole, write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.format.layout import SPLITS
from trimtab.ingest.fitting.encoding import aligned
from trimtab.ingest.fitting.heads import carry_labels
from trimtab.ingest.labels import values_of, with_hot_widths
from trimtab.ingest.selection import select_columns
from trimtab.ingest.spark.names import positional
from trimtab.scans.data import scan_splits
from trimtab.serving import Encoding
from trimtab.spec.loading import load_pipeline

LABELS = {"click": "classification", "spend": "regression", "topics": "multilabel", "size": "classification"}


def pipeline_of(**settings):
    return load_pipeline({"name": "a", "source": "d.parquet", **settings})


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("shop"), visits(400, lacking=0.5).assign(n=np.arange(400.0))
    frame.to_parquet(folder / "data.parquet")
    features = {"n": {"kind": "number", "scale": "none"}}
    file = project(folder, source="data.parquet", label="", task=None, labels=LABELS, features=features)
    made, output, _ = materialized(spark, file)
    return frame, made, {name: open_dataset(output / name) for name in SPLITS}


def test_a_row_is_dropped_only_if_it_lacks_every_label(shop):
    frame, made, splits = shop
    lacks = frame[list(LABELS)].isna()
    kept = lacks[~lacks.all(axis=1)]
    assert made.dropped == {"click and spend and topics and size": len(frame) - len(kept)} and len(kept) < len(frame)
    assert made.masked == kept.sum().to_dict()
    train = lacks.iloc[whole(splits["train"])["n"].astype(int)]
    assert [head.known_share for head in made.encoding.heads] == pytest.approx((1 - train.mean()).tolist())
    assert scan_splits(splits, made.encoding, {}).passed
    assert Encoding.from_json(json.loads(json.dumps(made.encoding.to_json()))) == made.encoding


def test_each_row_is_stored_with_its_own_labels(shop):
    frame, made, splits = shop
    stored = whole(splits["train"])
    rows, spend = frame.iloc[stored["n"].astype(int)], made.encoding.labels[1]
    assert stored["click"].tolist() == [{"no": 0, "yes": 1}.get(cell, -1) for cell in rows["click"]]
    np.testing.assert_allclose(spend.own_units(stored["spend"]), rows["spend"], rtol=1e-6)
    assert spend.mean == pytest.approx(rows["spend"].mean(), rel=1e-3)
    assert stored["size"].tolist() == [-1 if cell is None else cell.index(1) for cell in rows["size"]]
    wanted = [[-1] * 3 if cell is None else [topic in cell for topic in TOPICS] for cell in rows["topics"]]
    np.testing.assert_array_equal(stored["topics"], wanted)


def test_the_data_scan_still_rejects_a_label_that_is_infinite(shop, tmp_path):
    _, made, splits = shop
    stored = whole(splits["train"])
    stored["spend"][7] = np.inf
    verdict = scan_splits(
        {"train": open_dataset(write_files(tmp_path, stored, [len(stored["n"])], 50))}, made.encoding, {}
    )
    assert verdict.passed is False and "Column 'spend' has infinity in 1 row, first in row 7" in verdict.message


def test_a_warm_start_keeps_each_label_s_encoding(spark, shop):
    earlier, pipeline = shop[1].encoding, pipeline_of(labels=LABELS)
    click, spend, topics, size = earlier.heads
    fewer = replace(topics, label=replace(topics.label, values=["sport"], shape=[1]), class_counts=[9])
    moved = replace(spend, label=replace(spend.label, mean=0.0), loss_weight=5)
    _, spend_now, topics_now, _ = carry_labels(earlier, earlier.with_heads([click, moved, fewer, size]), pipeline).heads
    assert (spend_now.label, spend_now.loss_weight) == (spend.label, 5)
    assert (topics_now.label, topics_now.class_counts) == (topics.label, [0, 0, 9])
    schema = spark.createDataFrame([], "n double, spend double").schema
    with pytest.raises(InputError, match="the earlier model's labels are click, spend, topics, size, in that order"):
        aligned(select_columns(pipeline_of(label="spend", task="regression"), schema), earlier)


def read_as(spark, task, cells):
    rows = spark.createDataFrame([(1.0, cell) for cell in cells], ["x", "y"]).coalesce(1)
    _, label = with_hot_widths(rows, None, select_columns(pipeline_of(label="y", task=task), rows.schema))
    return label.hot_width, [
        row[0] for row in positional(rows).select(values_of(label, rows.schema[1].dataType)).collect()
    ]


@pytest.mark.parametrize(
    ("task", "cells", "wanted"),
    [
        ("classification", [Vectors.sparse(4, {2: 1}), Vectors.dense(0, 1, 0, 0), None], (4, [2, 1, None])),
        ("multilabel", [[1, 0, 1], [0, 0, 0], None], (3, [[0, 2], [], None])),
        ("multilabel", [[0, 1], [1], []], (0, [[0, 1], [1], []])),
        ("multilabel", [[7, 1, 7], [0, 1, 3]], (0, [[7, 1], [0, 1, 3]])),
    ],
)
def test_a_vector_of_0_and_1_stands_for_the_places_of_its_ones(spark, task, cells, wanted):
    assert read_as(spark, task, cells) == wanted


@pytest.mark.parametrize(
    ("task", "cells", "said"),
    [
        ("classification", [Vectors.sparse(2, {0: 1}), Vectors.sparse(2, {})], "1 rows have no 1.*dropLast=False"),
        ("classification", [[1, 1, 0], [0, 1, 0]], "more than one 1. Use task: multilabel"),
        ("classification", [[0.9, 0.1], [0.0, 1.0]], "1 rows hold values other than 0 and 1"),
        ("multilabel", [[0, 1, 0], [0, 1, 0, 1]], "multi-hot vector, but its rows are 3 to 4 long"),
        ("multilabel", ["a,b"], r"needs a list of tags. Make one with array_remove\(split\(`y`"),
        ("classification", [["a"]], "For a list of tags, use task: multilabel"),
    ],
)
def test_any_other_vector_is_refused(spark, task, cells, said):
    with pytest.raises(InputError, match=said):
        read_as(spark, task, cells)


def test_a_label_that_a_split_lacks_altogether_is_refused(spark, tmp_path):
    frame = pd.DataFrame({"x": np.arange(60) / 7, "a": np.arange(60) % 2, "b": [3.5, 1.5, *[None] * 58]})
    file = project(tmp_path, frame, label="", task=None, labels={"a": "classification", "b": "regression"})
    with pytest.raises(InputError, match=r"labels: 'b' is missing in all \d+ rows of the \w+ split"):
        materialized(spark, file)
