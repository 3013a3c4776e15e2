"""The report's view of training: the leaderboard, the curves, the shards and where the time went."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab.runs.results import Manifests, Summary
from trimtab.tracking.headline import check_details
from trimtab.tracking.leaderboard import best_model, main_columns, ranked_models, ranked_rows, score_names
from trimtab.tracking.report.plots import GREY, ORANGE, PALETTE, Axis, Marks, Plot
from trimtab.tracking.wording import metric_name, number

_MOST_MODELS, _MOST_CURVES, _MOST_SHARDS = 40, 8, 16
_BLEND_COLOUR = PALETTE[2]
_MODEL_COLOURS = [colour for colour in PALETTE if colour not in (ORANGE, _BLEND_COLOUR)]

History = Sequence[Mapping[str, Any]]

_PARTS = {
    "input": "waiting for input",
    "graph": "training steps",
    "averaging": "exchanging weights",
    "validation": "validation",
    "building": "building and compiling",
}


def leaderboard(summary: Summary) -> dict[str, Any]:
    columns, names = main_columns(summary), score_names(summary["models"], summary, every=True)
    splits = ("validation", "test") if "labels" in summary else ("validation",)
    return {
        "rows": ranked_rows(summary, _MOST_MODELS),
        "left_out": len(summary["models"][_MOST_MODELS:]),
        "columns": columns,
        "other_columns": [(split, name) for split in splits for name in names if (split, name) not in columns],
    }


def curve_plots(summary: Summary, blend: Mapping[str, Any], kept_epochs: Mapping[str, int]) -> list[Plot]:
    """`blend` is that step's result. The best model may be a blend, with no epochs of its own."""
    models = [model for model in ranked_models(summary) if model["history"]]
    if not models:
        return []
    parity = check_details(summary, "parity")
    curves = parity.get("curves") or {}
    leader = next((model for model in models if model["name"] == blend.get("built_as")), models[0])
    best = best_model(summary) or leader
    shown = [leader, *(model for model in models if model is not leader)][:_MOST_CURVES]
    colours = {model["name"]: colour for model, colour in zip(shown, _MODEL_COLOURS, strict=False)}
    scores = score_names([{"validation": entry["validation"]} for entry in leader["history"]], summary)
    fitted = {name for fit in curves.get("in_memory", []) for entry in fit for name in entry["validation"]}
    paired = [*scores[:1], *sorted(scores[1:], key=lambda score: score not in fitted)][:2]  # Fits have fewer scores.
    paired = scores[:_MOST_CURVES] if "labels" in summary else paired

    def curve(model: Mapping[str, Any], score: str, name: str) -> list[Marks]:
        points, colour = _curve(model["history"], score), colours[model["name"]]
        kept = [point for point in points if point[0] == kept_epochs.get(model["name"])]
        return [Marks("line", points, colour, name), Marks("rings", kept, colour)]

    def side_by_side(score: str) -> list[Marks]:
        fits = enumerate(curves.get("in_memory", []))
        marks = [Marks("line", _curve(fit, score), ORANGE, "" if index else "in memory") for index, fit in fits]
        return [*marks, *curve(leader, score, f"{leader['name']}, streamed")]

    plots: list[Plot] = []
    for score in paired:
        marks, end, note = side_by_side(score), len(leader["history"]), ""
        if not curves and score.endswith(("loss", "rmse")) and not plots:
            # Before release 0.3.0, parity kept only each fit's last loss, which for a regression is squared.
            ends = [(end, loss ** (0.5 if "rmse" in score else 1)) for loss in parity.get("reference_losses", [])]
            marks.append(Marks("dots", ends, ORANGE, "in memory, at the end"))
        if best is not leader and (value := best["validation"].get(score)) is not None:
            marks.append(Marks("dots", [(blend.get("epochs") or end, value)], _BLEND_COLOUR, best["name"]))
        if score == curves.get("score") and curves.get("constant") is not None:
            note = f"A constant prediction gives {number(curves['constant'])}."
        plots.append(_by_epoch(f"curve-{score}", f"Validation {metric_name(score)}", score, marks, note))
    if len(models) > 1 and scores:
        marks = [one for model in shown for one in curve(model, scores[0], model["name"])]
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
    label = shard["label_mix"].get("label")
    return {"rows": rows, "legend": legend, "left_out": left_out, "stretch_distance": stretch_distance, "label": label}


def _curve(history: History, score: str) -> list[tuple[int, float]]:
    """A model's validation score by epoch or, with no `score`, its training loss."""
    points = ((entry["epoch"], entry["validation"].get(score) if score else entry["loss"]) for entry in history)
    return [(epoch, value) for epoch, value in points if value is not None]


def _by_epoch(name: str, title: str, score: str, marks: list[Marks], note: str = "") -> Plot:
    marks = [one for one in marks if one.points]
    note += " A ring marks the kept epoch." * any(one.kind == "rings" for one in marks)
    values = [y for one in marks for _, y in one.points]
    lines = [one for one in marks if one.kind == "line"]
    if name == "curve-models" and len(lines) > 2 and min(values) > 0:
        # One model that is on its way to diverging would flatten all other curves.
        highest = 10 * float(np.median([max(y for _, y in one.points) for one in lines]))
        values = [value for value in values if value <= highest]
    x = Axis.around("epoch", (x for one in marks for x, _ in one.points), 1)
    return Plot(name, title, x, Axis.around(metric_name(score), values), marks, note.strip())


def timing(manifests: Manifests, summary: Summary) -> dict[str, Any]:
    """Releases before 0.3.0 did not time an epoch's parts."""
    epochs = [entry for model in summary["models"] for entry in model["history"]]
    timed = [entry["seconds_in"] for entry in epochs if entry.get("seconds_in")]
    parts = [(title, sum(seconds.get(part, 0.0) for seconds in timed)) for part, title in _PARTS.items() if timed]
    return {"steps": list(manifests.values()), "parts": parts, "untimed_epochs": len(epochs) - len(timed)}
