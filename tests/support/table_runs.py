"""A table's run from materialize to parity: the real steps but scan-model and compare, in this process."""

from in_process import run_step
from support.projects import project
from trimtab.runs.context import Outcome
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location


def table_run(spark, folder, frame, builder="", **settings):
    """Returns the summary, with `checks` by name. `builder` is the text of models.py."""
    folder.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(folder / "data.parquet")
    (folder / "models.py").write_text(builder)
    models = {"models": [{"name": "own", "build": "models.py:build"}]} if builder else {}
    file = project(folder, **{"source": "data.parquet", **models, **settings})
    run = RunFolder.open(load_pipeline(file), Location.of(folder / "store"), "one")
    run_step(run, "materialize", spark)
    for name in ("shard", "scan-data", "train", "blend", "parity"):
        run_step(run, name)
    for name in ("scan-model", "compare"):
        run_step(run, name, function=lambda _: Outcome())
    summary = summarise(run, current_manifests(run))
    summary["checks"] = {check["name"]: check for check in summary["checks"]}
    summary["model_folder"] = (run.folder("blend", run.current("blend").attempt) / "model").path
    summary["raw_folder"] = (run.folder("materialize", run.current("materialize").attempt) / "raw").path
    return summary


def best_of(summary):
    return next(model for model in summary["models"] if model["name"] == summary["best"])
