"""Closes a run in MLflow: the verdict, the report, the lineage, the dataset, the child runs and the model's pages."""

import json
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModel, Metric, ViewType
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from trimtab.errors import describe
from trimtab.runs.results import Manifests, Published, Registered, Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import REPORT_FILE, SUMMARY_FILE, summarise
from trimtab.serving import Column, Encoding
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber, redact
from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.tracking import descriptions, limits
from trimtab.tracking.headline import VERDICTS, cause, check_details, decide, refit_sentence
from trimtab.tracking.leaderboard import Row, best_model, deciding_score, prefixed, yardstick_metrics
from trimtab.tracking.lineage import Lineage, as_yaml, trace
from trimtab.tracking.marks import NOTE, OUTCOME, outcome_tags
from trimtab.tracking.recorder import Recorder, epoch_scores
from trimtab.tracking.report.page import write_report
from trimtab.tracking.wording import as_markdown, shortened

Register = Callable[[Recorder, Summary], Registered]

_NOTE_LENGTH = 2000

_VERSIONS = "mlflow.modelVersions"

_TYPES = {
    "integer": DataType.long,
    "float": DataType.double,
    "float32": DataType.float,
    "boolean": DataType.boolean,
    "date": DataType.datetime,
    "timestamp": DataType.datetime,
    "bytes": DataType.binary,
}
_MOST_COLUMNS = 2000
"""MLflow refuses a schema of over a megabyte."""


def publish(run: RunFolder, manifests: Manifests, output: Location, register: Register) -> Published:
    """Returns the summary's `mlflow` entry. `register` is called for a run that passed, and adds to that entry.

    The report is written in `output` even if MLflow takes nothing.
    """
    summary, lineage = summarise(run, manifests), trace(run, manifests)
    try:
        recorder = Recorder(run, manifests["train"].attempt if "train" in manifests else "")
        summary["mlflow"] |= {
            "tracking_uri": redact(recorder.uri),
            "experiment_id": recorder.experiment_id,
            "run_id": recorder.run_id,
        }
        log_models(recorder, summary)
        _log_figures(recorder, summary)
        dataset = None
        if lineage.dataset_digest and lineage.encoding:
            dataset = log_dataset(recorder, run.pipeline, summary, lineage.dataset_digest, lineage.encoding)
        if summary["status"] == "passed":
            summary["mlflow"] = {**summary["mlflow"], **register(recorder, summary)}
        report = write_report(output / REPORT_FILE, run, manifests, summary, lineage)
        summary["report"] = report and (output / REPORT_FILE).uri
        scrub = Scrubber(run.pipeline.model_dump())
        _log_files(recorder, summary, lineage, report, scrub)
        _log_verdict(recorder, summary, lineage, scrub)
        if lineage.encoding:
            description = descriptions.of_model(summary, lineage.encoding.features, scrub)
            describe_model(recorder, summary, run.pipeline.model_name, dataset, description)
        recorder.client.set_terminated(recorder.run_id, "FINISHED" if summary["status"] == "passed" else "FAILED")
        recorder.close_open_runs("FAILED")
    except Exception as error:
        if summary["status"] != "failed":
            summary |= {"status": "failed", "message": f"publish: {describe(error)[:500]}"}
        write_report(output / REPORT_FILE, run, manifests, summary, lineage)
        raise
    return summary["mlflow"].copy()


def _log_files(recorder: Recorder, summary: Summary, lineage: Lineage, report: str | None, scrub: Scrubber) -> None:
    files = {f"code/{name}": text.decode(errors="surrogateescape") for name, text in lineage.code.items()}
    files |= {"pipeline.yaml": as_yaml(recorder.settings), SUMMARY_FILE: json.dumps(summary, indent=1)}
    with tempfile.TemporaryDirectory(prefix="trimtab-") as folder:
        for name, text in files.items():
            # Hiding text inside JSON or YAML could break its quoting, and both come from redacted settings.
            text = scrub(text) if name.startswith("code/") else text
            (Location(folder) / name).write_bytes(text.encode(errors="surrogateescape"))
        if report:
            Path(folder, REPORT_FILE).write_bytes(report.encode())
        recorder.client.log_artifacts(recorder.run_id, folder)


def _log_figures(recorder: Recorder, summary: Summary) -> None:
    figures = {
        **prefixed("rows", summary["dataset"]["rows"]),
        **yardstick_metrics(summary),
        "parity_share": check_details(summary, "parity").get("share"),
        "threshold": (summary["threshold"] or {}).get("value"),
    }
    for name, one in check_details(summary, "parity").get("labels", {}).items():
        figures[f"{name}_parity_share"] = one["details"]["share"]
    for name, one in summary.get("labels", {}).items():
        figures[f"{name}_threshold"] = (one["threshold"] or {}).get("value")
    recorder.log_metrics(recorder.run_id, {name: value for name, value in figures.items() if value is not None})
    if not (comparison := summary["comparison"]):
        return
    gains = {name: found["gain"] for name, found in comparison["metrics"].items() if found["gain"] is not None}
    # A run is compared again if the alias moves meanwhile, so the step is the version that it was compared with.
    recorder.log_metrics(recorder.run_id, prefixed("gain", gains), step=comparison["champion_version"] or 0)


