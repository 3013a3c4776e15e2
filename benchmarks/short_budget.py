"""Parity's verdicts where its budget is 30% of a whole fit, beside those that whole fits give.

Each data set has a sound model, and one that got a third of the steps, in larger batches. Time is counted in steps.
Exits with 1 if the short budget rejects a model that whole fits pass, or passes one that they reject.
"""

import math
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import healthy_runs
from in_process import context_for, run_step
from step_clock import seconds_are_steps
from trimtab.ingest.spark.session import spark_session
from trimtab.parity.causes import Finding
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

DATA = ("late-52000", "delay-52000", "severe-40000", "fraud-40000", "friedman-20000", "weather", "fashion-26000")
EPOCHS, BATCH_SIZE = 8, 32
WORDS = {True: "passed", False: "rejected", None: "inconclusive"}


def verdicts(run: RunFolder) -> tuple[bool | None, bool | None, float]:
    """With the short budget, and with any time; and the share of the short budget that was spent."""
    from trimtab.parity.experiments import Experiments
    from trimtab.steps import parity

    context = context_for(run, run.location / "proofs")
    job, rows = (file := context.folder("train") / "job.json").read_json(), context.materialized["rows"]["train"]
    job["recipes"][0]["batch_size"] = BATCH_SIZE
    file.write_json(job)
    budget, found = 0.3 * EPOCHS * math.ceil(rows / BATCH_SIZE), []
    for seconds in (budget, math.inf):
        settings = run.pipeline.parity.model_copy(update={"seconds": seconds, "reuse_days": 0})
        own = replace(run, pipeline=run.pipeline.model_copy(update={"parity": settings}))
        with seconds_are_steps(), mock.patch.object(Experiments, "explain", lambda _: Finding("unexplained", "", "")):
            found.append(parity.run(replace(context, run=own)).verdict)
    return found[0].passed, found[1].passed, found[0].details["seconds"] / budget


def main() -> None:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", KERAS_BACKEND="tensorflow", MLFLOW_DISABLE_TELEMETRY="true")
    names, is_wrong = sys.argv[1:] or DATA, False
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            healthy_runs.write_project(name, Path(scratch, name))
        with spark_session(load_pipeline(Path(scratch, names[0], "pipeline.yaml"))) as spark:
            for name, size in ((name, size) for name in names for size in (3 * BATCH_SIZE, BATCH_SIZE)):
                settings = {
                    "seed": 7,
                    "models": [{"name": "mlp"}],
                    "train.epochs": EPOCHS,
                    "train.batch_size": size,
                }
                pipeline = load_pipeline(Path(scratch, name, "pipeline.yaml"), settings)
                run = RunFolder.open(pipeline, Location.of(Path(scratch, name, "store")), "one")
                for step in ("materialize", "shard", "scan-data", "train", "blend"):
                    if not run.current(step):
                        run_step(run, step, spark if step == "materialize" else None)
                short, whole, spent = verdicts(run)
                is_wrong |= {short, whole} == {True, False}
                told = f"{WORDS[short]:12} in {spent:.1f} budgets; with whole fits {WORDS[whole]}"
                print(f"{name:15} in batches of {size}: {told}", flush=True)
    sys.exit(is_wrong)


if __name__ == "__main__":
    main()
