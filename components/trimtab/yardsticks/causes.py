"""Why a model is worse than a yardstick. The names are stable: programs may read them."""

from dataclasses import replace

import numpy as np

from trimtab.metrics.gains import Scored, compared
from trimtab.parity.causes import Finding
from trimtab.serving import TensorColumn, folded
from trimtab.yardsticks.bench import Bench, Entrant

_TRAINING_ROWS, _CONFIDENCE = 5000, 0.99
_MOST_OUTPUTS, _USELESS = 256, 1.1


def not_finite(own: Entrant) -> Finding | None:
    if not (count := int(np.sum(~np.isfinite(np.asarray(own.scored.losses))))):
        return None
    evidence = f"{own.name} gives NaN or infinity for {count:,} of the {len(own.scored.steps):,} held-out rows."
    return Finding("not_finite", evidence, "Look in the builder for a log, a root or a division.", "models")


def misfit_loss(bench: Bench) -> Finding | None:
    """Cross-entropy wants labels from 0 to 1, and falls without end on standardised ones."""
    label, loss = bench.encoding.label, bench.context.blended["loss"]
    if bench.encoding.is_classification or "crossentropy" not in loss.lower() or (label.mean, label.spread) == (0, 1):
        return None
    evidence = f"It was trained with {loss}, which needs labels from 0 to 1, and '{label.name}' is standardised."
    return Finding("misfit_loss", evidence, "Use task: classification, or set label_scale: none.", "task")


def behind_the_constant(bench: Bench, own: Entrant, constant: Entrant) -> Finding:
    metric, split = bench.scoring.deciding, bench.context.pipeline.split
    trained = compared(metric, *bench.on_training_rows(_TRAINING_ROWS), _CONFIDENCE)
    if trained and trained["interval"] and trained["interval"][0] > 0:
        evidence = f"On training rows its {metric} is {trained['new']:.4g}, against {trained['champion']:.4g}."
        is_validation = np.flatnonzero(bench.split == "validation")
        if split.time or _is_better(metric, own.scored.take(is_validation), constant.scored.take(is_validation)):
            remedy = "Leave out features that only grow with time, and check how the held-out rows differ."
            return Finding("shifted_data", f"{evidence} What it learnt does not hold for the held-out rows.", remedy)
        remedy = "Use a smaller model, dropout or a lower learning rate, or more rows; and leave out ids."
        return Finding("overfit", evidence, remedy, "models")
    if bench.encoding.label.values and _is_better("auc", own.scored, constant.scored):
        evidence = "It ranks the rows better than chance, but its probabilities are far off, on training rows too."
        remedy = "Check that the loss suits the last layer (from_logits) and has no class weights of its own."
        return Finding("miscalibrated", evidence, remedy, "models")
    remedy = "Check the builder's loss and last layer, and try another learning rate."
    return Finding("not_learning", "It does not beat the constant on its own training rows either.", remedy, "models")


def useless_output(bench: Bench, own: Entrant, constant: Entrant) -> Finding | None:
    """In the error over all of a label's numbers, those in large units hide those in small ones."""
    label = bench.encoding.label
    if not isinstance(label, TensorColumn) or len(label.shape) > 1 or label.shape[0] > _MOST_OUTPUTS:
        return None
    actual, confidence = label.own_units(bench.labels.values), 1 - (1 - _CONFIDENCE) / label.shape[0]
    for index in range(label.shape[0]):
        ours, flat = (
            replace(one.scored, losses=np.square(one.predicted[:, index] - actual[:, index])) for one in (own, constant)
        )
        found = compared("rmse", ours, flat, confidence)
        # An output that never varies has no error to match.
        is_worse = found and found["interval"] and found["interval"][1] < 0 and np.ptp(actual[:, index])
        if found and is_worse and found["new"] > _USELESS * found["champion"]:
            figures = f"{found['new']:.4g}, against a constant's {found['champion']:.4g}"
            remedy = "Check the last layer's activation, leave label_scale at auto, or train a model for each output."
            return Finding("useless_output", f"'{label.name}'[{index}] has an rmse of {figures}.", remedy, "label")
    return None


def behind_the_baseline(bench: Bench, own: Entrant, baseline: Entrant) -> Finding:
    if any(folded(feature.name) == folded(baseline.description) for feature in bench.encoding.features):
        remedy = "Train for longer, or make the label the difference from that column in source.sql."
        return Finding("behind_baseline", "That column is one of the model's own features.", remedy, "train.epochs")
    remedy = "Give the model the baseline's value as a feature, in source.sql, or go on using the baseline."
    return Finding("behind_baseline", f"{own.name} has not learnt what the baseline knows.", remedy, "features")


def unreached_aim(bench: Bench) -> Finding | None:
    if not (threshold := bench.context.blended["threshold"]) or threshold["reached"]:
        return None
    subject = "the tags" if threshold["class"] is None else f"'{threshold['class']}'"
    evidence = f"No threshold gives {threshold['aim']} for {subject} on the validation rows."
    if threshold["precision"] is not None:
        evidence += f" The highest precision is {threshold['precision']:.3g}, at a recall of {threshold['recall']:.3g}."
    return Finding("unreached_aim", evidence, "Aim lower, or use more rows or more telling features.", "threshold")


def _is_better(metric: str, own: Scored, other: Scored) -> bool:
    found = compared(metric, own, other, _CONFIDENCE)
    return bool(found and found["interval"] and found["interval"][0] > 0)
