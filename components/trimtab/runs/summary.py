"""A run's `summary.json`, made from its manifests alone."""

from typing import cast

from trimtab.errors import EXIT_FAILED, EXIT_PASSED, EXIT_REJECTED
from trimtab.runs import results
from trimtab.runs.results import Check, DatasetEntry, Manifest, Manifests, Read, Summary, Trained, WorkerEntry
from trimtab.runs.run_folder import ATTEMPT, RunFolder
from trimtab.spec.graph import DATASETS_FOLDER, MODEL_FOLDER, REFIT_FOLDER, STEPS
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

SUMMARY_FILE = "summary.json"
ENCODING_FILE = "encoding.json"
RAW_FOLDER = "raw"
PREDICTIONS_FILE = "predictions.npz"
BASELINE_COLUMN, GROUP_COLUMN = "_baseline", "_group"
"""In the raw held-out rows: the value of `baseline`, and a number that rows share if they are not independent."""
REPORT_FILE = "report.html"
ALIAS_MOVED = "alias_moved"


def current_manifests(run: RunFolder, with_publish: bool = True) -> Manifests:
    known: dict[str, Manifest | None] = {}
    found = {step.name: run.current(step.name, known) for step in STEPS if with_publish or not step.always}
    return {name: manifest for name, manifest in found.items() if manifest}


def outcome(manifests: Manifests) -> tuple[int, str]:
    """The run's exit status, and the reason for any but 0."""
    for manifest in manifests.values():
        if not manifest.finished:
            return manifest.exit_status, f"{manifest.step}: {manifest.message}"
    if rejections := [f"{m.step}: {m.message}" for m in manifests.values() if m.exit_status == EXIT_REJECTED]:
        return EXIT_REJECTED, "\n".join(rejections)
    absent = [step.name for step in STEPS if step.name not in manifests and not step.always]
    # Only a run that passed is registered, with the steps that its release had.
    if absent and not results.result_of(manifests, "publish")["registered_version"]:
        return EXIT_FAILED, f"{absent[0]}: the step has not run, was stopped, or ran with other settings. Run it again."
    return EXIT_PASSED, ""


def summarise(run: RunFolder, manifests: Manifests) -> Summary:
    train, blend = results.result_of(manifests, "train"), results.result_of(manifests, "blend")
    exit_status, message = outcome(manifests)
    report = run.folder("publish", manifests["publish"].attempt) / REPORT_FILE if "publish" in manifests else None
    summary: Summary = {
        "format": results.FORMAT,
        "name": run.pipeline.name,
        "run_id": run.record.run_id,
        "as_of": run.record.as_of.isoformat(),
        "status": {EXIT_PASSED: "passed", EXIT_REJECTED: "rejected"}.get(exit_status, "failed"),
        "exit_status": exit_status,
        "message": message,
        "folder": run.location.uri,
        "dataset": _dataset(run, manifests),
        "models": blend["models"] or train["models"],
        "best": blend["best"] or None,
        "metric": blend["metric"],
        "threshold": blend["threshold"],
        "yardsticks": results.result_of(manifests, "parity")["yardsticks"],
        "workers": _workers(train),
        "checks": [
            cast(Check, verdict.model_dump()) for manifest in manifests.values() for verdict in manifest.verdicts
        ],
        "comparison": results.result_of(manifests, "compare"),
        "mlflow": results.result_of(manifests, "publish"),
        "report": report.uri if report and report.exists() else None,
        "seconds": {name: manifest.seconds for name, manifest in manifests.items()},
    }
    if "labels" in blend:
        summary["labels"] = blend["labels"]
    if "refit" in blend:
        summary["refit"] = blend["refit"]
    if "plan" in train:
        summary["plan"] = train["plan"]
    return summary


def baseline_columns(pipeline: Pipeline) -> dict[str, str]:
    """The raw held-out column of each label that has a baseline, by the label's name."""
    each = enumerate(pipeline.by_label)
    return {one.label: BASELINE_COLUMN + f"_{index}" * bool(pipeline.labels) for index, one in each if one.baseline}


def shipped_model(run: RunFolder, manifests: Manifests) -> Location:
    """The folder of the model that publish registers."""
    refit = results.result_of(manifests, "blend").get("refit")
    return run.folder("blend", manifests["blend"].attempt) / (
        REFIT_FOLDER if refit and refit["shipped"] else MODEL_FOLDER
    )


def outdated_comparisons(run: RunFolder) -> int:
    """How often publish has found the alias moved since the comparison. Each time, compare is due again."""
    attempts = (run.manifest("publish", name) for name in (run.location / "publish").children() if ATTEMPT.match(name))
    return sum((m.result.get("promotion") or {}).get("outcome") == ALIAS_MOVED for m in attempts if m)


def _dataset(run: RunFolder, manifests: Manifests) -> DatasetEntry:
    data, shards = results.result_of(manifests, "materialize"), results.result_of(manifests, "shard")
    uri = (run.folder("materialize", manifests["materialize"].attempt) / DATASETS_FOLDER).uri if data["rows"] else None
    read = cast(Read, {key: value for key, value in data.items() if key in Read.__annotations__})
    uris = [(run.folder("shard", manifests["shard"].attempt) / path).uri for path in shards["datasets"]]
    return {"uri": uri, **read, "shard_rows": shards["shard_rows"], "shard_uris": uris}


def _workers(train: Trained) -> list[WorkerEntry]:
    """A placement is where a worker's weights really were, which is not always what was asked for."""
    placements, peaks = train["placements"], train["peak_memory_bytes"]
    return [
        {
            "index": int(index),
            "device": f"{placements[index]}, {device}" if index in placements else device,
            "peak_memory_bytes": peaks.get(index),
        }
        for index, device in sorted(train["devices"].items(), key=lambda item: int(item[0]))
    ]
