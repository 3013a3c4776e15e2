"""Closes a run in MLflow, and registers its model if it passed."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput
from mlflow.exceptions import MlflowException

from trimtab.spec.secrets import redact
from trimtab.store.location import Location
from trimtab.store.manifest import digest
from trimtab.store.summary import SUMMARY_FILE, Summary
from trimtab.tracking.recorder import Recorder, prefixed

ALIAS = "champion"
_VERDICTS = {True: "passed", False: "failed", None: "inconclusive"}


def publish(recorder: Recorder, summary: Summary, model: Location | None, register_as: str) -> dict[str, Any]:
    """`model` is given only for a run that passed. Returns the summary's `mlflow` entry."""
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
    }
    if model:
        version = _register(recorder, model, register_as, summary)
        is_conclusive = all(check["passed"] for check in summary["checks"])
        result["promoted"] = is_conclusive and _promote(recorder, register_as, version)
        result |= {"model_uri": f"models:/{register_as}/{version}", "registered_version": version}
    recorder.client.log_dict(recorder.run_id, recorder.settings, "pipeline.yaml")
    recorder.client.log_dict(recorder.run_id, {**summary, "mlflow": result}, SUMMARY_FILE)
    recorder.client.set_terminated(recorder.run_id, "FINISHED" if model else "FAILED")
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


def _register(recorder: Recorder, model: Location, name: str, summary: Summary) -> int:
    client = recorder.client
    for version in client.search_model_versions(f"run_id = '{recorder.run_id}'"):
        if version.name == name:
            return int(version.version)
    logged = client.create_logged_model(recorder.experiment_id, "model", recorder.run_id)
    with model.on_disk() as folder:
        client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(recorder.run_id, [LoggedModelOutput(logged.model_id, 0)])
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {"trimtab.run_id": summary["run_id"], "trimtab.model": summary["best"], "trimtab.as_of": summary["as_of"]}
    source = f"models:/{logged.model_id}"
    return int(client.create_model_version(name, source, recorder.run_id, tags, model_id=logged.model_id).version)


def _promote(recorder: Recorder, name: str, version: int) -> bool:
    """Only where nothing is at the alias: a model that is there is not replaced without a comparison."""
    holder = recorder.client.get_registered_model(name).aliases.get(ALIAS)
    if holder is None:
        recorder.client.set_registered_model_alias(name, ALIAS, str(version))
    return holder is None or int(holder) == version
