"""Whether to ship, in the words that MLflow, the report, the terminal and Kubeflow's page share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from trimtab.metrics.scores import MOST_HARM, loss_name
from trimtab.runs.results import Check, ModelEntry, Summary
from trimtab.tracking.leaderboard import best_model, score_names, shipped_models
from trimtab.tracking.wording import listed, metric_name, number

VERDICTS = {True: "passed", False: "failed", None: "inconclusive"}

Tone = Literal["ship", "hold", "stop"]
Outcome = Literal["promoted", "held back", "rejected", "crashed"]


@dataclass(frozen=True)
class Gap:
    """Something that "ready to ship" would claim, and that no check of this run has shown."""

    subject: str
    clause: str
    """Completes "not checked"."""
    message: str


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    tone: Tone
    headline: str
    registry: str
    """What was registered and promoted."""
    reason: str
    """Why the alias moved or stayed; or what made the run fail."""
    behind_trees: str
    """The yardsticks check's message, where the headline says that trees do better."""
    gaps: list[Gap]
    warnings: list[str]


def decide(summary: Summary) -> Decision:
    mlflow, warnings = summary["mlflow"], _warnings(summary)
    promotion: Mapping[str, Any] = mlflow.get("promotion") or {}
    registry = f"Registered {mlflow['model_uri']}" if mlflow["model_uri"] else "Nothing was registered"
    registry += f" as {promotion.get('alias', 'champion')}." if mlflow["promoted"] else "."
    if summary["status"] == "failed":
        return Decision("crashed", "stop", "Failed: nothing to ship", registry, summary["message"], "", [], warnings)
    if summary["status"] == "rejected":
        return Decision("rejected", "stop", "Rejected: do not ship", registry, "", "", [], warnings)

    gaps = _gaps(summary)
    trees = next((check["message"] for check in summary["checks"] if check["details"].get("behind_trees")), "")
    doubts = ["gradient-boosted trees do clearly better"] if trees else []
    doubts += [f"not checked {listed([gap.clause for gap in gaps], 'or')}"] if gaps else []
    reading = f"read the {f'{len(warnings)} warnings' if warnings[1:] else 'warning'} before you ship"
    tone: Tone = "hold"
    if not mlflow["promoted"]:
        headline = "; ".join([_held_back(summary, promotion.get("outcome")), *doubts])
    elif doubts:
        headline = "Promoted, but " + "; ".join([*doubts, *[reading] * bool(warnings)])
    elif warnings:
        headline = f"Passed and promoted: {reading}"
    else:
        tone, headline = "ship", "Passed: ready to ship"
    outcome: Outcome = "promoted" if mlflow["promoted"] else "held back"
    return Decision(outcome, tone, headline, registry, promotion.get("reason", ""), trees, gaps, warnings)


def explanation(check: Mapping[str, Any]) -> tuple[str, str, str]:
    """A check's message in three parts: the finding, the remedy if it names one, and what follows that."""
    message: str = check["message"]
    return message.partition(remedy) if (remedy := check["details"].get("remedy")) else (message, "", "")


def check_details(summary: Summary, name: str) -> dict[str, Any]:
    return next((check["details"] for check in summary["checks"] if check["name"] == name), {})


def checks_by_urgency(summary: Summary) -> list[Check]:
    return sorted(summary["checks"], key=lambda check: [False, None, True].index(check["passed"]))


def cause(summary: Summary) -> str | None:
    """That of the first check that rejected the run, or the check's own name if it gives none."""
    failed = (check for check in summary["checks"] if check["passed"] is False)
    return next((check["details"].get("cause") or check["name"] for check in failed), None)


def best_scores(summary: Summary) -> list[tuple[str, str]]:
    """Names and values, on the test rows if there are any. The deciding metric comes first."""
    if not (best := best_model(summary)):
        return []
    split, names = "test" if best["test"] else "validation", score_names([best], summary)
    when = " before the refit" * bool(refit_sentence(summary))
    return [
        (f"{split} {metric_name(name)}{when}", number((best["test"] or best["validation"]).get(name))) for name in names
    ]


def refit_sentence(summary: Summary) -> str:
    """Empty unless the model that ships is a refitted one."""
    return refit["message"] if (refit := summary.get("refit")) and refit["shipped"] else ""


