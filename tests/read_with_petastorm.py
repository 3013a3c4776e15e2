"""Run by the Petastorm environment's Python: pickles, as plain values, the rows that `make_reader` gives."""

import pickle
import sys
from pathlib import Path

import numpy as np
from petastorm import make_reader


def plain(value):
    return (str(value.dtype), value.tolist()) if isinstance(value, np.ndarray | np.generic) else value


found = []
for folder in sys.argv[2:]:
    with make_reader(Path(folder).as_uri(), shuffle_row_groups=False, reader_pool_type="dummy") as reader:
        found.append([{name: plain(value) for name, value in row._asdict().items()} for row in reader])
Path(sys.argv[1]).write_bytes(pickle.dumps(found))
