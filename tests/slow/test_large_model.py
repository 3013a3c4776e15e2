"""A model too large to be copied before each block, in real workers."""

from unittest import mock

from in_process import context_for
from support.forks import shared_forks
from support.jobs import builder
from support.parity_runs import prepared
from trimtab.spec.graph import step_named
from trimtab.steps import train

BODY = """
    import os, tensorflow as tf

    def spoil(x, step):
        if step == 1 and not (params["once"] and os.path.exists(params["once"])):
            open(params["once"] or os.devnull, "w").close()
            return x * float("nan")
        return x

    unused = layers.Embedding(17_000_000, 1, "zeros")(ops.zeros_like(inputs["age"], "int32"))
    optimizer = keras.optimizers.SGD()
    spoilt = lambda x: tf.ensure_shape(tf.py_function(spoil, [x, optimizer.iterations + 0], x.dtype), x.shape)
    x = layers.Lambda(spoilt, (4,))(inputs["x"])
    hidden = layers.Concatenate()([x, layers.Flatten()(unused)])
    model = keras.Model(inputs, layers.Dense(outputs, "softmax")(hidden))
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model
"""


def test_a_bad_block_is_trained_again_to_be_diagnosed_and_a_passing_fault_is_told(tmp_path):
    (tmp_path / "models.py").write_text(builder(BODY))
    models = [
        {"name": name, "build": "models.py:build", "params": {"once": once}}
        for name, once in (("always", ""), ("once", str(tmp_path / "seen")))
    ]
    run = prepared(tmp_path, 128, models=models, train={"epochs": 1, "restarts": 0})
    with mock.patch.object(train, "Relay"), mock.patch("trimtab.workers.local.inherited_forks", shared_forks):
        result = train.run(context_for(run, run.folder("train", run.new_attempt(step_named("train"))))).result
    always, once = result["models"]
    assert (always["status"], always["fault"]["step"], always["fault"]["reproduced"]) == ("diverged", 2, True)
    assert (once["status"], [warning["kind"] for warning in once["warnings"]]) == ("trained", ["passing_fault"])
    assert result["restarts"] == 0 and len(list(tmp_path.glob("store/runs/*/*/train/*/checkpoints/always/*"))) == 1
