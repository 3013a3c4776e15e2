"""Scores an existing model before it trains, and tests the order that was assumed for its classes.

The order is tested for up to 1,000 classes. If the optimizer shows that the model was never trained, a better order is
at most reported, and the run goes on.
"""

import json

import numpy as np

from trimtab.errors import InputError
from trimtab.serving import Array, Encoding
from trimtab.serving.kinds.column import NOT_FILLED
from trimtab.training.building import running_errors
from trimtab.training.group import Group
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import WorkerContext

_MOST_CLASSES, _MOST_SHOWN = 1000, 30
_LEAST_PROBABILITY = 1e-7
_CLEAR_GAIN = 10.0
"""In nats over all validation rows: they are then some 20,000 times as likely."""


def score_start(trainee: Trainee, context: WorkerContext) -> None:
    """Every worker calls it. Raises for a trained model whose outputs clearly stand for other classes."""
    network, existing = trainee.network, trainee.recipe.existing or {}
    is_given = bool(existing["classes"])
    tests = [
        ClassOrder(head.encoding)
        for head in network.heads or [network]
        if head.own_label and not is_given and 1 < len(head.own_label.places) == head.own_label.count <= _MOST_CLASSES
    ]

    def watch(predicted: Array, batch: dict[str, Array]) -> None:
        for test in tests:
            test.add(test.encoding.own_predictions(predicted), batch[test.encoding.label.name])

    context.pulse.working(f"validating '{trainee.name}' at batch size {trainee.batch_size}")
    with running_errors(trainee.recipe, trainee.batch_size, "in validation"), trainee.clock.timing("validation"):
        trainee.load(trainee.weights)
        trainee.progress.start = trainee.evaluate.together(context.validation, context.group, watch=watch) or {}
    note = " ".join(filter(None, [test.objection(context.group) for test in tests]))
    # Weights that were never trained may fit some order by chance.
    lost_its_count = existing["weights"] or not (existing["file"] or ".keras").endswith(".keras")
    if note and (lost_its_count or int(network.model.optimizer.iterations)):
        raise InputError(f"Model '{trainee.name}': {note}")
    has_names = any(test.encoding.label.value_type == "text" for test in tests)
    note = f"If these weights are new, pass over this: {note}" if note and has_names else ""
    if context.group.index == 0:
        context.events.emit("start", model=trainee.name, validation=trainee.progress.start, note=note)


class ClassOrder:
    """Finds which class, or which tag, each of a model's outputs predicts best."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, count = encoding, len(encoding.label.values)
        self._losses = np.zeros((count, count))
        """`[output, class]`: what that pair would add to the summed log loss."""
        self._counts = np.zeros(count + 1)
        """The rows of each class, and last all rows."""

    def add(self, probabilities: Array, stored: Array) -> None:
        is_known = stored.reshape(len(stored), -1)[:, 0] != NOT_FILLED
        hot = stored[is_known] if self.encoding.has_tags else np.eye(len(self._losses))[stored[is_known]]
        probabilities = np.clip(probabilities[is_known], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        self._losses -= np.log(probabilities).T @ hot
        if self.encoding.has_tags:
            self._losses -= np.log1p(-probabilities).T @ (1 - hot)
        self._counts += [*hot.sum(axis=0), len(hot)]

    def objection(self, group: Group) -> str:
        """Empty unless another order clearly beats the present one, and also a constant."""
        from scipy.optimize import linear_sum_assignment
        from scipy.special import entr

        losses, (*counts, rows) = group.sum(self._losses.ravel()).reshape(self._losses.shape), group.sum(self._counts)
        if not rows or not np.isfinite(losses).all():
            return ""
        shares, (outputs, classes) = np.divide(counts, rows), linear_sum_assignment(losses)
        constant = rows * np.sum(entr(shares) + entr(1 - shares) * self.encoding.has_tags)
        if losses[outputs, classes].sum() >= min(np.trace(losses) - _CLEAR_GAIN, constant):
            return ""
        label = self.encoding.label
        names = json.dumps([label.values[index] for index in classes], ensure_ascii=False)
        way = "In source.sql, turn the label into the model's class ids" if self.encoding.prefix else "Set classes"
        return (
            f"Its predictions of '{label.name}' fit the validation rows only if its classes are not in sorted order. "
            f"{way}{f': the order seems to be {names}' * (len(classes) <= _MOST_SHOWN)}."
        )
