"""A run's models and yardsticks, ranked by the deciding metric, for the report, the terminal and Kubeflow's page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.metrics.scores import LOSSES
from trimtab.runs.results import ModelEntry, Summary
from trimtab.serving.encoder import is_higher_better

YARDSTICK = "yardstick"
"""The `status` of a row that is no model of the run."""

_SCORES = (*LOSSES[:-1], "accuracy", "auc", "pr_auc", "f1", "precision", "recall", "mae", "ndcg", "recall_at_k")

Row = Mapping[str, Any]
"""A model's entry in the summary, or a yardstick's."""


def best_model(summary: Summary) -> ModelEntry | None:
    return next((model for model in summary["models"] if model["name"] == summary["best"]), None)


def shipped_models(summary: Summary) -> list[str]:
    """The trained models whose weights are in the best one."""
    best = best_model(summary)
    return best.get("members", [best["name"]]) if best else []


def score_names(models: Sequence[Mapping[str, Any]], summary: Summary, every: bool = False) -> list[str]:
    """The scores that mean the same for all models, with the run's metric first; failing those, their own loss.

    Several labels have the metric of each, or with `every` all their scores.
    """
    known = {name for model in models for name, value in model["validation"].items() if value is not None}
    has_own_only = any(model["validation"] and model["validation"].keys().isdisjoint(_SCORES) for model in models)
    labels = summary.get("labels", {}).items()
    of_labels = [f"{label}_{name}" for label, one in labels for name in (_SCORES if every else [one["metric"]])]
    names = [name for name in (*_SCORES, *of_labels) if name in known] + ["loss"] * has_own_only
    return sorted(names, key=lambda name: name != summary.get("metric"))


def deciding_score(summary: Summary) -> str:
    """Empty where no model has a score. A run that names no metric was ranked by its loss."""
    return next(iter(score_names(summary["models"], summary)), "")


def ranked_models(summary: Summary) -> list[ModelEntry]:
    """The best comes first, and those that stopped or diverged come last."""
    score = deciding_score(summary)
    return sorted(summary["models"], key=lambda model: (model["name"] != summary["best"], *_standing(model, score)))


def ranked_rows(summary: Summary, most_models: int | None = None) -> list[Row]:
    """Each yardstick stands above the first model that it beats. The best model's `status` is `best`."""
    score, rows = deciding_score(summary), list[Row](ranked_models(summary)[:most_models])
    for yardstick in summary.get("yardsticks", []):
        row = {**yardstick, "status": YARDSTICK}
        beaten = (place for place, other in enumerate(rows) if _standing(row, score) < _standing(other, score))
        rows.insert(next(beaten, len(rows)), row)
    best = best_model(summary)
    return [{**row, "status": "best"} if row is best else row for row in rows]


def main_columns(summary: Summary) -> list[tuple[str, str]]:
    """A split and a score each: the one that ranks, then every score on the test rows, or else on validation."""
    models = summary["models"]
    names = score_names(models, summary)
    tested = [("test", name) for name in names if any(model["test"].get(name) is not None for model in models)]
    return [("validation", name) for name in (names[:1] if tested else names)] + tested


def prefixed(prefix: str, scores: Mapping[str, Any] | None) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in (scores or {}).items()}


def yardstick_metrics(summary: Summary) -> dict[str, float]:
    """The yardsticks' scores, under names such as `yardstick_trees_test_auc`."""
    return {
        f"{YARDSTICK}_{yardstick['name']}_{split}_{name}": value
        for yardstick in summary.get("yardsticks", [])
        for split in ("validation", "test")
        for name, value in yardstick[split].items()
        if value is not None
    }


def _standing(row: Mapping[str, Any], score: str) -> tuple[bool, float]:
    value = row["validation"].get(score)
    cost = math.inf if value is None else -value if is_higher_better(score) else value
    return row["status"] not in ("trained", YARDSTICK), cost
