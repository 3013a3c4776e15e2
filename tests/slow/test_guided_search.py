"""A search by TPE, through the real train step."""

import numpy as np
import pytest

from in_process import run_step
from support.projects import project, table
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.training.loop import TrainingLoop

RATE = {"learning_rate": {"low": 1e-7, "high": 0.1, "log": True}}


def test_it_draws_near_the_best_and_a_stopped_search_ends_as_an_undisturbed_one(spark, tmp_path, monkeypatch):
    def opened(name):
        model = {"name": "m", "build": "linear", "random": RATE, "sampler": "tpe", "trials": 9, "trials_at_once": 3}
        train = {"epochs": 2, "halving": {"first_epochs": 1, "factor": 3}}
        file = project(tmp_path, None if (tmp_path / "data.csv").exists() else table(1500), models=[model], train=train)
        run = RunFolder.open(load_pipeline(file), Location.of(tmp_path / "store"), name)
        for step in ("materialize", "shard", "scan-data") if not run.current("scan-data") else ():
            run_step(run, step, spark if step == "materialize" else None)
        return run

    def outcome(run):
        models = run_step(run, "train").result["models"]
        return [(m["name"], m["params"], m["status"], m["weights_sha256"], m["validation"]) for m in models]

    calm = outcome(opened("calm"))
    assert [name for name, *_ in calm] == [f"m-{number}" for number in range(1, 10)]
    assert [status for _, _, status, *_ in calm].count("trained") == 3
    exponents = np.log10([params["learning_rate"] for _, params, *_ in calm])
    assert np.median(exponents[3:]) > np.median(exponents[:3])  # In one epoch, only a high rate learns.

    built, real = [], TrainingLoop._trainee

    def trainee(loop, recipe):
        built.append(recipe.name)
        if built == ["m-1", "m-2", "m-3", "m-4", "m-5", "m-6", "m-7"]:
            raise KeyboardInterrupt
        return real(loop, recipe)

    monkeypatch.setattr(TrainingLoop, "_trainee", trainee)
    with pytest.raises(KeyboardInterrupt):
        outcome(opened("stopped"))
    assert outcome(opened("stopped")) == calm
    assert built[7:10] == ["m-7", "m-8", "m-9"]
