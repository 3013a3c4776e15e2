"""`trimtab check` builds each model on an encoding of the source's first rows."""

import keras
import numpy as np
import pytest
from keras import layers

from support.existing_models import people
from support.jobs import builder
from support.projects import project
from trimtab import InputError
from trimtab.preflight.building import build_models
from trimtab.preflight.source import describe
from trimtab.serving import Encoding
from trimtab.spec.loading import load_pipeline

HEAD = 'model = keras.Model(inputs, layers.Dense({units}, activation=params.get("last", "softmax"))(inputs["age"]))\n'
DOUBLING = """
import keras

class Doubling(keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""


@pytest.fixture(scope="module")
def encoding(spark, tmp_path_factory):
    """Of a table whose first 2,000 rows lack a class, and whose first row lacks `income`."""
    frame = people(4000).sort_values("pet").reset_index()
    frame.loc[0, "income"] = np.nan
    settings = {"features": ["age", "income"], "models": [{"name": "m", "file": "m.keras"}]}
    pipeline = load_pipeline(project(tmp_path_factory.mktemp("check"), frame, label="pet", **settings))
    assert frame["pet"][:2000].nunique() == 2
    return Encoding.from_json(describe(spark, pipeline, with_encoding=True)["encoding"])


def built(folder, encoding, **model):
    return build_models(load_pipeline(project(folder, models=[{"name": "m", **model}])), encoding)


@pytest.mark.parametrize(
    ("units", "loss", "grid", "message"),
    [
        (3, "sparse_categorical_crossentropy", {}, None),
        (2, "sparse_categorical_crossentropy", {}, r"has shape \(2,\), but the label 'pet' needs \(3,\)"),
        (3, "categorical_crossentropy", {}, r"Model 'm' \(models.py:build\) failed.*same rank"),
        (3, "sparse_categorical_crossentropy", {"last": ["softmax", "softmx"]}, r"'m-2'.* models.py, line 5.*softmx"),
    ],
)
def test_a_builders_mistake_shows(tmp_path, encoding, units, loss, grid, message):
    (tmp_path / "models.py").write_text(
        builder(f"{HEAD.format(units=units)}model.compile('sgd', {loss!r})\nreturn model")
    )
    if message:
        with pytest.raises(InputError, match=message):
            built(tmp_path, encoding, build="models.py:build", grid=grid)
    else:
        assert built(tmp_path, encoding, build="models.py:build") == [["m", 6, 6]]


def test_a_file_is_told_each_thing_that_it_lacks(tmp_path, encoding):
    (tmp_path / "parts.py").write_text(DOUBLING)
    exec(DOUBLING, names := {"__name__": "elsewhere"})

    def save(name, is_compiled=True):
        x = keras.Input((1,), name=name)
        model = keras.Model(x, layers.Dense(3, "softmax")(layers.Lambda(lambda x: x + 1, (1,))(names["Doubling"]()(x))))
        if is_compiled:
            model.compile("sgd", "categorical_crossentropy")
        model.save(tmp_path / "m.keras")

    def refuses(message, **settings):
        with pytest.raises(InputError, match=message):
            built(tmp_path, encoding, file="m.keras", **settings)

    whole = {"code": "parts.py", "trust": True}
    save("age", is_compiled=False)
    refuses("custom object 'Doubling'. Name the file that defines it")
    refuses("Lambda layer, whose stored code runs only with trust: true", code="parts.py")
    refuses("Call model.compile before model.save", **whole)
    save("income")
    refuses("'income' is missing in 1 row", **whole)
    save("age")
    assert built(tmp_path, encoding, file="m.keras", **whole) == [["m", 6, 6]]
