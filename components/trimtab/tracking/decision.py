"""Whether to ship, in the words that MLflow's description, the report and the terminal share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trimtab.store.summary import REPORT_FILE, Summary
from trimtab.tracking.server import TRAINING_VIEW
from trimtab.tracking.wording import as_markdown, metric_name, number, shortened

VERDICTS = {True: "passed", False: "failed", None: "inconclusive"}

_SCORES = ("weighted_log_loss", "weighted_rmse", "log_loss", "rmse", "accuracy", "mae")
_LINE_LENGTH, _MOST_WARNINGS = 700, 3

Tone = Literal["ship", "hold", "stop"]


@dataclass(frozen=True)
class Decision:
    tone: Tone
    headline: str
    registry: str
    """What was registered and promoted."""
    reason: str
    """Why the alias moved or stayed; or what made the run fail."""
    warnings: list[str]


def decide(summary: Summary) -> Decision:
    mlflow, warnings = summary["mlflow"], _warnings(summary)
    promotion = mlflow.get("promotion") or {}
    registry = f"Registered {mlflow['model_uri']}" if mlflow["model_uri"] else "Nothing was registered"
    registry += f" as {promotion.get('alias', 'champion')}." if mlflow["promoted"] else "."
    reason = summary["message"] if summary["status"] == "failed" else promotion.get("reason", "")
    tone: Tone = "hold"
    if summary["status"] == "failed":
        tone, headline = "stop", "Failed: nothing to ship"
    elif summary["status"] == "rejected":
        tone, headline = "stop", "Rejected: do not ship"
    elif mlflow["promoted"] and warnings:
        count = f"{len(warnings)} warnings" if warnings[1:] else "warning"
        headline = f"Passed and promoted: read the {count} before you ship"
    elif mlflow["promoted"]:
        tone, headline = "ship", "Passed: ready to ship"
    elif any(check["passed"] is None for check in summary["checks"]):
        headline = "Inconclusive: not shown to be safe to ship"
    elif promotion.get("outcome") in ("not_better", "older"):
        headline = "Passed, but not promoted: keep the current model"
    else:
        headline = "Passed, but not promoted: yours to decide"
    return Decision(tone, headline, registry, reason, warnings)


def description(summary: Summary, scrub: Callable[[str], str]) -> str:
    """The parent run's, in Markdown. MLflow folds it after four lines, so the most pressing comes first."""
    decision, mlflow, checks = decide(summary), summary["mlflow"], summary["checks"]
    warnings = [f"Warning: {warning}" for warning in decision.warnings[:_MOST_WARNINGS]]
    if more := len(decision.warnings[_MOST_WARNINGS:]):
        warnings[-1] += f" The report has {more} more."
    reasons, findings = [decision.reason], []
    for check in checks:
        if not check["passed"]:
            why, remedy, _ = explanation(check)
            reasons += [f"What to do: {remedy}"] if remedy else []
            findings.append(f"{check['name']} {VERDICTS[check['passed']]}: {why}")
    passed = [check for check in checks if check["passed"]]
    # Of the checks that passed, only parity has a figure to weigh.
    last = [_best_line(summary), *(check["message"] for check in passed if check["name"] == "parity")]
    last += [f"Passed: {', '.join(check['name'] for check in passed)}."] if passed else []

    def line(text: str) -> str:
        return as_markdown(shortened(scrub(text), _LINE_LENGTH))

    link = f"#/experiments/{mlflow['experiment_id']}/runs/{mlflow['run_id']}/artifacts/{REPORT_FILE}{TRAINING_VIEW}"
    head = f"**{decision.headline}.** {line(decision.registry)}"
    head += f" [Open the report]({link})" if summary["report"] else ""
    items = [f"- {line(item)}" for item in [*findings, *warnings, " ".join(last).strip()] if item]
    return "\n".join([head, *map(line, filter(None, reasons)), "", *items]).strip()


def explanation(check: Mapping[str, Any]) -> tuple[str, str, str]:
    """A check's message in three parts: the finding, the remedy if it names one, and what follows that."""
    message: str = check["message"]
    return message.partition(remedy) if (remedy := check["details"].get("remedy")) else (message, "", "")


def best_model(summary: Summary) -> dict[str, Any] | None:
    return next((model for model in summary["models"] if model["name"] == summary["best"]), None)


def best_scores(summary: Summary) -> list[tuple[str, str]]:
    """Names and values, on the test rows if there are any."""
    if not (best := best_model(summary)):
        return []
    split = "test" if best["test"] else "validation"
    return [(f"{split} {metric_name(name)}", number(best[split].get(name))) for name in score_names([best])]


def score_names(models: Sequence[Mapping[str, Any]]) -> list[str]:
    """The scores that mean the same for all models, the deciding one first; failing those, their own loss."""
    known = {name for model in models for name in model["validation"]}
    has_own_only = any(model["validation"] and model["validation"].keys().isdisjoint(_SCORES) for model in models)
    return [name for name in _SCORES if name in known] + ["loss"] * has_own_only


def check_details(summary: Summary, name: str) -> dict[str, Any]:
    return next((check["details"] for check in summary["checks"] if check["name"] == name), {})


def shipped_models(summary: Summary) -> list[str]:
    """The trained models whose weights are in the best one."""
    best = best_model(summary)
    return best.get("members", [best["name"]]) if best else []


def _best_line(summary: Summary) -> str:
    if not (scores := ", ".join(f"{name} {value}" for name, value in best_scores(summary))):
        return ""
    diverged = sum(model["status"] == "diverged" for model in summary["models"])
    return f"Best model: {summary['best']}, with {scores}." + f" Models that diverged: {diverged}." * bool(diverged)


def _warnings(summary: Summary) -> list[str]:
    """Those of a model that lost are no reason to hold back the best one."""
    shipped = [model for model in summary["models"] if model["name"] in shipped_models(summary)]
    own = [f"{model['name']}: {warning['message']}" for model in shipped for warning in model.get("warnings", [])]
    return [*(summary.get("comparison") or {}).get("warnings", []), *own]
