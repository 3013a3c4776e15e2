"""The report's view of the best model's predictions, from what `training.assessment` stored."""

from collections.abc import Mapping
from typing import Any

from trimtab.tracking.report.plots import GREY, ORANGE, PALETTE, Axis, Marks, Plot, unit_square
from trimtab.tracking.wording import number

_DIAGONAL = Marks("dashed", [(0, 0), (1, 1)], GREY)


def of_label(found: Mapping[str, Any]) -> dict[str, Any]:
    """What the template shows of one label."""
    shown: dict[str, Any] = {"found": found, "classes": [], "tags": [], "plots": []}
    if keyed := found.get("classes"):
        rows = {"tags": _tag_rows(keyed)} if "tags" in keyed else {"classes": class_rows(keyed)}
        return shown | rows | {"plots": class_plots(keyed)}
    return shown | {"plots": residual_plots(found["residuals"])} if found.get("residuals") else shown


def _tag_rows(found: Mapping[str, Any]) -> list[dict[str, Any]]:
    curves = {curve["class"]: curve for curve in found["curves"]}
    return [
        {
            "name": name,
            "rows": actual,
            "recall": both / actual if actual else None,
            "precision": both / predicted if predicted else None,
            "curve": curves.get(index),
            "colour": _colour(found, index),
        }
        for index, (name, (actual, predicted, both)) in enumerate(zip(found["names"], found["tags"], strict=True))
    ]


def class_rows(found: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The confusion matrix by true class, with each class's scores."""
    matrix, names = found["confusion"], found["names"] + [f"{found['others']:,} others"] * bool(found["others"])
    curves = {curve["class"]: curve for curve in found["curves"]}
    rows = []
    for index, (name, counts) in enumerate(zip(names, matrix, strict=True)):
        actual, predicted = sum(counts), sum(row[index] for row in matrix)
        # Among the pooled classes, a row that is mistaken for another of them lies on the diagonal too.
        is_pooled = index == len(found["names"])
        rows.append(
            {
                "name": name,
                "is_pooled": is_pooled,
                "cells": [(count, count / actual if actual else 0) for count in counts],
                "recall": counts[index] / actual if actual and not is_pooled else None,
                "precision": counts[index] / predicted if predicted and not is_pooled else None,
                "curve": curves.get(index),
                "colour": _colour(found, index),
            }
        )
    return rows


def class_plots(found: Mapping[str, Any]) -> list[Plot]:
    curves, calibration = found["curves"], found["calibration"]
    plots = []
    if curves:
        roc, pr = ([Marks("line", c[key], _colour(found, c["class"])) for c in curves] for key in ("roc", "pr"))
        notes = [f"Each {'tag' if 'tags' in found else 'class against the rest'}, in its colour above."] * 2
        if len(curves) == 1:
            [curve] = curves
            name = found["names"][curve["class"]]
            pr.insert(0, Marks("dashed", [(0, curve["share"]), (1, curve["share"])], GREY))
            notes = [
                f"Area {curve['roc_auc']:.3f} for '{name}'. A guess gets 0.5.",
                f"Average precision {curve['average_precision']:.3f} for '{name}'. A guess gets {curve['share']:.3f}.",
            ]
        plots += [
            unit_square("roc", "ROC", "false positive rate", "true positive rate", [_DIAGONAL, *roc], notes[0]),
            unit_square("pr", "Precision and recall", "recall", "precision", pr, notes[1]),
        ]
    points, of = calibration["points"], calibration["of"]
    shares = [(band / 10, share, band / 10 + 0.1) for said, _, share in points for band in [min(int(said * 10), 9)]]
    marks = [Marks("bars", shares, "#98a2b050"), _DIAGONAL, Marks("line", points), Marks("dots", points)]
    subject = "a tag" if "tags" in found else "the predicted class" if of is None else f"'{of}'"
    note = f"The probability of {subject} is off by {calibration['error']:.3f} on average. Bars: the share of rows."
    return [*plots, unit_square("calibration", "Calibration", "predicted probability", "observed share", marks, note)]


def residual_plots(found: Mapping[str, Any]) -> list[Plot]:
    points, edges = found["points"], found["edges"]
    both = Axis.around("", (value for point in points for value in point)).ticks
    errors = [(predicted, actual - predicted) for actual, predicted in points]
    predicted = Axis.around("predicted", (x for x, _ in errors))
    plots = [
        Plot(
            "actual",
            "Actual against predicted",
            Axis("predicted", both),
            Axis("actual", both),
            [Marks("dots", [p[::-1] for p in points]), Marks("dashed", [[both[0]] * 2, [both[-1]] * 2], ORANGE)],
            f"A sample of {len(points):,} values. RMSE {number(found['rmse'])}.",
        ),
        Plot(
            "residuals",
            "Residuals against predicted",
            predicted,
            Axis.around("actual less predicted", [0, *(y for _, y in errors)]),
            [Marks("dots", errors), Marks("dashed", [(predicted.ticks[0], 0), (predicted.ticks[-1], 0)], ORANGE)],
            "A bend or a funnel is structure that the model missed.",
        ),
        Plot(
            "residual-histogram",
            "Spread of the residuals",
            Axis.around("actual less predicted", edges),
            Axis.around("share of values", [0, *found["shares"]]),
            [Marks("bars", list(zip(edges, found["shares"], edges[1:], strict=False)))],
            f"Mean {number(found['mean'])}. The outer bars hold the tails.",
        ),
    ]
    if len(by_place := found["rmse_by_place"]) > 1:
        x = Axis.around(f"{found['place']} in the label", (place for place, _ in by_place), 1)
        y = Axis.around("RMSE", [0, *(rmse for _, rmse in by_place)])
        plots.append(Plot("error-by-place", f"Error by {found['place']}", x, y, [Marks("line", by_place)]))
    return plots


def _colour(found: Mapping[str, Any], index: int) -> str:
    return PALETTE[index % len(PALETTE) if len(found["names"]) > 2 or "tags" in found else 0]
