"""A callback may freeze and unfreeze layers between epochs."""

import keras
import numpy as np
import pytest

from support.cells import run_cell
from support.jobs import TrainingJob, assert_same_weights, blobs, builder
from trimtab import InputError
from trimtab.dataset.reader import open_dataset
from trimtab.notebook.given_models import given_models
from trimtab.parity.reference import in_memory
from trimtab.serving.freezing import allow_unfreezing
from trimtab.serving.keras_internals import restart


def phased(action="base.trainable, model.optimizer.learning_rate = True, 0.005"):
    return builder(f"""
        base = keras.Sequential([layers.Dense(6, trainable=False), layers.BatchNormalization()])
        base.trainable = False
        model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(base(inputs["x"])))
        model.compile(keras.optimizers.AdamW(0.02, 0.1), "sparse_categorical_crossentropy")

        def unfreeze(epoch, logs):
            if epoch == 1:
                {action}

        model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=unfreeze)]
        return model
    """)


MODELS = {"m": (phased(), {})}
SETTINGS = {"batch_size": 16, "keep": "last", "xla": False}


def test_two_phases_match_two_plain_fits_and_so_does_paritys_reference(tmp_path):
    job = TrainingJob(tmp_path, blobs(90), MODELS, epochs=2, shuffle=False, **SETTINGS).train_here()
    rows = next(open_dataset(tmp_path / "data/train").batches(90, shuffle=False))
    model, x = job.network().model, {"x": rows["x"]}
    first = model.get_weights()
    model.optimizer.build([weight for weight in model.weights if "moving" not in weight.name])
    model.fit(x, rows["y"], 16, shuffle=False, verbose=0)
    model.layers[1].trainable, model.optimizer.learning_rate = True, 0.005
    model.compile(model.optimizer, model.loss)
    model.fit(x, rows["y"], 16, shuffle=False, verbose=0)
    assert all(
        np.abs(now - before).max() > 1e-3 for now, before in zip(model.get_weights()[2:], first[2:], strict=True)
    )
    assert np.abs(model.get_weights()[0] - first[0]).max() > 1e-3
    assert_same_weights(job.weights("m"), model.get_weights(), 1e-4)

    reference, parts = job.network(), [in_memory.Rows(x, rows["y"], 90)]
    in_memory.fit_in_parts(reference, lambda epoch: parts, in_memory.Schedule(2, 16, False, lambda epoch: None))
    assert_same_weights(reference.model.get_weights(), model.get_weights(), 1e-4)


@pytest.mark.parametrize("strategy", ["average", "hop"])
def test_a_run_resumes_in_the_phase_that_it_left(tmp_path, strategy):
    def trained(folder, epochs):
        settings = {"shards": 2, "strategy": strategy, "epochs": epochs, **SETTINGS}
        return TrainingJob(tmp_path / folder, blobs(90), MODELS, **settings).train_here()

    trained("parts", 2)
    resumed = trained("parts", 3)
    assert resumed.resumed["m"].epoch == 2
    assert_same_weights(resumed.weights("m"), trained("whole", 3).weights("m"))
    assert np.abs(resumed.weights("m")[0] - resumed.network().model.get_weights()[0]).max() > 1e-3


def test_compiling_again_is_refused_with_what_to_do(tmp_path):
    models = {"m": (phased("model.compile('sgd', model.loss)"), {})}
    with pytest.raises(InputError, match=r"compiled the model again. Setting `trainable` is enough"):
        TrainingJob(tmp_path, blobs(30), models, epochs=2, **SETTINGS).train_here()


OBJECT = """
import keras

base = keras.Sequential([keras.layers.Dense(6)])
model = keras.Model(x := keras.Input((4,), name="x"), keras.layers.Dense(3, activation="softmax")(base(x)))
base.trainable = False
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")

def unfreeze(epoch, logs):
    if epoch == 1:
        base.trainable = True
        model.optimizer.learning_rate = 0.005

model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=unfreeze)]
"""


def test_a_model_object_goes_through_both_phases_as_in_two_plain_fits(tmp_path):
    model = run_cell(OBJECT)["model"]
    [given] = given_models({"name": "m", "build": model}, ["y"])
    source = given.files["m_model.py"].decode() + "def build(inputs, outputs): return load_saved_model()\n"
    job = TrainingJob(tmp_path, blobs(90), {"m": (source, {})}, epochs=2, shuffle=False, **SETTINGS)
    (job.code / "m/m_model.pickle").write_bytes(given.files["m_model.pickle"])
    job.train_here()
    rows, frozen = next(open_dataset(tmp_path / "data/train").batches(90, shuffle=False)), model.get_weights()[0]
    model.optimizer.build(model.weights)
    model.fit(rows["x"], rows["y"], 16, shuffle=False, verbose=0)
    model.layers[1].trainable, model.optimizer.learning_rate = True, 0.005
    model.compile(model.optimizer, model.loss)
    model.fit(rows["x"], rows["y"], 16, shuffle=False, verbose=0)
    assert np.abs(model.get_weights()[0] - frozen).max() > 1e-3
    assert_same_weights(job.weights("m"), model.get_weights(), 1e-4)


OPTIMIZERS = {
    **{name: getattr(keras.optimizers, name) for name in ("Adam", "Nadam", "Adafactor")},
    "scaled": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), 2.0),
}


def twins(optimizer):
    """A frozen layer and a trainable one, whose weights have the same names and shapes."""
    layers = [keras.layers.Dense(2, kernel_initializer="ones", name="same", trainable=on) for on in (False, True)]
    for layer in layers:
        layer.build((None, 2))
    model = keras.Sequential([keras.Input((2,)), *(keras.Sequential([layer]) for layer in layers)])
    model.compile(optimizer(), "mse")
    return model


def step(model, gradient):
    model.optimizer.apply(
        [keras.ops.ones_like(one) * gradient for one in model.trainable_weights], model.trainable_weights
    )


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_built_optimizer_keeps_its_state_when_it_gains_slots(name):
    late, early = twins(OPTIMIZERS[name]), twins(OPTIMIZERS[name])
    early.optimizer.build(early.weights)
    for model in (late, early):
        step(model, 3.0)
        allow_unfreezing(model, [keras.callbacks.LambdaCallback()])
        model.trainable = True
        step(model, -1.0)
    assert_same_weights(late.get_weights(), early.get_weights())
    assert len(late.optimizer.variables) == len(early.optimizer.variables)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_restarted_optimizer_steps_as_a_new_one(name):
    used, new = twins(OPTIMIZERS[name]), twins(OPTIMIZERS[name])
    step(used, 3.0)
    used.set_weights(new.get_weights())
    restart(used.optimizer)
    for model in (used, new):
        step(model, -1.0)
    assert_same_weights(used.get_weights(), new.get_weights())
