"""The report's view of training: the leaderboard, the curves and the shards."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab.store.summary import Summary
from trimtab.tracking.decision import check_details, score_names
from trimtab.tracking.report.plots import BLUE, GREY, ORANGE, PALETTE, Axis, Marks, Plot
from trimtab.tracking.wording import metric_name, number

_MOST_MODELS, _MOST_CURVES, _MOST_SHARDS = 40, 8, 16

History = Sequence[Mapping[str, Any]]


def leaderboard(summary: Summary) -> dict[str, Any]:
    models, scores = _ranked(summary), score_names(summary["models"])
    columns = [(split, name) for split in ("validation", "test") for name in scores]
    columns = [(split, name) for split, name in columns if any(name in model[split] for model in models)]
    return {"models": models[:_MOST_MODELS], "left_out": len(models[_MOST_MODELS:]), "columns": columns}


def curve_plots(summary: Summary, built_as: str | None) -> list[Plot]:
    """`built_as` is the model that trained for the best one, which may be a blend with no epochs of its own."""
    models = [model for model in _ranked(summary) if model["history"]]
    if not models:
        return []
    parity = check_details(summary, "parity")
    curves = parity.get("curves") or {}
    leader = next((model for model in models if model["name"] == built_as), models[0])
    best = next((model for model in summary["models"] if model["name"] == summary["best"]), leader)
    scores = score_names([{"validation": entry["validation"]} for entry in leader["history"]])
    fitted = {name for fit in curves.get("in_memory", []) for entry in fit for name in entry["validation"]}
    scores.sort(key=lambda score: score not in fitted)  # The fits have only some of the scores.

    def side_by_side(score: str) -> list[Marks]:
        fits = enumerate(curves.get("in_memory", []))
        marks = [Marks("line", _curve(fit, score), ORANGE, "" if index else "in memory") for index, fit in fits]
        return [*marks, Marks("line", _curve(leader["history"], score), BLUE, f"{leader['name']}, streamed")]

    plots = []
    for score in scores[:2]:
        marks, end, note = side_by_side(score), len(leader["history"]), ""
        if not curves and score == scores[0]:
            # Before release 0.3.0, parity kept only each fit's last loss, which for a regression is squared.
            ends = [(end, loss ** (0.5 if "rmse" in score else 1)) for loss in parity.get("reference_losses", [])]
            marks.append(Marks("dots", ends, ORANGE, "in memory, at the end"))
        if best is not leader and best["validation"].get(score) is not None:
            marks.append(Marks("dots", [(end, best["validation"][score])], PALETTE[2], best["name"]))
        if score == curves.get("score") and curves.get("constant") is not None:
            note = f"A constant prediction gives {number(curves['constant'])}."
        plots.append(_by_epoch(f"curve-{score}", f"Validation {metric_name(score)}", score, marks, note))
    if len(models) > 1 and scores:
        shown = zip(models[:_MOST_CURVES], PALETTE, strict=False)
        marks = [Marks("line", _curve(m["history"], scores[0]), colour, m["name"]) for m, colour in shown]
        title = "Every model" if len(models) <= _MOST_CURVES else f"The best {_MOST_CURVES} models"
        plots.append(_by_epoch("curve-models", title, scores[0], marks))
    else:
        plots.append(_by_epoch("curve-training", "Training loss", "loss", side_by_side("")))
    return [plot for plot in plots if plot.marks]


def shard_balance(shard: Mapping[str, Any]) -> dict[str, Any]:
    """Each shard's label mix beside the whole split's. Of many shards, those that differ most."""
    names, counts = shard["label_mix"]["groups"], np.array(shard["label_mix"]["shard_counts"], float)
    counts = np.vstack([counts.sum(axis=0), counts])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    distances = np.abs(shares - shares[0]).sum(axis=1) / 2
    groups = np.sort(np.argsort(-counts[0], kind="stable")[: len(PALETTE)])
    legend = [(names[group], colour) for group, colour in zip(groups, PALETTE, strict=False)]
    legend += [(f"{len(names) - len(groups):,} others", GREY)] * (len(names) > len(groups))
    parts = np.column_stack([shares[:, groups], 1 - shares[:, groups].sum(axis=1)])
    shown = np.sort(np.argsort(-distances[1:], kind="stable")[:_MOST_SHARDS]) + 1
    rows = [
        {
            "name": f"shard {row - 1}" if row else "all rows",
            "rows": int(counts[row].sum()),
            "parts": list(zip(parts[row].tolist(), legend, strict=False)),
            "distance": float(distances[row]) if row else None,
        }
        for row in [*shown, *[0] * (len(shown) > 1)]
    ]
    left_out, stretch_distance = len(counts) - 1 - len(shown), shard["label_mix"]["stretch_distance"]
    return {"rows": rows, "legend": legend, "left_out": left_out, "stretch_distance": stretch_distance}


def _ranked(summary: Summary) -> list[dict[str, Any]]:
    score = next(iter(score_names(summary["models"])), "")

    def standing(model: Mapping[str, Any]) -> tuple[bool, bool, float]:
        value = model["validation"].get(score)
        return model["name"] != summary["best"], model["status"] != "trained", math.inf if value is None else value

    return sorted(summary["models"], key=standing)


def _curve(history: History, score: str) -> list[tuple[int, float]]:
    """With no `score`, the training loss."""
    points = ((entry["epoch"], entry["validation"].get(score) if score else entry["loss"]) for entry in history)
    return [(epoch, value) for epoch, value in points if value is not None]


def _by_epoch(name: str, title: str, score: str, marks: list[Marks], note: str = "") -> Plot:
    marks = [one for one in marks if one.points]
    values = [y for one in marks for _, y in one.points]
    if name == "curve-models" and len(marks) > 2 and min(values) > 0:
        # One model that is on its way to diverging would flatten all other curves.
        highest = 10 * float(np.median([max(y for _, y in one.points) for one in marks]))
        values = [value for value in values if value <= highest]
    x = Axis.around("epoch", (x for one in marks for x, _ in one.points), 1)
    return Plot(name, title, x, Axis.around(metric_name(score), values), marks, note)
