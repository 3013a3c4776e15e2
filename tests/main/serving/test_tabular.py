"""The built-in `tabular`, and the defaults that depend on the data."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

from in_process import context_for, run_step
from support.tabular_runs import TABLE, edited, table_run
from trimtab.models import warm_start
from trimtab.models.defaults import batch_size_for, epochs_for, with_defaults
from trimtab.runners.execution import _outside_inputs
from trimtab.runs.summary import current_manifests
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe, dump_weights
from trimtab.spec.graph import step_named
from trimtab.steps import train
from trimtab.store.model_code import code_fingerprint

TABULAR = {"name": "t", "build": "tabular"}
HASHED = column_of("user", "category", "text", values=["a"], hash_buckets=26_000, stored_as="int32")
OTHER_KINDS = [
    column_of("at", "time", shape=[7]),
    column_of("patch", "tensor", shape=[2, 2]),
    column_of("steps", "sequence", shape=[5]),
    column_of("clicks", "sparse", shape=[50]),
]


def chosen(run):
    pipeline = with_defaults(context_for(run))
    return [model.build for model in pipeline.models], pipeline.train.epochs, pipeline.train.batch_size


def built(encoding, build="tabular", **params):
    return Network.build(Recipe("m", build, params, "", 0, 10, 32, 3), encoding, Path())


def test_a_table_gets_tabular_and_the_rule_where_the_file_sets_nothing_else(tmp_path):
    run = table_run(tmp_path, 8000)
    assert chosen(run) == (["tabular"], 40, 128)
    assert chosen(edited(run, train={"epochs": 5})) == (["tabular"], 5, 128)
    assert chosen(edited(run, train={"batch_size": 64})) == (["tabular"], 40, 64)
    assert chosen(edited(run, models=[TABULAR])) == (["tabular"], 40, 128)
    assert chosen(edited(run, models=[{"name": "mlp"}])) == (["mlp"], 5, 64)
    assert chosen(edited(run, models=[TABULAR, {"name": "m"}])) == (["tabular", "mlp"], 5, 64)
    models = [TABULAR, {**TABULAR, "name": "own", "params": {"rows": 7}}, {"name": "m"}]
    plans = with_defaults(context_for(edited(run, models=models))).model_plans()
    assert [plan.params for plan in plans] == [{"rows": 8000}, {"rows": 7}, {}]


def test_averaged_shards_get_smaller_batches_and_hopping_ones_do_not(tmp_path):
    run = table_run(tmp_path, 8000, shards=16)
    assert chosen(run) == (["tabular"], 40, 32)
    assert chosen(edited(run, shards=16, train={"strategy": "hop"})) == (["tabular"], 40, 128)


def test_other_kinds_of_feature_get_mlp(tmp_path):
    encoding = replace(TABLE, features=[*TABLE.features, OTHER_KINDS[1]])
    assert chosen(table_run(tmp_path, 80, encoding)) == (["mlp"], 5, 64)


@pytest.mark.parametrize(
    ("rows", "epochs", "batch_size"), [(1, 40, 16), (300, 40, 32), (40_000, 16, 256), (10**8, 3, 1024)]
)
def test_the_rule_gives_what_the_docs_say(rows, epochs, batch_size):
    assert (epochs_for(rows, 500), batch_size_for(rows)) == (epochs, batch_size)
    assert epochs_for(rows, 2000) == max(3, epochs // 4)


def test_a_run_that_began_with_mlp_resumes_with_it(tmp_path):
    run, said = table_run(tmp_path, 200, models=[{"name": "mlp"}], train={"epochs": 2}), []
    run_step(run, "train")
    done = run_step(edited(run), "train", function=lambda context: train.run(replace(context, say=said.append)))
    assert "mlp resumes from its checkpoint in epoch 3" in said
    assert [(model["name"], len(model["history"])) for model in done.result["models"]] == [("mlp", 5)]


@pytest.mark.parametrize("build", ["mlp", "tabular"])
def test_a_warm_start_gets_the_default_model_that_its_weights_fit(tmp_path, build):
    run = table_run(tmp_path, 80)
    context = context_for(run)
    weights = dump_weights(built(TABLE, build).model.get_weights())
    (context.folder("materialize") / warm_start.WEIGHTS_FILE).write_bytes(weights)
    warm = replace(context, run=edited(run, warm_start="earlier"))
    assert [model.build for model in with_defaults(warm).models] == [build]


def test_the_rows_decide_no_shape():
    few, many = ([w.shape for w in built(TABLE, rows=rows).model.weights] for rows in (1, 10**9))
    assert few == many


@pytest.mark.parametrize("label", [TABLE.label, column_of("y", "tensor", shape=[2, 3])], ids=["class", "tensor"])
def test_it_takes_mixed_kinds_and_comes_back_from_a_keras_file(tmp_path, label):
    encoding = Encoding([*TABLE.features, HASHED, *OTHER_KINDS[:3]], label, [90, 0] * (label.kind == "class"))
    network, random = built(encoding), np.random.default_rng(0)
    network.model.set_weights([random.normal(0, 0.1, weight.shape) for weight in network.model.weights])
    x = [
        random.integers(0, 2, (6, *one.shape[1:])).astype(one.dtype) * (26_001 if one.name == "user" else True)
        for one in network.model.inputs
    ]
    network.model.save(tmp_path / "m.keras")
    outputs = network.model(x).numpy()
    assert outputs.shape == (6, *(label.fed_shape or [2])) and np.ptp(outputs, axis=0).all()
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "m.keras")(x), outputs)


def test_each_category_has_its_own_rows_of_the_shared_embedding():
    model = built(Encoding([TABLE.features[-1], HASHED], TABLE.label)).model
    embedding = next(layer for layer in model.layers if isinstance(layer, keras.layers.Embedding))
    ids = keras.Model(model.inputs, embedding.input)([np.array([[0, 0], [3, 26_001]])])
    assert ids.numpy().tolist() == [[0, 4], [3, embedding.input_dim - 1]]


def test_its_graph_does_not_grow_with_the_columns():
    def sizes(count):
        features = [replace(TABLE.features[-(i % 2)], name=f"c{i}") for i in range(count)]
        model = built(Encoding([*features, OTHER_KINDS[3]], TABLE.label)).model
        return len(model.operations) - len(model.inputs), model.count_params()

    narrow, wide = sizes(4), sizes(1200)
    assert wide[0] <= narrow[0] and wide[1] < 600_000


def test_it_names_mlp_where_there_is_no_table():
    with pytest.raises(ValueError, match=r"tabular needs a number, a category, a time or a text.* Use mlp"):
        built(Encoding(OTHER_KINDS[1:], TABLE.label))


def test_writing_out_a_usual_default_makes_the_training_stale(tmp_path):
    run = table_run(tmp_path, 80)
    runs = run, edited(run, train={"epochs": 5}), edited(run, models=[{"name": "mlp"}])
    prints = [_outside_inputs(one, step_named("train"), current_manifests(one)) for one in runs]
    assert len(set(prints)) == 3 and prints[-1] == code_fingerprint(run.pipeline)


def test_columns_may_have_the_names_that_keras_gives_its_layers():
    keras.backend.clear_session()
    names = ["square", "mean", "sum", "dense", "einsum_dense_1", "dense_3"]
    encoding = replace(TABLE, features=[column_of(name, "number") for name in names])
    for build in ("trimtab.serving.builtin:tabular", "mlp", "linear"):
        assert [tensor.name for tensor in built(encoding, build).model.inputs] == names
