"""The call that the migration page puts in place of Horovod's estimator, run as the page has it."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest

import trimtab

PAGE = Path(__file__).parents[2] / "docs/migrating.md"


def customers(rows, seed):
    random = np.random.default_rng(seed)
    left = random.integers(0, 2, rows)
    usage = random.normal(size=(rows, 3)) + 4 * left[:, None] - 2
    return pd.DataFrame({"usage": list(usage), "exposure": random.uniform(0.5, 2, rows), "left": left})


def test_the_horovod_example_passes_on_pandas_and_predicts(tmp_path):
    [block] = re.findall(r"After, with the same `model`:\s+```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    prospects, runs = customers(50, 1).set_axis(range(100, 150)), []
    frames = {"customers": customers(1000, 0), "prospects": prospects[["usage"]]}

    def fit(*arguments, store, **settings):
        runs.append(trimtab.fit(*arguments, store=tmp_path, **settings))
        return SimpleNamespace(transform=runs[0].predict)  # What `transform` is for a Spark frame.

    head = keras.layers.Dense(2, "softmax", kernel_initializer="zeros")
    names = {"keras": keras, "model": keras.Sequential([keras.Input((3,)), head]), "trimtab": SimpleNamespace(fit=fit)}
    exec(block, names := names | {"spark": SimpleNamespace(read=SimpleNamespace(parquet=frames.get))})
    [fitted], scored = runs, names["scored"]
    assert fitted.passed and fitted.model_uri == "models:/notebook-left/1", fitted
    assert list(scored.columns) == ["prediction", "probability_0", "probability_1"]
    assert scored["prediction"].to_dict() == prospects["left"].to_dict()

    rejected = replace(fitted, summary=fitted.summary | {"status": "rejected"})
    with pytest.raises(trimtab.Rejected, match=r"call despite_rejection\(\) first"):
        rejected.predict(frames["prospects"])
    pd.testing.assert_frame_equal(rejected.despite_rejection().predict(frames["prospects"]), scored)
