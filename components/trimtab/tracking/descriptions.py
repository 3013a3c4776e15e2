"""The Markdown that describes a run, its logged model and its version in MLflow."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from trimtab.runs.results import Summary
from trimtab.runs.summary import REPORT_FILE
from trimtab.serving import Column, ImageColumn
from trimtab.tracking.headline import (
    VERDICTS,
    best_scores,
    checks_by_urgency,
    decide,
    explanation,
    refit_sentence,
    threshold_sentence,
)
from trimtab.tracking.leaderboard import best_model, deciding_score
from trimtab.tracking.server import TRAINING_VIEW
from trimtab.tracking.wording import as_markdown, listed, metric_name, number, shortened

_LINE_LENGTH, _CAUSE_LENGTH = 700, 160
_MOST_WARNINGS, _MOST_DIVERGED, _MOST_INPUTS = 3, 5, 20
_SENTENCE_END = re.compile(r"(?<=\.)\s+")

Scrub = Callable[[str], str]


def of_run(summary: Summary, scrub: Scrub) -> str:
    """MLflow folds it after four lines, so a cause and its remedy come before their evidence."""
    decision, checks = decide(summary), checks_by_urgency(summary)
    reasons, findings = [decision.behind_trees], []
    for check in checks:
        why, remedy, _ = explanation(check)
        if check["passed"] is False and not remedy:  # Such a message has its advice at its end.
            reasons.append(f"Why: {why}")
        elif not check["passed"]:
            reasons += [shortened(scrub(_cause(why)), _CAUSE_LENGTH), f"What to do: {remedy}"] if remedy else []
            findings.append(f"{check['name']} {VERDICTS[check['passed']]}: {why}")
    warnings = [f"Warning: {warning}" for warning in decision.warnings[:_MOST_WARNINGS]]
    if more := len(decision.warnings[_MOST_WARNINGS:]):
        warnings[-1] += f" The report has {more} more."
    passed = [check for check in checks if check["passed"]]
    # Of the checks that passed, only parity has a figure that the scores do not show.
    last = [check["message"] for check in passed if check["name"] == "parity"]
    last += [f"Passed: {', '.join(check['name'] for check in passed)}."] if passed else []
    gaps = [gap.message for gap in decision.gaps]
    items = [*findings, *gaps, *warnings, _scores(summary), refit_sentence(summary), _diverged(summary), " ".join(last)]
    return _markdown(summary, decision.registry, [*reasons, decision.reason], items, scrub)


def of_model(summary: Summary, inputs: Sequence[Column], scrub: Scrub) -> str:
    """For whoever finds the model in the registry, and must decide whether to use it."""
    decision = decide(summary)
    unsure = [check["message"] for check in summary["checks"] if not check["passed"]]
    types = [f"{column.name} ({_input_type(column)})" for column in inputs[:_MOST_INPUTS]]
    types += [f"{len(inputs) - _MOST_INPUTS:,} more"] * (len(inputs) > _MOST_INPUTS)
    items = [
        _scores(summary),
        refit_sentence(summary),
        threshold_sentence(summary),
        f"Inputs: {listed(types)}.",
        *unsure,
    ]
    # The registry's list shows the first few words, and no Markdown.
    opening = as_markdown(f"{decision.outcome.capitalize()} by run {shortened(summary['run_id'], 100)}.")
    return f"{opening}\n" + _markdown(summary, "", [decision.behind_trees, decision.reason], items, scrub)


def _markdown(summary: Summary, note: str, lines: list[str], items: list[str], scrub: Scrub) -> str:
    def line(text: str) -> str:
        return as_markdown(shortened(scrub(text), _LINE_LENGTH))

    mlflow = summary["mlflow"]
    link = f"#/experiments/{mlflow['experiment_id']}/runs/{mlflow['run_id']}/artifacts/{REPORT_FILE}{TRAINING_VIEW}"
    head = [f"**{decide(summary).headline}.**", line(note), f"[Open the report]({link})" if summary["report"] else ""]
    bullets = [f"- {line(item)}" for item in items if item]
    return "\n".join([" ".join(filter(None, head)), *map(line, filter(None, lines)), "", *bullets]).strip()


def _cause(finding: str) -> str:
    """The one sentence that names the cause, or else the first."""
    sentences = _SENTENCE_END.split(finding.strip())
    return next((sentence for sentence in sentences if sentence.startswith("The cause is")), sentences[0])


def _scores(summary: Summary) -> str:
    if not (best := best_model(summary)) or not (scores := best_scores(summary)):
        return ""
    split: Literal["test", "validation"] = "test" if best["test"] else "validation"
    metric = deciding_score(summary)
    others = [(one["name"], one[split].get(metric)) for one in summary.get("yardsticks", [])]
    beside = ", ".join(f"{name} {number(value)}" for name, value in others if value is not None)
    own = ", ".join(f"{name.removeprefix(f'{split} ')} {value}" for name, value in scores)
    said = f"Best model: {best['name']}, with {split} {own}."
    return said + f" Yardsticks' {metric_name(metric)}: {beside}." * bool(beside)


def _diverged(summary: Summary) -> str:
    names = [model["name"] for model in summary["models"] if model["status"] == "diverged"]
    shown = names[:_MOST_DIVERGED] + [f"{len(names) - _MOST_DIVERGED:,} more"] * (len(names) > _MOST_DIVERGED)
    return f"Diverged to NaN or infinity, and left out: {listed(shown)}." if names else ""


def _input_type(column: Column) -> str:
    kind = " ".join(filter(None, [column.kind, "x".join(map(str, column.shape))]))
    return kind if isinstance(column, ImageColumn) else f"{kind}, {column.value_type}"
