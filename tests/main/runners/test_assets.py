"""Assets reach the builder wherever it runs, and are the very files that the project had."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from support.jobs import CLASSES, builder
from support.projects import project
from trimtab import InputError
from trimtab.runners.container import project_pipeline
from trimtab.serving.network import Network
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.store.model_code import code_fingerprint, find_model
from trimtab.store.packing import left_behind, pack_project

BUILDER = "import numpy as np, pathlib\n" + builder("""
    near, far = np.load(pathlib.Path(__file__).with_name("near.npy")), np.load("weights/far.npy")
    head = layers.Dense(outputs, bias_initializer=keras.initializers.Constant(near[0] + far[-1]))
    model = keras.Model(inputs, head(inputs["x"]))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
""")


def written(folder, size):
    """Returns the pipeline file, and the bias that the builder makes of its two assets."""
    file = project(folder, models=[{"name": "m", "build": "nets/own.py:build", "assets": ["nets/near.npy", "weights"]}])
    for name in ("nets", "weights"):
        (folder / name).mkdir()
    (folder / "nets/own.py").write_text(BUILDER)
    np.save(folder / "nets/near.npy", [2.0])
    np.save(folder / "weights/far.npy", far := np.random.default_rng(0).random(size))
    return file, 2 + far[-1]


def bias_in_a_container(packed, scratch, data=None):
    with project_pipeline(Path("pipeline.yaml"), packed, data, {}) as pipeline:
        code = find_model(pipeline, pipeline.models[0])
        code.save(Location.of(scratch))
        recipe = code.recipe(pipeline.model_plans()[0], 0, 1, 1, 1)
    return Network.build(recipe, CLASSES, scratch / "builders").model.get_weights()[1][0]


@pytest.mark.parametrize(("size", "is_sent"), [(10, False), (500_000, True)])
def test_assets_travel_in_the_packed_project_or_through_the_store(tmp_path, size, is_sent):
    file, bias = written(tmp_path / "project", size)
    packed, before = pack_project(file, store=str(tmp_path / "store")), os.getcwd()
    shutil.rmtree(file.parent)
    assert len(packed) < 2000 and (tmp_path / "store").exists() == is_sent and not left_behind(packed)
    assert bias_in_a_container(packed, tmp_path / "run") == pytest.approx(bias)
    assert os.getcwd() == before


def test_an_asset_that_was_not_sent_is_taken_from_the_data_folder_if_it_is_the_same(tmp_path):
    file, bias = written(tmp_path / "project", 500_000)
    packed = pack_project(file)
    assert left_behind(packed) == ["nets/near.npy", "weights/far.npy"]
    with pytest.raises(InputError, match=r"it is not in the store. Send it with `trimtab pack FILE --store"):
        bias_in_a_container(packed, tmp_path / "run", str(tmp_path / "data"))
    shutil.copytree(file.parent, tmp_path / "data")
    assert bias_in_a_container(packed, tmp_path / "run", str(tmp_path / "data")) == pytest.approx(bias)
    np.save(tmp_path / "data/weights/far.npy", [1.0])
    with pytest.raises(InputError, match=r"far.npy is another file"):
        bias_in_a_container(packed, tmp_path / "run", str(tmp_path / "data"))


def test_a_changed_asset_makes_training_stale(tmp_path):
    pipeline = load_pipeline(written(tmp_path, 10)[0])
    before = code_fingerprint(pipeline)
    np.save(tmp_path / "weights/far.npy", [1.0])
    assert code_fingerprint(pipeline) != before


def test_a_later_attempt_keeps_the_hubs_file_that_the_run_fetched(tmp_path):
    models = [{"name": "m", "build": "models.py:build", "assets": ["hf://owner/model@v1/sub/w.bin"]}]
    pipeline = load_pipeline(project(tmp_path, models=models))
    (tmp_path / "models.py").write_text(BUILDER)
    (cached := tmp_path / "cached").write_text("first")
    code, first, second = (
        find_model(pipeline, pipeline.models[0]),
        Location.of(tmp_path / "1"),
        Location.of(tmp_path / "2"),
    )
    with mock.patch("huggingface_hub.hf_hub_download", return_value=cached) as download:
        code.save(first)
        cached.write_text("newer")
        code.save(second, [first])
    download.assert_called_once_with("owner/model", "sub/w.bin", revision="v1")
    assert (tmp_path / "2/builders" / code.folder_name / "sub/w.bin").read_text() == "first"
