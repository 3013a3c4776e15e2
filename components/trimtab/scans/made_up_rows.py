"""Rows for a model of Trimtab's where there is no data: values near those that its encoding was fitted on."""

from typing import Any

import numpy as np
import pandas as pd

from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import Column
from trimtab.serving.kinds.sequence import SequenceColumn


def raw_rows(encoding: Encoding, rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    cells: dict[str, Any] = {f.name: [f.example(random) for _ in range(rows)] for f in encoding.features}
    return encoding.raw_frame(cells)


def labels(label: Column, rows: int) -> tuple[Array, Array | None]:
    """As the model is fed them, with a sequence's mask."""
    random, shape = np.random.default_rng(0), (rows, *label.fed_shape)
    values = random.integers(len(label.values), size=shape) if label.has_ids else random.uniform(0.05, 1, shape)
    return values.astype(label.fed_dtype), np.ones(shape[:2], bool) if isinstance(label, SequenceColumn) else None
