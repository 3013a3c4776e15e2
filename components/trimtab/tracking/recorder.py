"""A run in MLflow: a parent run, and a child run for each model. Every call can be repeated and logs nothing twice."""

import inspect
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from trimtab import __version__
from trimtab.errors import InputError
from trimtab.runs.run_folder import JOB_FILE, RunFolder
from trimtab.serving.builtin import BUILT_IN
from trimtab.spec.secrets import redact
from trimtab.store.json_values import digest
from trimtab.tracking import limits
from trimtab.tracking.leaderboard import prefixed
from trimtab.tracking.marks import COLOUR, SOURCE, UNDECIDED_COLOUR, outcome_tags
from trimtab.tracking.server import DELETED_EXPERIMENT, artifacts_in, connect, has_artifact_store, tracking_uri

_UID, _KEY, _PARENT = "trimtab.uid", "trimtab.key", "mlflow.parentRunId"
_KIND = {"mlflow.experimentKind": "custom_model_development"}


class Recorder:
    def __init__(self, run: RunFolder, train_attempt: str) -> None:
        """MLflow's params cannot change, so other settings or another training give another parent run."""
        self._run, pipeline = run, run.pipeline
        self.uri = tracking_uri(pipeline, run.store)
        self.client = connect(self.uri)
        self.experiment_id = self._experiment(pipeline.tracking.experiment or pipeline.name)
        self.settings = redact(_settings_used(run, train_attempt))
        key = digest([run.record.uid, self.settings, train_attempt])
        self._children: dict[str, str] = {}
        self._logged: dict[tuple[str, str], set[int]] = {}
        # MLflow lists tags in the order that they came, and in a narrow window above the description.
        tags = {"trimtab.verdict": "Not published yet", "trimtab.run_id": run.record.run_id}
        tags |= {"trimtab.version": __version__, _UID: run.record.uid, COLOUR: UNDECIDED_COLOUR}
        self.run_id = self._find_or_create(run.record.run_id, key, {**tags, SOURCE: pipeline.name})
        unnested = {name: value for name, value in self.settings.items() if name not in ("features", "models")}
        self.log_params(self.run_id, {**dict(_flattened(unnested)), "shards": run.shards})
        self._key = key

    def child(self, name: str, build: str, params: Mapping[str, Any]) -> str:
        """Defaults are logged too, or MLflow would show a blank beside the model that sets the param."""
        if name not in self._children:
            pipeline = self._run.pipeline
            tags = {_UID: self._run.record.uid, _PARENT: self.run_id, SOURCE: pipeline.name}
            run_id = self._find_or_create(name, digest([self._key, name]), tags)
            common = {"batch_size": self.settings["train"]["batch_size"], "seed": pipeline.seed}
            self.log_params(run_id, {**common, **_defaults(build), **redact(dict(params)), "build": build})
            self._children[name] = run_id
        return self._children[name]

    def log_params(self, run_id: str, params: Mapping[str, Any]) -> None:
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in params.items()}
        for batch in limits.batches([Param(limits.key(name), limits.value(text)) for name, text in texts.items()]):
            self.client.log_batch(run_id, params=batch)

    def log_epochs(self, run_id: str, history: Sequence[Mapping[str, Any]]) -> None:
        points = []
        for entry in history:
            values = {**epoch_scores(entry), "rows": entry["rows"]}
            if seconds := sum(entry.get("seconds_in", {}).values()):
                values["input_wait_share"] = entry["seconds_in"]["input"] / seconds
            points += [(name, value, entry["epoch"]) for name, value in values.items()]
        self.log_points(run_id, points)

    def log_metrics(self, run_id: str, metrics: Mapping[str, float | None], step: int = 0) -> None:
        self.log_points(run_id, [(name, value, step) for name, value in metrics.items()])

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        for batch in limits.batches([RunTag(limits.key(name), limits.value(text)) for name, text in tags.items()]):
            self.client.log_batch(run_id, tags=batch)

    def close_open_runs(self, status: str) -> None:
        """Ends this parent and its children with `status`, and as killed any that an earlier attempt left open."""
        for found in self._search(f"tags.`{_UID}` = '{self._run.record.uid}' AND attributes.status = 'RUNNING'"):
            is_ours = self.run_id in (found.info.run_id, found.data.tags.get(_PARENT))
            ending = status if is_ours else "KILLED"
            if _PARENT not in found.data.tags:
                outcome = "stopped" if ending == "KILLED" else "crashed"
                self.set_tags(found.info.run_id, outcome_tags(self._run.pipeline.name, outcome))
            self.client.set_terminated(found.info.run_id, ending)

    def log_points(self, run_id: str, points: Sequence[tuple[str, float | None, int]]) -> None:
        """A point counts as logged only once MLflow has taken it, and after a failure MLflow is asked again."""
        known, self._logged, metrics = self._logged, {}, []
        not_finite: dict[str, str] = {}
        if unknown := {limits.key(name) for name, _, _ in points if (run_id, limits.key(name)) not in known}:
            present = self.client.get_run(run_id).data.metrics
            for key in unknown:
                history = self.client.get_metric_history(run_id, key) if key in present else []
                known[run_id, key] = {point.step for point in history}
        for name, value, step in points:
            key = limits.key(name)
            if value is None or not math.isfinite(value):
                # A NaN metric breaks MLflow's run page, and infinity would be stored as a number.
                not_finite.setdefault(f"trimtab.not_finite.{name}", f"at step {step}")
            elif step not in known[run_id, key]:
                known[run_id, key].add(step)
                metrics.append(Metric(key, value, int(time.time() * 1000), step))
        for batch in limits.batches(metrics):
            self.client.log_batch(run_id, metrics=batch)
        self.set_tags(run_id, not_finite)
        self._logged = known

    def _experiment(self, name: str) -> str:
        if not self.client.get_experiment_by_name(name):
            artifacts = None if has_artifact_store(self.uri) else artifacts_in(self._run.store)
            try:
                self.client.create_experiment(name, artifacts, _KIND)
            except MlflowException:
                if not self.client.get_experiment_by_name(name):  # Another run may have been quicker.
                    raise
        experiment = self.client.get_experiment_by_name(name)
        assert experiment
        if experiment.lifecycle_stage != "active":
            raise InputError(DELETED_EXPERIMENT.format(name))
        return str(experiment.experiment_id)

    def _search(self, condition: str) -> list[Run]:
        return list(self.client.search_runs([self.experiment_id], condition))

    def _find_or_create(self, name: str, key: str, tags: Mapping[str, str]) -> str:
        found = self._search(f"tags.`{_KEY}` = '{key}'")
        run = found[0] if found else self.client.create_run(self.experiment_id, None, {**tags, _KEY: key}, name)
        return str(run.info.run_id)


def epoch_scores(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {"loss": entry["loss"], **prefixed("validation", entry["validation"])}


def _defaults(build: str) -> dict[str, Any]:
    """A built-in builder's default arguments. To learn those of a user's builder would mean running it."""
    taken = inspect.signature(BUILT_IN[build]).parameters.values() if build in BUILT_IN else ()
    return {item.name: item.default for item in taken if item.default not in (item.empty, None)}


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value != []:
            yield f"{prefix}{name}", value


def _settings_used(run: RunFolder, train_attempt: str) -> dict[str, Any]:
    """The pipeline's, with the default model, epochs and batch size as the train step chose them."""
    settings = run.pipeline.model_dump(mode="json", exclude_none=True)
    if job := train_attempt and (run.folder("train", train_attempt) / JOB_FILE).read_json():
        settings["train"] |= {key: job["settings"][key] for key in ("epochs", "batch_size")}
        if "models" not in run.pipeline.model_fields_set:
            settings["models"][0] |= {key: job["recipes"][0][key] for key in ("name", "build")}
    return settings
