"""Chooses the models that go on after a rung of successive halving."""

import math
from collections.abc import Mapping

import optuna

from trimtab.metrics.scores import loss_name, rank
from trimtab.training.progress import Metrics


def survivors(validations: Mapping[str, Metrics], factor: int, metric: str | None = None) -> set[str]:
    """About one in `factor`, among the models that have the same kind of score.

    Optuna's `SuccessiveHalvingPruner` judges each trial against those that came before it, so the first always goes
    on. All our models reach a rung before any is judged, which its percentile pruner can make use of.
    """
    ranks = {name: rank(metrics, metric) for name, metrics in validations.items()}
    places = {one: place for place, one in enumerate(sorted(set(ranks.values())))}
    by_score: dict[str, dict[str, float]] = {}
    for name, metrics in validations.items():
        place = places[ranks[name]] if math.isfinite(ranks[name][-1]) else math.nan
        by_score.setdefault(loss_name(metrics), {})[name] = place
    return {name for scores in by_score.values() for name in _unpruned(scores, factor)}


def _unpruned(scores: Mapping[str, float], factor: int) -> list[str]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(pruner=optuna.pruners.PercentilePruner(100 / factor, n_startup_trials=0))
    finite = [value for value in scores.values() if not math.isnan(value)]
    if not finite:
        return list(scores)
    study.add_trials([optuna.trial.create_trial(value=value, intermediate_values={0: value}) for value in finite])

    def is_pruned(value: float) -> bool:
        trial = study.ask()
        trial.report(value, 0)
        return trial.should_prune()

    return [name for name, value in scores.items() if not is_pruned(value)]
