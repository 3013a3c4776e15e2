"""Run by the Petastorm environment's Python: both values of `train.reader` must give the same chunks."""

import itertools
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from petastorm.arrow_reader_worker import ArrowReaderWorker

from trimtab import InputError
from trimtab.dataset.readers import open_for_training
from trimtab.dataset.shards import Order
from trimtab.store.location import Location


def chunks(reader, shard, start):
    data = open_for_training(Location.of(sys.argv[1]), reader)
    return [
        {name: plain(values) for name, values in c.items()}
        for c in data.chunks(itertools.cycle([7, 30]), None, Order(True, 3, 1, shard, 3), start)
    ]


def plain(values):
    rows = values.rows() if hasattr(values, "rows") else values
    return type(values), values.dtype, [np.asarray(row).tolist() for row in rows]


for shard, start in [(0, 0), (1, 11), (2, 0)]:
    with mock.patch.object(ArrowReaderWorker, "process", autospec=True, side_effect=ArrowReaderWorker.process) as spy:
        expected = chunks("arrow", shard, start)
        assert expected and not spy.called
        assert chunks("petastorm", shard, start) == expected
        assert spy.called

file = Path(sys.argv[1], "part-00000.parquet")
content = bytearray(file.read_bytes())
content[100] ^= 1
file.write_bytes(content)
try:
    chunks("petastorm", 0, 0)
    sys.exit("A changed file was read.")
except InputError as error:
    assert str(file) in str(error)
