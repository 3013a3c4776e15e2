"""Closes a run in MLflow: the verdict, the report, the lineage, and a child run for each model."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from trimtab.errors import describe
from trimtab.runs.results import Manifests, Published, Registered, Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import REPORT_FILE, SUMMARY_FILE, summarise
from trimtab.spec.secrets import Scrubber, redact
from trimtab.store.location import Location
from trimtab.tracking import children, descriptions
from trimtab.tracking.champion import registered_name
from trimtab.tracking.datasets import log_dataset
from trimtab.tracking.decision import VERDICTS, cause, check_details, decide
from trimtab.tracking.leaderboard import deciding_score, yardstick_metrics
from trimtab.tracking.lineage import Lineage, as_yaml, trace
from trimtab.tracking.marks import NOTE, outcome_tags
from trimtab.tracking.model_pages import describe_model
from trimtab.tracking.recorder import Recorder, prefixed
from trimtab.tracking.report.page import write_report

Register = Callable[[Recorder, Summary], Registered]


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
        children.log_models(recorder, summary)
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
            describe_model(recorder, summary, registered_name(run.pipeline), dataset, description)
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
