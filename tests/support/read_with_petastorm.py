"""Run by the Petastorm environment's Python: pickles, as plain values, what the library reads from each folder."""

import pickle
import sys
from pathlib import Path

import numpy as np
from petastorm import make_batch_reader, make_reader


def plain(value):
    return (str(value.dtype), value.tolist()) if isinstance(value, np.ndarray | np.generic) else value


found = []
for folder in sys.argv[2:]:
    url, in_order = Path(folder).as_uri(), {"shuffle_row_groups": False, "reader_pool_type": "dummy"}
    with make_reader(url, **in_order) as reader:
        rows = [{name: plain(value) for name, value in row._asdict().items()} for row in reader]
    with make_batch_reader(url, **in_order) as reader:
        batches = [{name: values.tolist() for name, values in batch._asdict().items()} for batch in reader]
    found.append((rows, batches))
Path(sys.argv[1]).write_bytes(pickle.dumps(found))
