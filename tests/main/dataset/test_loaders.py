"""Transforms, positions, mixtures and `to_tf`. What needs PyTorch is in tests/torch_suite."""

import datetime
import itertools
import json
import re
import shutil
import sys
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.projects import write_files
from trimtab import InputError, mix_datasets, open_dataset
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.loaders.steps import Steps, dealt, left_after
from trimtab.dataset.reader import Dataset
from trimtab.dataset.stream import windows


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(Dataset, "_row_bytes", lambda _: 1)
    monkeypatch.setattr(windows, "window_bytes", lambda _: 60)


def numbered(folder, first, rows, **more):
    every = np.arange(first, first + rows)
    columns = {"id": every, "x": np.stack([every, -every], 1), "steps": Ragged.from_lengths(every, np.ones(rows, int))}
    return open_dataset(write_files(folder, columns | more, [rows // 2, rows - rows // 2], 20))


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", 0, 301)


@pytest.fixture
def three(data, tmp_path):
    return [data, numbered(tmp_path / "second", 1000, 50), numbered(tmp_path / "third", 2000, 11)]


def ids(batches):
    return [i for batch in batches for i in batch["id"].tolist()]


def parquet(file, **columns):
    pq.write_table(pa.table(columns), file)
    return open_dataset(file)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_position_gives_exactly_the_rest_whatever_the_batch_size(three, is_mixed):
    rows = mix_datasets(three, [1, 2, 1]) if is_mixed else three[0]
    order = {"seed": 5, "shard": 1, "num_shards": 2}
    expected = ids(rows.batches(1000, epoch=3, **order))
    for count in (0, 1, 4, 100):
        first = rows.batches(17, epoch=3, transform=lambda batch: batch | {"few": batch["id"][:2]}, **order)
        seen = ids(itertools.islice(first, count))
        second = rows.batches(9, ["id"], position=json.loads(json.dumps(first.position())), **order)
        seen += ids(itertools.islice(second, 2))
        assert seen + ids(rows.batches(40, position=second.position(), **order)) == expected


def test_resuming_reads_no_earlier_window_and_works_on_a_moved_dataset(data, tmp_path, monkeypatch):
    stream = data.batches(290)
    next(stream)
    moved, reads, read = open_dataset(shutil.copytree(tmp_path / "data", tmp_path / "moved")), [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *a, **options: reads.append(a[1].rows) or read(*a, **options))
    rest = ids(moved.batches(5, position=stream.position()))
    assert sum(reads) <= 80
    assert rest == ids(data.batches(5))[290:]


def test_a_position_resumes_no_other_order_or_rows(data, tmp_path):
    saved = data.batches(4, seed=1, epoch=2).position()
    with pytest.raises(InputError, match=r"saved with seed=1, and this stream has seed=0\. Use seed=1"):
        data.batches(4, position=saved)
    with pytest.raises(InputError, match="position is in epoch 2"):
        data.batches(4, seed=1, epoch=3, position=saved)
    one, other = (open_dataset(tmp_path / "data", [("id", "!=", lacking)]) for lacking in (3, 4))
    with pytest.raises(InputError, match="saved on other rows"):
        other.batches(4, position=one.batches(4).position())


def test_a_batch_whose_transform_fails_is_still_ahead_of_the_position(data):
    stream = data.batches(10, shuffle=False, transform=lambda batch: {"n": next(i for i in batch["id"] if i < 20)})
    with pytest.raises(RuntimeError, match="transform raised StopIteration"):
        list(stream)
    assert list(stream) == []
    assert ids(data.batches(10, shuffle=False, position=stream.position())) == list(range(20, 301))


def test_a_mixture_keeps_its_shares_in_every_stretch_and_its_columns_together(three):
    mixed = mix_datasets(three, [0.5, 0.3, 0.2], num_rows=400)
    drawn = np.array(ids(mixed.batches(33)))
    assert Counter((drawn // 1000).tolist()) == {0: 200, 1: 120, 2: 80} and drawn.tolist() == ids(mixed.batches(7))
    for start in range(380):
        assert np.abs(np.bincount(drawn[start : start + 20] // 1000) - [10, 6, 4]).max() <= 1
    passes = drawn[drawn // 1000 == 1][:100].reshape(2, 50)
    assert (np.sort(passes) == np.arange(1000, 1050)).all() and (passes[0] != passes[1]).any()
    for batch in mixed.batches(33):
        assert batch["x"][:, 0].tolist() == batch["id"].tolist() == [row.item() for row in batch["steps"]]


def test_a_mixtures_next_epoch_goes_on_with_the_rows_that_are_left(three):
    mixed = mix_datasets(three[:2], [43, 7], num_rows=50)
    drawn = [i for epoch in range(7) for i in ids(mixed.batches(16, epoch=epoch))]
    assert sorted(i for i in drawn if i < 1000) == list(range(301))


@pytest.mark.parametrize("num_shards", [1, 4, 7])
def test_weights_by_size_give_each_row_once_in_even_shards(three, num_shards):
    mixed = mix_datasets(three, [data.num_rows for data in three])
    shards = [ids(mixed.batches(16, shard=shard, num_shards=num_shards)) for shard in range(num_shards)]
    assert list(map(len, shards)) == list(map(len, np.array_split(range(362), num_shards)))
    assert sorted(itertools.chain(*shards)) == [*range(301), *range(1000, 1050), *range(2000, 2011)]


def test_a_mixture_widens_numbers_and_names_columns_that_do_not_fit(tmp_path):
    one = parquet(tmp_path / "one.parquet", id=np.int8([1, 2]), y=[1, 2], at=np.array([1, 2], "M8[ns]"), extra=[0, 0])
    other = parquet(
        tmp_path / "other.parquet", id=[2**40, 2**41], y=["a", "b"], at=[datetime.date(2026, 3, 1), datetime.date.max]
    )
    mixed = mix_datasets([one, other], [1, 1])
    assert [str(batch["id"].dtype) for batch in mixed.batches(1, ["id"])] == ["int64"] * 4
    with pytest.raises(InputError, match=re.escape("no column 'extra'. Pass columns=['id', 'y', 'at']")):
        mixed.batches(1)
    with pytest.raises(InputError, match=r"'y' is int64 .* and str"):
        mixed.batches(1, ["y"])
    times = mixed.batches(2, ["at"], shuffle=False)
    assert sorted(next(times)["at"]) == [np.datetime64(1, "ns"), np.datetime64("2026-03-01")]
    with pytest.raises(InputError, match="Write it in one unit"):
        next(times)


def test_every_rank_has_as_many_batches_and_none_is_empty_or_too_long():
    for rows, size, ranks in itertools.product(range(8, 50), (2, 3, 8), (1, 2, 4)):
        steps = [Steps.of(rows, size, rank, ranks, drop_last=False) for rank in range(ranks)]
        sizes = np.diff([[step.first_row(batch) for batch in range(step.count + 1)] for step in steps])
        assert sizes.sum() == rows and 1 <= sizes.min() <= sizes.max() <= size
    with pytest.raises(InputError, match="batch_size of at least 2, or drop_last=True"):
        Steps.of(9, 1, 0, 2, drop_last=False)


def test_what_is_left_of_a_pass_comes_in_the_same_order():
    def in_turn(spans, workers):
        shares = [[batch for span in share for batch in range(*span)] for share in dealt(spans, workers)]
        return [batch for turn in itertools.zip_longest(*shares) for batch in turn if batch is not None]

    for workers, done in itertools.product((1, 2, 3, 5), range(12)):
        left, expected = left_after([(0, 11)], workers, done), in_turn([(0, 11)], workers)[done:]
        assert in_turn(left, workers) == expected and sorted(in_turn(left, 4)) == sorted(expected)


def test_to_tf_gives_times_as_nanoseconds_and_decimals_as_floats(tmp_path):
    data = parquet(
        tmp_path / "all.parquet",
        day=[datetime.date(1970, 1, 2), datetime.date(1969, 12, 31)],
        at=pa.array([1, 2**62], pa.timestamp("ns", "Asia/Tokyo")),
        price=[Decimal("19.99"), None],
        gappy=[datetime.date(2026, 3, 1), None],
        far=[datetime.date(9999, 12, 31)] * 2,
        key=[Decimal(2**53 + 1)] * 2,
    )
    first, second = data.to_tf(1, "price", ["day", "at"], shuffle=False).as_numpy_iterator()
    assert first == ({"day": [86_400 * 10**9], "at": [1]}, [19.99])
    assert second[0] == {"day": [-86_400 * 10**9], "at": [2**62]} and np.isnan(second[1]).all()
    with pytest.raises(InputError, match=re.escape("filters=[('gappy', 'not in', [None])]")):
        data.to_tf(1, columns=["gappy"])
    for column, message in (("far", "outside the years 1678 to 2261"), ("key", "too long for a float64")):
        with pytest.raises(Exception, match=message):  # TensorFlow wraps what is raised in a pass.
            list(data.to_tf(1, columns=[column]))


def test_to_tf_takes_its_columns_and_labels_from_the_transform(data):
    def transform(batch):
        return {
            "padded": np.stack(batch["steps"]),
            "name": batch["id"].astype(str),
            "y": batch["id"] / 2,
            "z": batch["x"],
        }

    rows = data.to_tf(100, ["y", "z"], epoch=2, transform=transform)
    items = list(rows.as_numpy_iterator())
    assert len(rows) == 4 and rows.element_spec[0]["padded"].shape == (None, 1)
    assert [int(name) for features, _ in items for name in features["name"]] == ids(data.batches(9, epoch=2))
    assert all((2 * labels["y"] == features["padded"][:, 0]).all() for features, labels in items)
    with pytest.raises(InputError, match="'w' is not in what transform returned"):
        data.to_tf(100, "w", transform=transform)
    with pytest.raises(Exception, match=r"was int64 .* is now float64"):
        list(data.to_tf(300, transform=lambda batch: {"y": batch["id"] * (1 if len(batch["id"]) > 1 else 0.5)}))


def test_wrong_arguments_are_told_what_to_pass(data, three, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for call, message in [
        (lambda: data.batches(2.5), "batch_size is 2.5. Pass a whole number, at least 1"),
        (lambda: data.batches(4, shuffle="no"), "Pass True or False"),
        (lambda: data.batches(4, seed=None), "seed is None. Pass a whole number"),
        (lambda: data.batches(4, columns=[0]), "Pass a list of names"),
        (lambda: data.batches(4, transform="scale"), "Pass a function"),
        (lambda: next(data.batches(4, transform=lambda batch: None)), "returned a NoneType. Return a dict"),
        (lambda: data.batches(4, position=12), "Pass the dict that position() returned"),
        (lambda: data.to_torch(4, label=1), "Pass the name of a column"),
        (lambda: data.to_torch(4, label="idd"), "Did you mean 'id'"),
        (lambda: data.to_torch(4, shard=1), "Pass both"),
        (lambda: data.to_torch(4), "its `torch` extra"),
        (lambda: mix_datasets(["a", "b"], [1, 1]), "what trimtab.open_dataset returns"),
        (lambda: mix_datasets(three, [1, 1]), "a number for each of the 3 datasets"),
        (lambda: mix_datasets(three, [1, -1, 1]), "none below 0"),
        (lambda: mix_datasets(three, [1, 1, 1e-9]), "Raise its weight"),
        (lambda: mix_datasets(three, [1, 1, 1]).batches(4, num_shards=12), "Use fewer shards"),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            call()
