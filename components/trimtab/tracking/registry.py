"""Registers a run's model, and moves the alias if the run has earned it. A retry changes nothing."""

import json
from datetime import datetime

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trimtab.runs.results import Promotion, Registered, Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import ALIAS_MOVED
from trimtab.spec.judging import Promote
from trimtab.store.location import Location
from trimtab.tracking.alias_turn import alias_turn
from trimtab.tracking.champion import version_at
from trimtab.tracking.recorder import Recorder

_AS_OF, _STARTED = "trimtab.as_of", "trimtab.started"
_DECISION, _PROMOTED = "trimtab.promotion", "trimtab.promoted"


def register(recorder: Recorder, summary: Summary, run: RunFolder, model: Location) -> Registered:
    """Registers the model of a run that passed. Returns its part of the summary's `mlflow` entry."""
    name = run.pipeline.model_name
    tags = {"trimtab.run_id": summary["run_id"], "trimtab.model": summary["best"] or ""}
    tags |= {_AS_OF: summary["as_of"], _STARTED: run.record.started.isoformat()}
    version = _version(recorder, model, name, tags)
    promoted, promotion = promote(recorder.client, version, summary, run.pipeline.promote)
    number = int(version.version)
    uri = f"models:/{name}/{number}"
    return Registered(model_uri=uri, registered_version=number, promoted=promoted, promotion=promotion)


def promote(client: MlflowClient, version: ModelVersion, summary: Summary, settings: Promote) -> tuple[bool, Promotion]:
    """A version is promoted once: an alias that has been moved on or rolled back since stays where it is."""
    if _PROMOTED in version.tags:
        return True, json.loads(version.tags[_DECISION])
    name, alias = version.name, settings.alias
    with alias_turn(client, version, alias):
        holder = version_at(client, name, alias)
        if _number(holder) == _number(version):  # An earlier attempt got this far, or someone chose this version.
            found = {"outcome": "first", "reason": f"It is at the alias '{alias}' already.", "alias": alias}
            text = version.tags.get(_DECISION) or json.dumps({**found, "previous_version": None})
        else:
            promoted, outcome, reason = _decide(version, holder, summary, settings)
            decision = Promotion(outcome=outcome, reason=reason, alias=alias, previous_version=_number(holder))
            if not promoted:
                return False, decision
            text = json.dumps(decision)
        client.set_model_version_tag(name, version.version, _DECISION, text)
        client.set_registered_model_alias(name, alias, str(version.version))
        client.set_model_version_tag(name, version.version, _PROMOTED, alias)
    return True, json.loads(text)


def _decide(
    version: ModelVersion, holder: ModelVersion | None, summary: Summary, settings: Promote
) -> tuple[bool, str, str]:
    """Whether to promote, a word for why, and the same in a sentence."""
    if unsure := [check["name"] for check in summary["checks"] if not check["passed"]]:
        return False, "inconclusive", f"The {unsure[0]} check is inconclusive, and such a model is never promoted."
    if holder is None:
        return True, "first", f"No model was at the alias '{settings.alias}'."
    current = f"version {holder.version}, which is at the alias '{settings.alias}'"
    ours, theirs = _times(version), _times(holder)
    if theirs and ours[:1] < theirs[:1]:
        times = f"This run is as of {ours[0].isoformat()}, and {current}, as of {theirs[0].isoformat()}."
        return False, "older", f"{times} An older run never moves the alias back."
    if len(ours) == len(theirs) and ours < theirs:
        return False, "older", f"This run started before that of {current}. An older run never moves the alias back."
    comparison = summary["comparison"]
    assert comparison  # A run passes only once it is compared.
    if comparison["champion_version"] != _number(holder):
        moved = f"The alias '{settings.alias}' moved to version {holder.version} after the comparison."
        return False, ALIAS_MOVED, f"{moved} Run again with the same run id to compare with that version."
    if comparison["outcome"] == "incomparable":
        if settings.if_incomparable == "promote":
            return True, "incomparable", f"{comparison['message']} promote.if_incomparable lets it take the alias."
        advice = "To replace it all the same, set promote.if_incomparable: promote."
        return False, "incomparable", f"{comparison['message']} {advice}"
    return comparison["outcome"] == "better", comparison["outcome"], comparison["message"]


def _number(version: ModelVersion | None) -> int | None:
    return int(version.version) if version else None


def _times(version: ModelVersion) -> list[datetime]:
    """Its run's `as_of` and start. Earlier releases recorded only the first, and a model from elsewhere has neither."""
    try:
        times = [datetime.fromisoformat(version.tags[key]) for key in (_AS_OF, _STARTED) if key in version.tags]
    except ValueError:
        return []
    return [time for time in times if time.tzinfo]


def _version(recorder: Recorder, model: Location, name: str, tags: dict[str, str]) -> ModelVersion:
    client = recorder.client
    for version in client.search_model_versions(f"run_id = '{recorder.run_id}'"):
        if version.name == name:
            return client.get_model_version(name, version.version)
    outputs = client.get_run(recorder.run_id).outputs
    if outputs and outputs.model_outputs:
        model_id = outputs.model_outputs[0].model_id
    else:
        model_id = client.create_logged_model(recorder.experiment_id, "model", recorder.run_id).model_id
        with model.on_disk() as folder:
            client.log_model_artifacts(model_id, str(folder))
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(recorder.run_id, [LoggedModelOutput(model_id, 0)])
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.create_model_version(name, f"models:/{model_id}", recorder.run_id, tags, model_id=model_id)
