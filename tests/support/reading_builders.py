"""Builders around a few lines of a test's own, and runs that are prepared for them."""

import textwrap

import pytest

from support.jobs import builder
from support.parity_runs import prepared
from trimtab.process.forking import REQUESTS_VARIABLE
from trimtab.process.launching import fork_server
from trimtab.store.location import Location


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    """As in a run, so that TensorFlow is imported once for all the processes that load a model."""
    with (
        fork_server((), Location.of(tmp_path_factory.mktemp("forks") / "log")) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        if server:
            patch.setenv(REQUESTS_VARIABLE, str(server.line().fileno()))
        yield


def source(middle, head="", loss="'sparse_categorical_crossentropy'"):
    body = f"""x = inputs["x"]\n{textwrap.dedent(middle)}
model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(x))
model.compile(keras.optimizers.Adam(0.03), {loss})
return model"""
    return f"import os\nimport numpy as np\nimport tensorflow as tf\n{head}\n{builder(body)}"


def run_with(folder, text, seed=0, grid=None, **settings):
    (folder / "models.py").write_text(text)
    models = [{"name": "m", "build": "models.py:build", "grid": grid or {}}]
    return prepared(folder, rows=300, seed=seed, models=models, **{"train": {"epochs": 1, "xla": False}, **settings})
