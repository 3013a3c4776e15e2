"""The child runs. Models and in-memory fits have the same metric names and steps, so they share MLflow's charts."""

from trimtab.store.summary import Summary
from trimtab.tracking.decision import check_details
from trimtab.tracking.recorder import Recorder, prefixed
from trimtab.tracking.wording import as_markdown, shortened

_NOTE_LENGTH = 2000


def log_models(recorder: Recorder, summary: Summary) -> None:
    """The best model's scores go to the parent too."""
    for entry in summary["models"]:
        is_best = entry["name"] == summary["best"]
        members = {"members": entry["members"]} if "members" in entry else {}
        child = recorder.child(entry["name"], entry["build"], {**entry["params"], **members})
        recorder.log_epochs(child, entry["history"])
        final = {**prefixed("validation", entry["validation"]), **prefixed("test", entry["test"])}
        # A model that keeps an earlier epoch's weights gets one more point, since MLflow's tables show the last.
        ends_as_last_epoch = not entry["history"] or entry["history"][-1]["validation"] == entry["validation"]
        for run_id in (child, recorder.run_id) if is_best else (child,):
            recorder.log_metrics(run_id, final, step=len(entry["rows_per_epoch"]) + (not ends_as_last_epoch))
        tags = {"trimtab.status": entry["status"], "trimtab.best": str(is_best).lower()}
        tags |= {"trimtab.cause": entry["fault"]["cause"]} if entry.get("fault") else {}
        tags |= {f"trimtab.warning.{warning['kind']}": warning["message"] for warning in entry.get("warnings", [])}
        if entry["message"]:
            tags["mlflow.note.content"] = as_markdown(shortened(entry["message"], _NOTE_LENGTH))
        recorder.set_tags(child, tags)
        recorder.client.set_terminated(child, "FAILED" if entry["status"] == "diverged" else "FINISHED")


def log_references(recorder: Recorder, summary: Summary, seed: int) -> None:
    """Parity's fits, whose seeds count up from the pipeline's."""
    curves = check_details(summary, "parity").get("curves") or {}
    for index, history in enumerate(curves.get("in_memory", [])):
        entry = next(model for model in summary["models"] if model["name"] == curves["model"])
        params = {"seed": seed + index, **entry["params"], "fed": "in memory"}
        # No model's name has a space.
        child = recorder.child(f"{entry['name']} in memory {index + 1}", entry["build"], params)
        recorder.log_epochs(child, history)
        recorder.set_tags(child, {"trimtab.status": "reference", "trimtab.best": "false"})
        recorder.client.set_terminated(child, "FINISHED")
