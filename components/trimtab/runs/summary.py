"""A run's `summary.json`, made from its manifests alone."""

from typing import cast

from trimtab.errors import EXIT_FAILED, EXIT_PASSED, EXIT_REJECTED
from trimtab.runs.manifest import FORMAT, Manifest
from trimtab.runs.results import Check, Manifests, Summary, Trained, WorkerEntry, result_of
from trimtab.runs.run_folder import ATTEMPT, RunFolder
from trimtab.spec.graph import DATASETS_FOLDER, STEPS, Step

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
    if absent := [step.name for step in STEPS if step.name not in manifests and not (step.always or step.optional)]:
        return EXIT_FAILED, f"{absent[0]}: the step has not run, was stopped, or ran with other settings. Run it again."
    return EXIT_PASSED, ""


def summarise(run: RunFolder, manifests: Manifests) -> Summary:
    data, shards = result_of(manifests, "materialize"), result_of(manifests, "shard")
    train, blend = result_of(manifests, "train"), result_of(manifests, "blend")
    exit_status, message = outcome(manifests)
    report = run.folder("publish", manifests["publish"].attempt) / REPORT_FILE if "publish" in manifests else None
    return {
        "format": FORMAT,
        "name": run.pipeline.name,
        "run_id": run.record.run_id,
        "as_of": run.record.as_of.isoformat(),
        "status": {EXIT_PASSED: "passed", EXIT_REJECTED: "rejected"}.get(exit_status, "failed"),
        "exit_status": exit_status,
        "message": message,
        "folder": run.location.uri,
        "dataset": {
            "uri": (run.folder("materialize", manifests["materialize"].attempt) / DATASETS_FOLDER).uri
            if data["rows"]
            else None,
            "rows": data["rows"],
            "dropped": data["dropped"],
            "filled": data["filled"],
            "skipped": data["skipped"],
            "table_versions": data["table_versions"],
            "cut": data["cut"],
            "warnings": data["warnings"],
            "overlaps": data["overlaps"],
            "shard_rows": shards["shard_rows"],
            "shard_uris": [(run.folder("shard", manifests["shard"].attempt) / path).uri for path in shards["datasets"]],
        },
        "models": blend["models"] or train["models"],
        "best": blend["best"] or None,
        "metric": blend["metric"],
        "threshold": blend["threshold"],
        "yardsticks": result_of(manifests, "parity")["yardsticks"],
        "workers": _workers(train),
        "checks": [
            cast(Check, verdict.model_dump()) for manifest in manifests.values() for verdict in manifest.verdicts
        ],
        "comparison": result_of(manifests, "compare"),
        "mlflow": result_of(manifests, "publish"),
        "report": report.uri if report and report.exists() else None,
        "seconds": {name: manifest.seconds for name, manifest in manifests.items()},
    }


def outdated_comparisons(run: RunFolder) -> int:
    """How often publish has found the alias moved since the comparison. Each time, compare is due again."""
    attempts = (run.manifest("publish", name) for name in (run.location / "publish").children() if ATTEMPT.match(name))
    return sum((m.result.get("promotion") or {}).get("outcome") == ALIAS_MOVED for m in attempts if m)


def was_published_without(run: RunFolder, step: Step) -> bool:
    """True if the run registered its model before this step existed."""
    published = run.current("publish") if step.optional else None
    return bool(published and published.result.get("registered_version") and "promotion" not in published.result)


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
