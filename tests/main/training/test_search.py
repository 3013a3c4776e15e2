import gc
import weakref

import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, dense
from support.projects import project
from trimtab import InputError, open_dataset
from trimtab.spec.loading import load_pipeline
from trimtab.spec.models import Model
from trimtab.spec.training import Blend, Halving
from trimtab.training import loop
from trimtab.training.blend.candidates import Blender, average
from trimtab.training.halving import survivors

RANDOM = {"learning_rate": {"low": 1e-4, "high": 0.1, "log": True}, "units": [[8], [8, 4]]}
RANDOM["batch_size"] = {"low": 8, "high": 99}


def plans(folder, seed=0, **model):
    return load_pipeline(project(folder, seed=seed, models=[{"name": "m", **model}])).model_plans()


def test_a_random_search_follows_the_seed_and_grows_without_changing(tmp_path):
    many = plans(tmp_path, random=RANDOM, trials=40, grid={"dropout": [0, 0.1]})
    assert [plan.name for plan in many] == [f"m-{number}" for number in range(1, 81)]
    assert plans(tmp_path, random=RANDOM, trials=3, grid={"dropout": [0, 0.1]}) == many[:6]
    assert plans(tmp_path, seed=1, random=RANDOM, trials=3, grid={"dropout": [0, 0.1]}) != many[:6]
    exponents = np.log10([plan.params["learning_rate"] for plan in many])
    assert exponents.min() >= -4 and exponents.max() <= -1 and -3 < np.median(exponents) < -2
    assert {type(plan.params["batch_size"]) for plan in many} == {int}
    assert {tuple(plan.params["units"]) for plan in many} == {(8,), (8, 4)}