def threshold_sentence(summary: Summary) -> str:
    each = ((f"For '{name}', it", one["threshold"]) for name, one in summary.get("labels", {}).items())
    return " ".join(filter(None, (_threshold_words(*pair) for pair in (("It", summary.get("threshold")), *each))))


def _threshold_words(subject: str, found: Mapping[str, Any] | None) -> str:
    if not found or found["value"] is None:
        return ""
    what = "a tag" if found["class"] is None else f"'{found['class']}'"
    return (
        f"{subject} predicts {what} from a probability of {number(found['value'])}, aiming at {found['aim']}. "
        f"That gives a validation precision of {number(found['precision'])} and recall of {number(found['recall'])}."
    )


def _held_back(summary: Summary, outcome: str | None) -> str:
    if any(check["passed"] is None for check in summary["checks"]):
        return "Inconclusive: not shown to be safe to ship"
    if outcome in ("not_better", "older"):
        return "Passed, but not promoted: keep the current model"
    return "Passed, but not promoted: yours to decide"


def _gaps(summary: Summary) -> list[Gap]:
    """They come from what the run stored, and never from today's settings."""
    checked, rows, gaps = {check["name"] for check in summary["checks"]}, summary["dataset"]["rows"], []
    fitted_rows = check_details(summary, "parity").get("train_rows")
    if "parity" not in checked:
        message = "Switched off by parity.enabled: nothing shows that streaming trained as well as memory would."
        gaps.append(Gap("parity", "for parity with in-memory training", message))
    elif fitted_rows and fitted_rows < rows["train"]:
        message = (
            f"Parity was judged on a sample of {fitted_rows:,} of the {rows['train']:,} training rows. "
            "Raise parity.max_fit_rows to judge it on all."
        )
        gaps.append(Gap("parity", "for parity on all training rows", message))
    if "yardsticks" not in checked:
        message = (
            "No constant, baseline or trees were set against the model: it gives no prediction of the label, "
            "or an earlier release checked it."
        )
        gaps.append(Gap("yardsticks", "against simpler models", message))
    elif check_details(summary, "yardsticks").get("lacks_trees"):
        message = "No trees were fitted: there are over 100 classes or tags, or release 0.3.0 wrote the run's datasets."
        gaps.append(Gap("yardsticks", "against gradient-boosted trees", message))
    if check_details(summary, "scan-model").get("confined") is False:
        message = "The model runs its builder when it loads, and only Linux's Landlock can show all that this reads."
        gaps.append(Gap("scan-model", "for files that the model reads", message))
    if not rows.get("test"):
        message = "There is no test split, so the scores are of the rows that chose the model. Set split.test."
        gaps.append(Gap("test rows", "on test rows", message))
    promotion = summary["mlflow"].get("promotion")
    if summary["mlflow"]["promoted"] and promotion and promotion["outcome"] == "incomparable":
        message = "It took the alias through promote.if_incomparable, and may be worse than the model that had it."
        gaps.append(Gap("compare", "against the model that it replaced", message))
    return gaps


def _behind_its_start(best: ModelEntry | None) -> str:
    """A warning if training has left an existing model clearly worse than it came."""
    if not best or not (start := best.get("start")):
        return ""
    before, after = start[name := loss_name(start)], best["validation"].get(name)
    if before is None or after is None or after <= before + MOST_HARM * abs(before):
        return ""
    return (
        f"{best['name']} is worse than it came: its validation {name} went from {before:.4g} to {after:.4g}. Try a "
        "lower learning rate. If it was trained on these validation rows before, all its held-out scores are too good."
    )


def _warnings(summary: Summary) -> list[str]:
    """Those of a model that lost are no reason to hold back the best one."""
    shipped = [model for model in summary["models"] if model["name"] in shipped_models(summary)]
    own = [f"{model['name']}: {warning['message']}" for model in shipped for warning in model.get("warnings", [])]
    own += filter(None, [_behind_its_start(best_model(summary))])
    beside = check_details(summary, "yardsticks").get("warnings", [])
    beside = [*summary["dataset"].get("overlaps", []), *beside]
    own += [refit["message"]] if (refit := summary.get("refit")) and not refit["shipped"] else []
    return [*(comparison["warnings"] if (comparison := summary.get("comparison")) else []), *beside, *own]
