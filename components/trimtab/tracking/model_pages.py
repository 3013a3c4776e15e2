"""Fills the pages that MLflow has for a registered model: the logged model's, and the version's."""

import json

from mlflow.entities import Dataset, LoggedModel, Metric

from trimtab.runs.results import Summary
from trimtab.tracking import limits
from trimtab.tracking.decision import decide
from trimtab.tracking.leaderboard import Row, best_model
from trimtab.tracking.marks import NOTE, OUTCOME, outcome_tags
from trimtab.tracking.recorder import Recorder

_VERSIONS = "mlflow.modelVersions"


def describe_model(recorder: Recorder, summary: Summary, name: str, dataset: Dataset | None, description: str) -> None:
    """`name` is the registered model's. A run that logged no model is left alone."""
    client, number = recorder.client, summary["mlflow"]["registered_version"]
    outputs = client.get_run(recorder.run_id).outputs
    if not (number and outputs and outputs.model_outputs):
        return
    model, decision = client.get_logged_model(outputs.model_outputs[0].model_id), decide(summary)
    client.update_model_version(name, str(number), limits.value(description))
    client.set_model_version_tag(name, str(number), OUTCOME, decision.outcome)

    # A tracking server links the model to its version, and a bare database does not.
    versions = json.loads(model.tags.get(_VERSIONS, "[]"))
    if (name, str(number)) not in [(version["name"], str(version["version"])) for version in versions]:
        versions.append({"name": name, "version": str(number)})
    tags = {
        _VERSIONS: json.dumps(versions),
        NOTE: limits.value(description),
        **outcome_tags(summary["name"], decision.outcome, is_ready=decision.tone == "ship"),
        "trimtab.verdict": decision.headline,
        "trimtab.model": summary["best"],
    }
    client.set_logged_model_tags(model.model_id, tags)
    _link_scores(recorder, summary, model, dataset)


def _link_scores(recorder: Recorder, summary: Summary, model: LoggedModel, dataset: Dataset | None) -> None:
    """A model's metric is its run's too. Logged again with the same time and step, it stays one point there."""
    best: Row = best_model(summary) or {}
    linked = {metric.key for metric in model.metrics or []}
    keys = {limits.key(f"{split}_{name}") for split in ("validation", "test") for name in best.get(split, {})}
    data = (dataset.name, dataset.digest) if dataset else (None, None)
    metrics = [
        Metric(key, point.value, point.timestamp, point.step, model.model_id, *data)
        for key in sorted(keys - linked)
        for point in recorder.client.get_metric_history(recorder.run_id, key)
    ]
    for batch in limits.batches(metrics):
        recorder.client.log_batch(recorder.run_id, metrics=batch)
