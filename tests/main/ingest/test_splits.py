from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from support.projects import materialized, project, table, whole
from trimtab import InputError, open_dataset
from trimtab.dataset.format.layout import SPLITS
from trimtab.ingest.splitting.keyed_split import split_by_key

AS_THEY_ARE = {"id": {"scale": "none"}, "x": None}


def splits_of(spark, folder, frame, partitions, **settings):
    """What materialize reports and says, and each split's columns."""
    source = {"path": "d.parquet", "sql": f"SELECT /*+ REPARTITION({partitions}) */ * FROM source"}
    file = project(folder, source=source, **settings)
    frame.to_parquet(folder / "d.parquet", index=False)
    made, output, said = materialized(spark, file)
    return made, said, [whole(open_dataset(output / name)) for name in SPLITS]


def assert_same(one, other):
    for a, b in zip(one, other, strict=True):
        assert a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def test_50000_rows_with_20_different_ones_split_in_proportion_whatever_the_partitions(spark, tmp_path):
    frame = pd.DataFrame({"x": np.arange(50_000) % 20, "y": np.arange(50_000) % 2})
    features = {"x": {"scale": "none"}}
    _, _, one = splits_of(spark, tmp_path / "one", frame, 1, features=features)
    _, _, seven = splits_of(spark, tmp_path / "seven", frame.sample(frac=1, random_state=0), 7, features=features)
    assert_same(one, seven)
    assert len(np.unique(np.concatenate([split["_row_id"] for split in one]))) == 50_000
    for split, share in zip(one, (0.8, 0.1, 0.1), strict=True):
        assert abs(len(split["x"]) / 50_000 - share) < 0.005
        assert (abs(np.bincount(split["x"].astype(int), minlength=20) / 2500 - share) < 0.03).all()


def test_a_split_by_time_holds_out_the_newest_rows_and_counts_those_with_no_time(spark, tmp_path):
    frame = table(1010).assign(at=lambda f: pd.Timestamp("2026-01-01") + pd.to_timedelta(f["id"] // 7, "h"))
    frame.loc[1000:, "at"] = None
    settings = {"features": AS_THEY_ARE, "split": {"time": "at", "validation": 0.2}}
    made, _, splits = splits_of(spark, tmp_path / "a", frame, 5, **settings)
    assert made.dropped == {"at": 10}
    # 900 falls among the equal times of rows 896 to 902, nearer to their end.
    assert [sorted(split["id"]) for split in splits] == [[*range(700)], [*range(700, 903)], [*range(903, 1000)]]
    assert_same(splits, splits_of(spark, tmp_path / "b", frame[::-1], 2, **settings)[2])


def test_a_split_by_group_puts_no_group_in_two_splits(spark, tmp_path):
    frame = table(2000).assign(user=lambda f: "u" + (f["id"] ** 0.5).astype(int).astype(str))
    frame.loc[1800:, "user"] = None
    settings = {"features": AS_THEY_ARE, "split": {"group": "user"}}
    made, said, splits = splits_of(spark, tmp_path, frame, 3, **settings)
    users = [frame["user"][split["id"].astype(int)] for split in splits]
    assert sum(part.nunique() for part in users) == frame["user"].nunique()
    assert all(part.isna().any() for part in users) and any("missing in 200 rows" in line for line in said)
    assert all(abs(made.rows[name] - 200) < 85 for name in SPLITS[1:]) and not made.rows["dropped"]


@pytest.mark.parametrize(
    ("sizes", "test", "expected"),
    [
        ([30, 30, 30], 0.1, [30, 30, 30]),
        ([1, 1, 1, 97], 0.1, [2, 1, 97]),
        ([1, 98, 1], 0.1, [1, 98, 1]),
        ([5] * 20, 0, [90, 10, 0]),
    ],
)
def test_few_or_uneven_keys_still_fill_every_split(spark, sizes, test, expected):
    rows = spark.sql(f"SELECT key FROM (SELECT posexplode(array{tuple(sizes)}) AS (key, n)), range(100) WHERE id < n")
    split = split_by_key(rows, F.col("key"), 0.1, test, "")
    counts = Counter(row[0] for row in rows.select(split).collect())
    assert [counts[index] for index in range(3)] == expected


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"time": "color"}, "split.time: .* no column 'color'. Did you mean 'colour'?"),
        ({"time": "colour"}, "split.time: 'colour' holds '.*', which is not a time"),
        ({"group": "y"}, "split.group: 'y' has only 2 different values, and each of the 3 splits needs one"),
        ({"time": "id", "group": "id"}, "time and group are both given"),
    ],
)
def test_a_column_that_cannot_split_gives_the_way_out(spark, tmp_path, split, message):
    with pytest.raises(InputError, match=message):
        materialized(spark, project(tmp_path, table(50), split=split))