def _log_verdict(recorder: Recorder, summary: Summary, lineage: Lineage, scrub: Scrubber) -> None:
    decision = decide(summary)
    known = {
        "trimtab.cause": cause(summary),
        "trimtab.metric": deciding_score(summary),
        "trimtab.dataset": summary["dataset"]["uri"],
        "trimtab.plan": summary.get("plan", {}).get("sentence"),
        "trimtab.refit": refit_sentence(summary),
    }
    tags = {
        **outcome_tags(summary["name"], decision.outcome, is_ready=decision.tone == "ship"),
        "trimtab.status": summary["status"],
        "trimtab.verdict": decision.headline,
        "trimtab.best": summary["best"] or "",
        "trimtab.promoted": str(summary["mlflow"]["promoted"]).lower(),
        **{name: text for name, text in known.items() if text},
        **{f"trimtab.check.{check['name']}": VERDICTS[check["passed"]] for check in summary["checks"]},
        **{f"trimtab.device.worker-{worker['index']}": worker["device"] for worker in summary["workers"]},
        **lineage.tags(),
        NOTE: descriptions.of_run(summary, scrub),
    }
    recorder.set_tags(recorder.run_id, tags)


def log_models(recorder: Recorder, summary: Summary) -> None:
    """The best model's scores go to the parent too."""
    curves = check_details(summary, "parity").get("curves") or {}
    for entry in summary["models"]:
        is_best = entry["name"] == summary["best"]
        members = {"members": entry["members"]} if "members" in entry else {}
        child = recorder.child(entry["name"], entry["build"], {**entry["params"], **members})
        recorder.log_epochs(child, entry["history"])
        if entry["name"] == curves.get("model"):
            _log_in_memory(recorder, child, curves["in_memory"])
        final = {**prefixed("validation", entry["validation"]), **prefixed("test", entry["test"])}
        # A model that keeps an earlier epoch's weights gets one more point, since MLflow's tables show the last.
        ends_as_last_epoch = not entry["history"] or entry["history"][-1]["validation"] == entry["validation"]
        for run_id in (child, recorder.run_id) if is_best else (child,):
            recorder.log_metrics(run_id, final, step=len(entry["rows_per_epoch"]) + (not ends_as_last_epoch))
        tags = {"trimtab.status": entry["status"], "trimtab.best": str(is_best).lower()}
        tags |= {"trimtab.cause": fault["cause"]} if (fault := entry.get("fault")) else {}
        tags |= {f"trimtab.warning.{warning['kind']}": warning["message"] for warning in entry.get("warnings", [])}
        if entry["message"]:
            tags[NOTE] = as_markdown(shortened(entry["message"], _NOTE_LENGTH))
        recorder.set_tags(child, tags)
        recorder.client.set_terminated(child, "FAILED" if entry["status"] == "diverged" else "FINISHED")


def _log_in_memory(recorder: Recorder, child: str, fits: Sequence[Sequence[Mapping[str, Any]]]) -> None:
    """The mean of parity's fits at each epoch. It is not finite if any fit's value is not."""
    values = defaultdict[tuple[str, int], list[float]](list)
    for entry in chain.from_iterable(fits):
        for name, value in prefixed("in_memory", epoch_scores(entry)).items():
            values[name, entry["epoch"]].append(math.nan if value is None else value)
    recorder.log_points(child, [(name, sum(found) / len(found), epoch) for (name, epoch), found in values.items()])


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


def log_dataset(recorder: Recorder, pipeline: Pipeline, summary: Summary, content: str, encoding: Encoding) -> Dataset:
    """`content` is the digest of the splits."""
    data, versions = summary["dataset"], summary["dataset"].get("table_versions", {})
    kind, place = _source(pipeline, recorder.settings["source"])
    # The panel shows the source of only a few types, and the profile of all.
    profile = ({} if kind in ("local", "s3") else place) | {f"{name} rows": rows for name, rows in data["rows"].items()}
    profile |= {f"{key} {read['format']} version": read["version"] for key, read in versions.items()}
    source, columns = json.dumps(place), [*encoding.labels, *encoding.columns[: -len(encoding.labels)]]
    schema = json.dumps({"mlflow_colspec": Schema(list(map(_column, columns[:_MOST_COLUMNS]))).to_dict()})
    name = _name(recorder, summary["name"], content, source, profile)
    dataset = Dataset(name, content, kind, source, schema, json.dumps(profile))
    recorder.client.log_inputs(recorder.run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "train")])])
    return dataset


def _source(pipeline: Pipeline, settings: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """MLflow's type of source, and the source. `settings` is the pipeline's `source`, with secrets hidden."""
    scrub = Scrubber(pipeline.model_dump())
    if path := settings.get("path"):
        uri = scrub(pipeline.resolve_source(path))
        scheme = uri.partition("://")[0] if "://" in uri else "local"
        return {"file": "local", "s3a": "s3"}.get(scheme, scheme), {"uri": uri}
    options = {key.lower(): value for key, value in settings["options"].items()}
    place = {"uri": options.get("url"), "table": settings.get("table") or options.get("dbtable")}
    kind = "jdbc" if pipeline.source.is_jdbc else "table"
    return kind, {key: scrub(str(value)) for key, value in place.items() if value}


def _column(column: Column) -> ColSpec:
    kind: DataType | Array = _TYPES.get(column.value_type, DataType.string)
    for _ in column.shape if column.value_type != "bytes" else ():
        kind = Array(kind)
    return ColSpec(kind, column.source_name or column.name)


def _name(recorder: Recorder, name: str, content: str, source: str, profile: Mapping[str, Any]) -> str:
    """MLflow keeps the first source and profile of a name and digest, so other ones need another name."""
    condition = f"dataset.name = '{name}' AND dataset.digest = '{content}'"
    found = recorder.client.search_runs([recorder.experiment_id], condition, ViewType.ALL, max_results=1)
    inputs = recorder.client.get_run(found[0].info.run_id).inputs if found else None
    known = [entry.dataset for entry in inputs.dataset_inputs] if inputs else []
    own = [source, json.dumps(profile)]
    is_taken = any(dataset.digest == content and [dataset.source, dataset.profile] != own for dataset in known)
    return f"{name}-{digest(own)[:8]}" if is_taken else name
