"""Closes a run in MLflow, and registers its model if it passed."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag

from trimtab.spec.secrets import redact
from trimtab.store.location import Location
from trimtab.store.manifest import digest
from trimtab.store.summary import SUMMARY_FILE, Summary
from trimtab.tracking.recorder import Recorder, prefixed

_VERDICTS = {True: "passed", False: "failed", None: "inconclusive"}


def publish(
    recorder: Recorder, summary: Summary, register: Callable[[Recorder, Summary], dict[str, Any]]
) -> dict[str, Any]:
    """`register` is called only for a run that passed. Returns the summary's `mlflow` entry."""
    _log_dataset(recorder, summary)
    for entry in summary["models"]:
        _log_model_run(recorder, entry, is_best=entry["name"] == summary["best"])
    tags = {"trimtab.status": summary["status"], "trimtab.best": summary["best"] or ""}
    tags |= {f"trimtab.device.worker-{worker['index']}": worker["device"] for worker in summary["workers"]}
    for check in summary["checks"]:
        tags[f"trimtab.check.{check['name']}"] = _VERDICTS[check["passed"]]
        if "share" in check["details"]:
            recorder.log_metrics(recorder.run_id, {"parity_share": check["details"]["share"]})
    recorder.set_tags(recorder.run_id, {**tags, "mlflow.note.content": _description(summary)})
    result = {
        "tracking_uri": redact(recorder.uri),
        "experiment_id": recorder.experiment_id,
        "run_id": recorder.run_id,
        "model_uri": None,
        "registered_version": None,
        "promoted": False,
        "promotion": None,
    }
    if is_passed := summary["status"] == "passed":
        result |= register(recorder, summary)
    recorder.client.log_dict(recorder.run_id, recorder.settings, "pipeline.yaml")
    recorder.client.log_dict(recorder.run_id, {**summary, "mlflow": result}, SUMMARY_FILE)
    recorder.client.set_terminated(recorder.run_id, "FINISHED" if is_passed else "FAILED")
    recorder.close_open_runs("FAILED")
    return result


def _log_dataset(recorder: Recorder, summary: Summary) -> None:
    data = summary["dataset"]
    if data["uri"]:
        source, profile = json.dumps({"uri": data["uri"]}), json.dumps({**data["rows"], "shards": data["shard_rows"]})
        kind = "local" if Location(data["uri"]).is_local else data["uri"].partition(":")[0]
        dataset = Dataset(summary["name"], digest(data["uri"])[:8], kind, source, profile=profile)
        recorder.client.log_inputs(recorder.run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "train")])])
        recorder.log_metrics(recorder.run_id, prefixed("rows", data["rows"]))


def _log_model_run(recorder: Recorder, entry: Mapping[str, Any], is_best: bool) -> None:
    members = {"members": entry["members"]} if "members" in entry else {}
    child = recorder.child(entry["name"], entry["build"], {**entry["params"], **members})
    recorder.log_epochs(child, entry["history"])
    final = {**prefixed("validation", entry["validation"]), **prefixed("test", entry["test"])}
    # A model that keeps an earlier epoch's weights gets one more point, since MLflow's tables show the last.
    ends_as_last_epoch = not entry["history"] or entry["history"][-1]["validation"] == entry["validation"]
    for run_id in (child, recorder.run_id) if is_best else (child,):
        recorder.log_metrics(run_id, final, step=len(entry["rows_per_epoch"]) + (not ends_as_last_epoch))
    note = {"mlflow.note.content": _as_text(entry["message"])} if entry["message"] else {}
    recorder.set_tags(child, {"trimtab.status": entry["status"], "trimtab.best": str(is_best).lower(), **note})
    recorder.client.set_terminated(child, "FAILED" if entry["status"] == "diverged" else "FINISHED")


def _description(summary: Summary) -> str:
    lines = [f"{check['name']} {_VERDICTS[check['passed']]}: {check['message']}" for check in summary["checks"]]
    lines += [summary["message"]] if summary["status"] == "failed" else []
    return f"**{summary['status'].capitalize()}**\n\n" + "\n".join(f"- {_as_text(line)}" for line in lines)


def _as_text(text: str) -> str:
    """Descriptions are Markdown, and messages quote users' column names and labels."""
    return "".join(f"\\{c}" if c in "\\`*_[]<>#!|~&" else c for c in " ".join(text.split()))
