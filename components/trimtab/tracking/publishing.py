"""Closes a run in MLflow: the verdict, the report, the lineage, and a child run for each model."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, ViewType

from trimtab.errors import describe
from trimtab.spec.secrets import Scrubber, redact
from trimtab.store.location import Location
from trimtab.store.manifest import digest
from trimtab.store.run_folder import RunFolder
from trimtab.store.summary import REPORT_FILE, SUMMARY_FILE, Manifests, Summary, summarise
from trimtab.tracking import children
from trimtab.tracking.decision import VERDICTS, check_details, decide, description
from trimtab.tracking.lineage import Lineage, as_yaml, trace
from trimtab.tracking.recorder import Recorder, prefixed
from trimtab.tracking.report.page import write_report

Register = Callable[[Recorder, Summary], Mapping[str, Any]]


def publish(run: RunFolder, manifests: Manifests, output: Location, register: Register) -> dict[str, Any]:
    """Returns the summary's `mlflow` entry. `register` is called for a run that passed, and adds to that entry.

    The report is written in `output` even if MLflow takes nothing.
    """
    summary, lineage = summarise(run, manifests), trace(run, manifests)
    try:
        recorder = Recorder(run, manifests["train"].attempt if "train" in manifests else "")
        where = {"tracking_uri": redact(recorder.uri), "experiment_id": recorder.experiment_id}
        summary["mlflow"] |= {**where, "run_id": recorder.run_id}
        children.log_models(recorder, summary)
        _log_dataset(recorder, summary, lineage)
        if summary["status"] == "passed":
            summary["mlflow"] |= register(recorder, summary)
        report = write_report(output / REPORT_FILE, run, manifests, summary, lineage)
        summary["report"] = report and (output / REPORT_FILE).uri
        scrub = Scrubber(run.pipeline.model_dump())
        _log_files(recorder, summary, lineage, report, scrub)
        _log_verdict(recorder, summary, lineage, scrub)
        recorder.client.set_terminated(recorder.run_id, "FINISHED" if summary["status"] == "passed" else "FAILED")
        recorder.close_open_runs("FAILED")
    except Exception as error:
        if summary["status"] != "failed":
            summary |= {"status": "failed", "message": f"publish: {describe(error)[:500]}"}
        write_report(output / REPORT_FILE, run, manifests, summary, lineage)
        raise
    return dict(summary["mlflow"])


def _log_dataset(recorder: Recorder, summary: Summary, lineage: Lineage) -> None:
    data = summary["dataset"]
    if lineage.dataset_digest:
        source, profile = json.dumps({"uri": data["uri"]}), json.dumps({**data["rows"], "shards": data["shard_rows"]})
        kind = "local" if Location(data["uri"]).is_local else data["uri"].partition(":")[0]
        name = _dataset_name(recorder, summary["name"], lineage.dataset_digest, source)
        dataset = Dataset(name, lineage.dataset_digest, kind, source, profile=profile)
        recorder.client.log_inputs(recorder.run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "train")])])
    recorder.log_metrics(recorder.run_id, prefixed("rows", data["rows"]))


def _dataset_name(recorder: Recorder, name: str, content: str, source: str) -> str:
    """MLflow keeps the first source of a name and digest, so the same bytes in another place need another name."""
    condition = f"dataset.name = '{name}' AND dataset.digest = '{content}'"
    found = recorder.client.search_runs([recorder.experiment_id], condition, ViewType.ALL, max_results=1)
    inputs = recorder.client.get_run(found[0].info.run_id).inputs if found else None
    known = [entry.dataset for entry in inputs.dataset_inputs] if inputs else []
    is_taken = any(dataset.digest == content and dataset.source != source for dataset in known)
    return f"{name}-{digest(source)[:8]}" if is_taken else name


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


def _log_verdict(recorder: Recorder, summary: Summary, lineage: Lineage, scrub: Scrubber) -> None:
    parity, comparison = check_details(summary, "parity"), summary.get("comparison") or {}
    if parity.get("share") is not None:
        recorder.log_metrics(recorder.run_id, {"parity_share": parity["share"]})
    gains = {name: found["gain"] for name, found in comparison.get("metrics", {}).items() if found["gain"] is not None}
    # A run is compared again if the alias moves meanwhile, so the step is the version that it was compared with.
    recorder.log_metrics(recorder.run_id, prefixed("gain", gains), step=comparison.get("champion_version") or 0)
    tags = {
        "trimtab.status": summary["status"],
        "trimtab.verdict": decide(summary).headline,
        "trimtab.best": summary["best"] or "",
        "trimtab.promoted": str(summary["mlflow"]["promoted"]).lower(),
        **({"trimtab.cause": parity["cause"]} if parity.get("cause") else {}),
        **{f"trimtab.check.{check['name']}": VERDICTS[check["passed"]] for check in summary["checks"]},
        **{f"trimtab.device.worker-{worker['index']}": worker["device"] for worker in summary["workers"]},
        **lineage.tags(),
        "mlflow.note.content": description(summary, scrub),
    }
    recorder.set_tags(recorder.run_id, tags)
