"""The default model beside scikit-learn's default HistGradientBoosting, on real tables.

Each pipeline file has four keys. The trees get the same training rows, with categories as categories, and both are
scored on the test rows: by log loss, or RMSE. Exits with 1 where the default is too far behind.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import pandas as pd
import yaml
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import in_process
from real_tables import TABLES, Table, seeds
from trimtab.ingest.spark.session import spark_session
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.spec.loading import load_pipeline, parse_assignments
from trimtab.store.location import Location

MOST_BEHIND_ON_AVERAGE, MOST_BEHIND = 0.02, 0.08


def write_project(table: Table, packages: Path, folder: Path) -> int:
    """Returns the table's rows."""
    frame = table.load(packages)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "pipeline.yaml").exists():
        frame.to_parquet(folder / "data.parquet", index=False)
        document = {"name": table.name, "source": "data.parquet", "label": table.label, "task": table.task}
        (folder / "pipeline.yaml").write_text(yaml.safe_dump(document))
    return len(frame)


def score_of_trees(table: Table, raw: Path, columns: list[str], train_rows: int, seed: int) -> float:
    train, test = (pd.read_parquet(raw / split, columns=columns) for split in ("train", "test"))
    assert len(train) == train_rows, "raw/train is only a sample of this table's training rows"
    x = pd.concat([train, test], ignore_index=True)
    y = x.pop(table.label)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "bool"]), "category"))
    kind = HistGradientBoostingRegressor if table.task == "regression" else HistGradientBoostingClassifier
    trees = kind(random_state=seed).fit(x[:train_rows], y[:train_rows])
    if table.task == "regression":
        return root_mean_squared_error(y[train_rows:], trees.predict(x[train_rows:]))
    return log_loss(y[train_rows:], y_proba=trees.predict_proba(x[train_rows:]), labels=trees.classes_)


def measure(spark, table: Table, folder: Path, seed: int, overrides: dict) -> dict:
    pipeline = load_pipeline(folder / "pipeline.yaml", {"seed": seed, **overrides})
    run = RunFolder.open(pipeline, Location.of(folder / "store"), f"seed-{seed}")
    made = run.current("materialize") or in_process.run_step(run, "materialize", spark)
    (run.location / "train").delete_folder()  # Or the run would go on from an earlier model.
    cpu_seconds = {}
    for name in ("shard", "scan-data", "train", "blend"):
        started, manifest = time.process_time(), in_process.run_step(run, name)
        cpu_seconds[name] = time.process_time() - started
        if manifest.exit_status:
            sys.exit(f"{table.name}, seed {seed}: {manifest.verdict.message}")
    summary = summarise(run, current_manifests(run))
    best = next(model for model in summary["models"] if model["name"] == summary["best"])
    columns, rows = list(pd.read_parquet(folder / "data.parquet")), made.result["rows"]["train"]
    with (run.folder("materialize", made.attempt) / "raw").on_disk() as raw:
        trees = score_of_trees(table, raw, columns, rows, seed)
    ours = best["test"]["rmse" if table.task == "regression" else "log_loss"]
    return {"model": best["name"], "ours": ours, "trees": trees, "cpu_seconds": cpu_seconds["train"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="The folder that requirements/tables.txt is installed in.")
    parser.add_argument("--folder", type=Path, help="Keeps the results there, and goes on from them.")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="Starts no run after this long.")
    parser.add_argument("--half", choices=["tuning", "held-back"], help="Tune a model on the first alone.")
    parser.add_argument("--set", action="append", default=[], help="As for `trimtab run`, such as models.0.build=mlp.")
    options, started = parser.parse_args(), time.monotonic()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", KERAS_BACKEND="tensorflow", MLFLOW_DISABLE_TELEMETRY="true")
    tables = [table for table in TABLES if options.half in (None, "held-back" if table.is_held_back else "tuning")]
    root, behind, overrides = options.folder or Path(tempfile.mkdtemp()), {}, parse_assignments(options.set)
    try:
        rows = {table: write_project(table, options.packages, root / table.name) for table in tables}
        with spark_session(load_pipeline(root / tables[0].name / "pipeline.yaml")) as spark:
            for table in tables:
                results = []
                for seed in seeds(rows[table]):
                    file = root / table.name / f"{','.join([f'seed-{seed}', *options.set])}.json"
                    if not file.exists():
                        if time.monotonic() - started > options.seconds:
                            sys.exit(f"{len(behind)} of {len(tables)} tables are done. Run it again to go on.")
                        file.write_text(json.dumps(measure(spark, table, root / table.name, seed, overrides)))
                    results.append(json.loads(file.read_text()))
                ours, trees, seconds = (mean(one[key] for one in results) for key in ("ours", "trees", "cpu_seconds"))
                behind[table] = ours / trees - 1
                print(
                    f"{table.name:14} {rows[table]:6,} rows: {results[0]['model']} {ours:<9.5g} trees {trees:<9.5g} "
                    f"{behind[table]:+6.1%}, trained in {seconds:.0f} CPU seconds{', held back' * table.is_held_back}",
                    flush=True,
                )
    finally:
        if not options.folder:
            shutil.rmtree(root)
    held_back = [gap for table, gap in behind.items() if table.is_held_back]
    groups = {"tables": list(behind.values())} | ({"held back": held_back} if 0 < len(held_back) < len(behind) else {})
    for name, gaps in groups.items():
        print(f"{len(gaps)} {name}: {mean(gaps):+.1%} on average, and {max(gaps):+.1%} at worst.")
    sys.exit(any(mean(gaps) > MOST_BEHIND_ON_AVERAGE or max(gaps) > MOST_BEHIND for gaps in groups.values()))


if __name__ == "__main__":
    main()
