"""What the commands print for a person."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trimtab.process.progress import printable
from trimtab.runs.cleaning import StoredRun
from trimtab.runs.results import Summary
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.store.model_code import models_of
from trimtab.tracking.headline import decide, refit_sentence, threshold_sentence
from trimtab.tracking.leaderboard import main_columns, ranked_rows, shipped_models
from trimtab.tracking.server import LOCAL_UI, TRAINING_VIEW, run_link, store_database_uri
from trimtab.tracking.wording import metric_name, number

_CHECKS = {True: ("passed", "green"), False: ("FAILED", "red"), None: ("inconclusive", "yellow")}
_TONES = {"ship": "green", "hold": "yellow", "stop": "red"}


def show_summary(summary: Summary) -> None:
    if models := summary["models"]:
        # With these two, the table of a classifier would not fit in 80 columns.
        columns = [(split, name) for split, name in main_columns(summary) if name not in ("precision", "recall")]
        _table(
            ["model", "status", *(f"{split}\n{metric_name(name)}" for split, name in columns)],
            (
                [row["name"], row["status"], *(number(row[split].get(name)) for split, name in columns)]
                for row in ranked_rows(summary)
            ),
            collapse_padding=True,
        )
        if threshold := threshold_sentence(summary):
            _line(printable(f"{summary['best']}: {threshold}"))
        if refit := refit_sentence(summary):
            _line(printable(refit))
        for model in models:
            if model.get("message"):
                _line(printable(f"{model['name']}: {model['message']}"))
            # The best model's warnings come with the verdict.
            for warning in [] if model["name"] in shipped_models(summary) else model.get("warnings", []):
                _line(printable(f"{model['name']}: {warning['message']}"))
    decision = decide(summary)
    for check in summary["checks"]:
        message = "see below." if check["message"] == decision.behind_trees != "" else printable(check["message"])
        _line(Text.assemble(f"{check['name']} ", _CHECKS[check["passed"]], f": {message}"))
    for gap in decision.gaps:
        _line(Text.assemble(f"{gap.subject} ", ("not checked", "yellow"), f": {gap.message}"))
    for text in decision.warnings:
        _line(Text.assemble(("warning", "yellow"), f": {printable(text)}"))
    _line(Text(f"\n{decision.headline}.", f"bold {_TONES[decision.tone]}"))
    if decision.behind_trees:
        _line(printable(decision.behind_trees))
    # Why a run failed goes to standard error.
    reason = decision.reason if summary["status"] == "passed" else ""
    _line(printable(f"Run {summary['run_id']} {summary['status']}. {decision.registry} {reason}".strip()))
    if report := summary.get("report"):
        _line(f"The report: {printable(report)}")
    if summary["mlflow"]["run_id"]:
        _line(f"Open it in MLflow: {_way_to_mlflow(summary)}")


def show_check(file: Path, pipeline: Pipeline, found: dict[str, Any]) -> None:
    for line in found["files"]:
        _line(printable(line))
    _table(["column", "type", "used as"], found["columns"])
    _table(
        ["column", "read from", f"missing in {found['sampled']:,} rows", "example"],
        ([name, spelling, f"{missing:,}", example] for name, spelling, missing, example in found["cells"]),
    )
    for note in found["notes"]:
        _line(Text(printable(note), "yellow"))
    if built := found["built"]:
        _table(["built", "weights", "trainable"], ([name, f"{count:,}", f"{free:,}"] for name, count, free in built))
    names = ", ".join(name for model in models_of(pipeline) for name in model.names())
    _line(f"Models: {names if built or 'models' in pipeline.model_fields_set else 'tabular for a table, else mlp'}")
    _line(f"No mistake found in {file}.")


def show_dataset(description: dict[str, Any]) -> None:
    parts = list(description.get("splits", {"": description}).values())
    for part in parts:
        _line(
            f"{part['uri']}: {part['format']}; rows {part['rows']:,}, row groups {part['row_groups']:,}, "
            f"files {part['files']:,}, {part['bytes'] / 1e6:,.1f} MB"
        )
    rows = (
        [c["name"], c["dtype"], " x ".join(str(size or "?") for size in c["shape"]), c["codec"], "yes" * c["has_nulls"]]
        for c in parts[0]["columns"]
    )
    _table(["column", "type", "shape", "codec", "nulls"], rows)


def show_old_runs(runs: Sequence[StoredRun]) -> None:
    _table(
        ["pipeline", "run", "last written (UTC)", "MB"],
        (
            [run.record.pipeline, run.record.run_id, f"{run.last_write:%Y-%m-%d %H:%M}", f"{run.size_bytes / 1e6:,.1f}"]
            for run in runs
        ),
    )


def command() -> str:
    """This program, as the user typed it."""
    if Path(sys.argv[0]).name != "trimtab":
        return f"{shlex.quote(sys.executable)} -m trimtab"
    on_path = str(Path(sys.argv[0]).parent) in os.get_exec_path()
    return "trimtab" if on_path else shlex.quote(_short(sys.argv[0]))


def _way_to_mlflow(summary: Summary) -> str:
    mlflow, store = summary["mlflow"], Location(summary["folder"]).parent.parent.parent
    uri = mlflow["tracking_uri"]
    if link := run_link(mlflow):
        return link + TRAINING_VIEW
    if store.is_local and uri == store_database_uri(store):
        start = f"{command()} ui --store {shlex.quote(_short(store.uri))}"
    else:
        start = f"mlflow ui --backend-store-uri {shlex.quote(uri or '')}"
    return f"{start}\nthen visit {run_link(mlflow, LOCAL_UI)}{TRAINING_VIEW}"


def _short(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def _line(text: str | Text) -> None:
    _console().print(text, soft_wrap=True)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], collapse_padding: bool = False) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=collapse_padding)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    _console().print(table)