def test_tpe_comes_nearer_to_a_known_best_than_as_many_random_draws():
    space = {"rate": {"low": 1e-5, "high": 1, "log": True}, "dropout": {"low": 0.0, "high": 0.9}}

    def best(sampler, seed):
        model = Model(name="m", random=space, sampler=sampler, trials=32)
        study = model.study(seed)
        for _ in range(model.rounds()):
            for trial, [plan] in model.ask(study):
                study.tell(
                    trial, (np.log10(plan.params["rate"]) + 2.6) ** 2 + 12 * (plan.params["dropout"] - 0.25) ** 2
                )
        return study.best_value

    guided, drawn = (np.mean([best(sampler, seed) for seed in range(5)]) for sampler in ("tpe", "random"))
    assert guided < drawn / 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"random": {"a": {"low": 0, "high": 1, "log": True}}}, "above 0 with log"),
        ({"random": {"a": {"low": 1}}}, "give a list of values, or a range"),
        ({"random": {"a": [1]}, "grid": {"a": [1]}}, "in both grid and random"),
        ({"trials": 3}, "no effect without random"),
        ({"sampler": "tpe"}, "needs the ranges to search in random"),
        ({"random": {"a": [1]}, "sampler": "tpe", "trials": 4}, "more trials than trials_at_once"),
        ({"random": {"a": [1]}, "trials_at_once": 2}, "no effect without sampler: tpe"),
        ({"grid": {"batch_size": [32, 0.5]}}, "batch_size is 0.5"),
        ({"grid": {name: list(range(100)) for name in "abcde"}}, "the limit is"),
    ],
)
def test_a_mistaken_search_is_refused(tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        plans(tmp_path, **model)


@pytest.mark.parametrize(("count", "factor", "kept"), [(9, 3, 3), (8, 2, 4), (4, 3, 2), (2, 3, 1), (1, 4, 1)])
def test_halving_keeps_the_best_whatever_their_order(count, factor, kept):
    scores = {f"m{value}": {"rmse": float(value)} for value in np.random.default_rng(0).permutation(count)}
    assert survivors({"nan": {"rmse": None}, **scores}, factor) == {f"m{value}" for value in range(kept)}
    assert Halving(first_epochs=2, factor=3).rungs(18) == [2, 6]


def test_halving_in_waves_trains_the_winner_as_it_would_train_alone(tmp_path, monkeypatch):
    built, held = [], []

    def watched(*arguments, real=loop.Trainee):
        gc.collect()
        trainee = real(*arguments)
        built.append(weakref.ref(trainee.network.model))
        held.append(sum(model() is not None for model in built))
        return trainee

    monkeypatch.setattr(loop, "Trainee", watched)
    rates = {"a": 1e-4, "best": 0.03, "c": 1e-5, "second": 0.003}
    models = {name: ("linear", {"learning_rate": rate}) for name, rate in rates.items()}
    models["c"][1]["batch_size"] = 7
    settings = {"shards": 2, "epochs": 5, "batch_size": 16, "validate_every": 3, "keep": "last"}
    search = TrainingJob(tmp_path / "s", blobs(200), models, halving={"factor": 2}, wave={"models": 3}, **settings)
    found = search.train_here().models()
    assert held == [1, 2, 3, 1, 1, 2, 1, 1]
    assert {name: (model["status"], model["rows_per_epoch"]) for name, model in found.items()} == {
        "a": ("stopped", [200]),
        "best": ("trained", [200] * 5),
        "c": ("stopped", [200]),
        "second": ("stopped", [200] * 2),
    }
    alone = TrainingJob(tmp_path / "a", blobs(200), {"best": models["best"]}, **settings).train_here().models()["best"]
    assert found["best"]["weights_sha256"] == alone["weights_sha256"]
    assert [entry["epoch"] for entry in alone["history"] if entry["validation"]] == [3, 5]


def test_a_wave_ends_where_its_bytes_do(tmp_path):
    models = {"a": ("linear", {}), "b": ("linear", {}), "large": ("mlp", {"units": 999})}
    job = TrainingJob(tmp_path, blobs(50), models, epochs=2, wave={"bytes": 10_000}).train_here()
    assert [event["model"] for event in job.events("epoch")] == ["a", "b", "a", "b", "large", "large"]


def test_early_stopping_ends_with_the_best_weights(tmp_path):
    ruin = "model.trimtab_callbacks = [keras.callbacks.LearningRateScheduler(lambda e: 0.1 if e < 2 else -0.1)]"
    models = {"m": (dense(optimizer="'sgd'", after=ruin), {})}
    job = TrainingJob(tmp_path / "a", blobs(200), models, shards=2, epochs=30, early_stopping={"patience": 3})
    model = job.train_here().models()["m"]
    scores = [entry["validation"]["log_loss"] for entry in model["history"]]
    best = int(np.argmin(scores)) + 1
    assert (model["status"], len(scores), model["validation"]["log_loss"]) == ("trained", best + 3, min(scores))
    assert model["message"] == f"it stopped early after epoch {best + 3} and has the weights of epoch {best}."
    short = TrainingJob(tmp_path / "b", blobs(200), models, shards=2, epochs=best).train_here()
    assert_same_weights(job.weights("m"), short.weights("m"))


def test_blends_are_candidates_with_batchnorm_statistics_of_their_own(tmp_path):
    keep = "model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=lambda e, _: model.save_weights("
    keep += "f\"{params['at']}{e}.weights.h5\"))]"
    source = dense(after=keep)
    models = {name: (source, {"rate": rate, "at": f"{tmp_path}/{name}"}) for name, rate in (("a", 0.02), ("b", 0.05))}
    job = TrainingJob(tmp_path, blobs(192), models, epochs=3, late_weights={"from_epoch": 2}).train_here()
    blender = Blender(job.job, job.folder, job.code, Blend(soups=["uniform", "greedy"]))
    found = {candidate.entry["name"]: candidate for candidate in blender.candidates(job.result()["models"])}
    assert set(found) - {"soup"} == {"a", "a-late", "b", "b-late", "uniform-soup"}
    losses = {name: candidate.entry["validation"]["loss"] for name, candidate in found.items()}
    assert ("soup" in found) == (losses["uniform-soup"] < min(losses["a"], losses["b"]))
    assert losses.get("soup", 0) < min(losses["a"], losses["b"])

    model, rows = job.network().model, next(open_dataset(tmp_path / "data" / "train").batches(192))
    late = [model.load_weights(tmp_path / f"a{epoch}.weights.h5") or model.get_weights() for epoch in (1, 2)]
    for name, members in (("a-late", late), ("uniform-soup", [job.weights("a"), job.weights("b")])):
        expected = average(members)
        hidden = np.tanh(rows["x"] @ expected[0] + expected[1]).reshape(3, 64, 8)
        expected[4:6] = hidden.mean(axis=(0, 1)), hidden.var(axis=1).mean(axis=0)
        assert_same_weights(found[name].weights, expected, 1e-5)
        model.set_weights(expected)
        loss = model.evaluate({"x": rows["x"]}, rows["y"], verbose=0)
        assert found[name].entry["validation"]["loss"] == pytest.approx(loss, abs=1e-5)


def test_a_warm_start_of_another_shape_names_the_weight(tmp_path):
    job = TrainingJob(tmp_path, blobs(30), {"m": ("linear", {})})
    np.savez(tmp_path / "other.npz", np.zeros((5, 3)), np.zeros(3))
    job.job.first_weights = {"m": "other.npz"}
    with pytest.raises(InputError, match=r"/kernel has shape \[4, 3\], not \[5, 3\].*warm_start: false"):
        job.train_here()
