"""Parity of a model that was trained elsewhere."""

import traceback
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from trimtab.dataset.format.layout import ROW_ID
from trimtab.dataset.reader import open_dataset
from trimtab.errors import InputError, brief
from trimtab.metrics.gains import LOSS, Scored, measured
from trimtab.models.loading import NotLoaded, load_foreign, on_disk, weights_path
from trimtab.models.saved_model import SavedModel
from trimtab.parity import outside_model
from trimtab.parity.causes import Finding
from trimtab.parity.outside_model import Feeding
from trimtab.parity.reference.in_memory import Rows
from trimtab.parity.trial import Trial
from trimtab.parity.wording import verdict
from trimtab.runs.manifest import Verdict
from trimtab.runs.summary import RAW_FOLDER
from trimtab.serving.user_code import load_builder

_WHICH_MLFLOW = "tracking.uri, MLFLOW_TRACKING_URI or else --store says which MLflow is asked."
_TRIED_ROWS, _RAW_ROWS_AT_ONCE = 1024, 4096


def judge_model(trial: Trial, uri: str, trust: bool) -> Verdict:
    """`trust` lets a Keras file run the code of its Lambda layers."""
    if not trial.new_network().fits_label:
        raise InputError(
            f"Only its own loss can read the outputs of '{trial.recipe.name}', so no other model can be set against "
            "it. Name another of the pipeline's models with --against."
        )
    with on_disk(uri, trial.context.pipeline, trial.context.run.store, _WHICH_MLFLOW) as path:
        return _judge(trial, uri, _load(trial, uri, path, trust))


def _judge(trial: Trial, uri: str, feedings: dict[str, Feeding]) -> Verdict:
    how, feeding, meaning = _best_way(trial, uri, feedings)
    threshold = None
    if trial.scoring.aim and not trial.counts_errors:
        readings, _ = outside_model.readings(feeding(trial.validation, _raw(trial, trial.validation)), trial.encoding)
        threshold = trial.scoring.scores(readings[meaning], trial.validation.truth)["threshold"]

    def contender(rows: Rows) -> Scored:
        readings, _ = outside_model.readings(feeding(rows, _raw(trial, rows)), trial.encoding)
        return trial.scored(readings[meaning], rows, threshold)

    comparison = trial.settle(contender)
    passed, note = comparison.passes(trial.min_share), f"It was given {', '.join(filter(None, (how, meaning)))}."
    note += " It gives classes and no probabilities, so both sides are scored by their errors." * trial.counts_errors
    if passed is False:
        evidence = "A finished model does not show how it was fed."
        remedy = "If it was streamed, check its input code with `trimtab parity --loader`."
        return verdict(trial, uri, comparison, Finding("unexplained", evidence, remedy), note)
    doubt = "Inconclusive: a fit on a sample is easy to match. Raise parity.max_fit_rows or parity.max_rows."
    return verdict(trial, uri, comparison, note=note, doubt=doubt if passed and trial.train.is_sample else "")


def _load(trial: Trial, uri: str, path: Path, trust: bool) -> dict[str, Feeding]:
    try:
        if file := weights_path(path):
            beside = getattr(load_builder(trial.recipe.build, trial.code / trial.recipe.code), "__globals__", {})
            own = {name: value for name, value in beside.items() if callable(value) and trial.recipe.code}
            if isinstance(model := load_foreign(path, file, own, trust), keras.Model):
                return outside_model.keras_feedings(model)
        return outside_model.pyfunc_feedings(SavedModel(path).load(trial.encoding.is_classification))
    except Exception as error:
        traceback.print_exc()
        cause = error.__context__ if isinstance(error, NotLoaded) else None  # Its own words name the options of `scan`.
        raise InputError(
            f"--model: {uri} does not load: {brief(cause or error)}. Give a .keras file "
            "or an MLflow model. Lambda layers need --trust, and custom layers must be in the builder's file."
        ) from None


def _best_way(trial: Trial, uri: str, feedings: dict[str, Feeding]) -> tuple[str, Feeding, str]:
    """The wrong units make a model far worse than any choice among them could flatter it."""
    rows = trial.validation.take(np.arange(min(_TRIED_ROWS, len(trial.validation))))
    frame, errors, ways = _raw(trial, rows), [], []
    for how, feeding in feedings.items():
        try:
            readings, trial.counts_errors = outside_model.readings(feeding(rows, frame), trial.encoding)
            for meaning, predicted in readings.items():
                loss = measured(LOSS, trial.scored(predicted, rows))
                rank = trial.counts_errors, loss.value if loss else np.inf
                ways.append((rank, how, meaning))
        except Exception as error:  # The model's own code may raise anything for rows that are not its kind.
            traceback.print_exc()
            errors.append(f"With {how}: {brief(error, 300)}.")
    if not ways:
        features = ", ".join(f"{feature.name} {feature.fed_shape}" for feature in trial.encoding.features[:30])
        raise InputError(
            f"--model: {uri} does not fit the pipeline. {' '.join(errors[:2])} It must take the features by name, or "
            f"side by side in one array, and predict '{trial.encoding.label.name}'. The features are: {features}."
        )
    (trial.counts_errors, _), how, meaning = min(ways, key=lambda way: way[0])
    return how, feedings[how], meaning


def _raw(trial: Trial, rows: Rows) -> Any:
    """These held-out rows as the source has them."""
    folder, ids, frames = trial.context.folder("materialize") / RAW_FOLDER, np.asarray(rows.ids), []
    for split in ("validation", "test") if trial.test else ("validation",):
        for batch in open_dataset(folder / split).batches(_RAW_ROWS_AT_ONCE, shuffle=False):
            chosen = {name: values[np.isin(batch[ROW_ID], ids)] for name, values in batch.items()}
            frames.append(trial.encoding.raw_frame(chosen).set_axis(chosen[ROW_ID]))
    return pd.concat(frames).loc[ids].reset_index(drop=True)
