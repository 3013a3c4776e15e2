"""A run's `summary.json`, made from its manifests alone."""

from typing import Any

from trimtab.errors import EXIT_FAILED, EXIT_PASSED, EXIT_REJECTED
from trimtab.runs.manifest import FORMAT, Manifest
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

Summary = dict[str, Any]
Manifests = dict[str, Manifest]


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
    results = {step.name: manifests[step.name].result if step.name in manifests else {} for step in STEPS}
    data, blend = results["materialize"], results["blend"]
    exit_status, message = outcome(manifests)
    unpublished = {"tracking_uri": None, "run_id": None, "model_uri": None, "registered_version": None}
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
            if data
            else None,
            "rows": data.get("rows", {}),
            "dropped": data.get("dropped", {}),
            "filled": data.get("filled", {}),
            "skipped": data.get("skipped", {}),
            "table_versions": data.get("table_versions", {}),
            "cut": data.get("cut", {}),
            "warnings": data.get("warnings", []),
            "overlaps": data.get("overlaps", []),
            "shard_rows": results["shard"].get("shard_rows", []),
            "shard_uris": [
                (run.folder("shard", manifests["shard"].attempt) / path).uri
                for path in results["shard"].get("datasets", [])
            ],
        },
        "models": blend.get("models") or results["train"].get("models", []),
        "best": blend.get("best"),
        "metric": blend.get("metric"),
        "threshold": blend.get("threshold"),
        "yardsticks": results["parity"].get("yardsticks", []),
        "workers": _workers(results["train"]),
        "checks": [verdict.model_dump() for manifest in manifests.values() for verdict in manifest.verdicts],
        "comparison": results["compare"] or None,
        "mlflow": {**unpublished, "promoted": False, "promotion": None, **results["publish"]},
        "report": report.uri if report and report.exists() else None,
        "seconds": {name: manifest.seconds for name, manifest in manifests.items()},
    }


def outdated_comparisons(run: RunFolder) -> int:
    """How often publish has found the alias moved since the comparison. Each time, compare is due again."""
    attempts = (run.manifest("publish", name) for name in (run.location / "publish").children() if ATTEMPT.match(name))
    return sum((m.result.get("promotion") or {}).get("outcome") == ALIAS_MOVED for m in attempts if m)


def was_published_without(run: RunFolder, step: Step) -> bool:
    """By a release that lacked the step. To run it now would register the same model again."""
    published = run.current("publish") if step.optional else None
    return bool(published and published.result.get("registered_version") and "promotion" not in published.result)


def _workers(train: dict[str, Any]) -> list[dict[str, Any]]:
    """A placement is where a worker's weights really were, which is not always what was asked for."""
    placements, peaks = train.get("placements", {}), train.get("peak_memory_bytes", {})
    return [
        {
            "index": int(index),
            "device": f"{placements[index]}, {device}" if index in placements else device,
            "peak_memory_bytes": peaks.get(index),
        }
        for index, device in sorted(train.get("devices", {}).items(), key=lambda item: int(item[0]))
    ]
