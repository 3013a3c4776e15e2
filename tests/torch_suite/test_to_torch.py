"""`to_torch` on the real PyTorch."""

import copy
import datetime
import itertools
import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

from support.projects import write_files
from trimtab import InputError, mix_datasets, open_dataset
from trimtab.dataset.reader import Dataset
from trimtab.dataset.stream import windows

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
ROWS = 301


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Of several windows."""
    monkeypatch.setattr(Dataset, "_row_bytes", lambda _: 1)
    monkeypatch.setattr(windows, "window_bytes", lambda _: 60)
    x = np.random.default_rng(0).normal(size=(ROWS, 2)).astype(np.float32)
    columns = {"_row_id": np.arange(ROWS), "id": np.arange(ROWS), "x": x, "y": x @ np.float32([2, -1])}
    return open_dataset(write_files(tmp_path / "data", columns, [170, 131], 20))


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return sorted(itertools.chain(*batches))


def loader(rows, workers, **options):
    return DataLoader(rows, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize(("workers", "is_persistent"), [(0, False), (1, False), (3, False), (3, True)])
def test_each_pass_has_the_batches_of_the_next_epoch_for_any_workers(data, workers, is_persistent):
    rows = data.to_torch(16, seed=4)
    batches = loader(rows, workers, persistent_workers=is_persistent)
    for epoch in (0, 1, 2, 7, 7, 8):
        if epoch == 7:
            rows.set_epoch(7)
        found = ids(batches)
        assert sorted(found) == sorted(ids(data.batches(16, seed=4, epoch=epoch)))
        assert flat(found) == list(range(ROWS)) and len(found) == len(batches) == 19


def test_passes_that_are_given_up_or_overlap_disturb_no_other(data):
    rows = data.to_torch(16)
    next(iter(loader(rows, 3)))
    one, other = zip(*zip(loader(rows, 2), loader(rows, 3), strict=True), strict=True)
    assert flat(ids(one)) == flat(ids(other)) == list(range(ROWS)) and sorted(ids(one)) != sorted(ids(other))
    assert ids(copy.deepcopy(rows)) == ids(rows) == ids(data.batches(16, epoch=3))


def test_workers_may_outnumber_the_batches_and_each_reads_only_its_windows(data, monkeypatch):
    assert flat(ids(loader(data.to_torch(200), 3))) == list(range(ROWS))
    reads, read = [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *a, **options: reads.append(a[1].rows) or read(*a, **options))
    rows = data.to_torch(10, transform=lambda _: {"worker": torch.utils.data.get_worker_info().id, "read": sum(reads)})
    read_by = {batch["worker"]: batch["read"] for batch in loader(rows, 3)}
    assert len(read_by) == 3 and max(read_by.values()) < 2 * ROWS / 3


@pytest.mark.parametrize("workers", [0, 3])
def test_a_position_gives_the_rest_of_the_pass_and_then_whole_epochs(data, workers):
    rows = data.to_torch(16, epoch=2)
    batches = iter(loader(rows, workers))
    seen = ids(itertools.islice(batches, 5))
    saved, rest = json.loads(json.dumps(rows.position(5))), ids(batches)
    resumed = loader(data.to_torch(16, position=saved), workers, persistent_workers=workers > 0)
    assert ids(resumed) == rest and flat(seen + rest) == list(range(ROWS))
    assert sorted(ids(resumed)) == sorted(ids(data.batches(16, epoch=3)))

    with_others = data.to_torch(16, position=saved)
    with_others.set_epoch(2)
    more = ids(itertools.islice(loader(with_others, 2), 3))
    assert sorted(more + ids(data.to_torch(16, position=with_others.position(3)))) == sorted(rest)
    with pytest.raises(InputError, match="Use batch_size=16"):
        data.to_torch(8, position=saved)
    with pytest.raises(InputError, match="has given at most 19"):
        rows.position(20)


def test_ranks_take_as_many_steps_and_see_each_row_once(data, tmp_path):
    """One rank has 101 rows and two have 100, so batches of 10 alone would leave the first one waiting."""
    command = [sys.executable, Path(__file__).with_name("ranks.py"), data.root.uri, tmp_path]
    subprocess.run(command, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=600)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)]
    for epoch in range(2):
        assert [len(rank["epochs"][epoch]) for rank in ranks] == [rank["length"] for rank in ranks] == [11] * 3
        assert flat(flat(rank["epochs"][epoch]) for rank in ranks) == list(range(ROWS))
    assert all(sorted(rank["epochs"][0]) != sorted(rank["epochs"][1]) for rank in ranks)
    assert [rank["position"]["epoch"] for rank in ranks] == [1] * 3
    assert ranks[0]["weights"] == ranks[1]["weights"] == pytest.approx([2, -1], abs=0.1)


def test_drop_last_leaves_whole_batches_of_a_named_shard(data):
    shards = [ids(loader(data.to_torch(25, shard=shard, num_shards=2, drop_last=True), 2)) for shard in range(2)]
    assert [list(map(len, shard)) for shard in shards] == [[25] * 6] * 2
    assert len(set(flat(shards[0] + shards[1]))) == 300


def test_a_mixture_of_filtered_datasets_keeps_its_shares_under_workers(data):
    few, many = (open_dataset(data.root, [("id", operator, 20)]) for operator in ("<", ">="))
    found = np.array(flat(ids(loader(mix_datasets([few, many], [1, 3], num_rows=240).to_torch(16), 3))))
    assert found[:60].tolist() == np.repeat(range(20), 3).tolist() and len(set(found[60:]) - set(range(20))) == 180


def test_numbers_are_tensors_and_the_rest_are_lists(data, tmp_path):
    day = datetime.date(1970, 1, 2)
    columns = {
        "count": np.uint32([1, 2**32 - 1]),
        "day": [day, day],
        "price": [Decimal("0.25"), Decimal("3.00")],
        "text": ["a", None],
        "gappy": [2**60, None],
        "left": [None, day],
        "steps": [[1.5], [2.5, 3.5]],
    }
    pq.write_table(pa.table(columns), tmp_path / "all.parquet")
    (batch,) = loader(open_dataset(tmp_path / "all.parquet").to_torch(2, shuffle=False), 1)
    assert (batch["count"] + 1).tolist() == [2, 2**32] and batch["day"].tolist() == [86_400 * 10**9] * 2
    assert batch["price"].tolist() == [0.25, 3] and [row.sum().item() for row in batch["steps"]] == [1.5, 6]
    assert [batch["text"], batch["gappy"], batch["left"]] == [["a", None], [2**60, None], [None, 86_400 * 10**9]]
    features, label = next(iter(data.to_torch(8, label="y")))
    assert list(features) == ["id", "x"] and torch.allclose(features["x"] @ torch.tensor([2.0, -1]), label, atol=1e-6)
