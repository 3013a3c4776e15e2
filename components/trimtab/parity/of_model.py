"""Parity of a model that was trained elsewhere. It does not say how it is fed and read, so each way is tried.

Rows are tried raw and encoded, by name and side by side. Outputs may be logits or probabilities in the order of the
sorted classes, `probability_<class>` columns, or mere classes, which are compared by their error rate. A regression's
are tried in the label's units and as standardised. Custom layers are looked up in the file of the pipeline's builder.
"""

import math
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from trimtab.dataset.format.layout import ROW_ID
from trimtab.dataset.reader import open_dataset
from trimtab.errors import InputError, brief
from trimtab.metrics.gains import LOSS, Scored, measured
from trimtab.models.loading import NotLoaded, input_layout, load_foreign, on_disk, weights_path
from trimtab.models.predictions import by_class, class_ids, named_probabilities, tag_probabilities
from trimtab.models.saved_model import SavedModel
from trimtab.parity.causes import Finding
from trimtab.parity.reference.in_memory import Rows
from trimtab.parity.trial import Trial
from trimtab.parity.wording import verdict
from trimtab.runs.results import Verdict
from trimtab.runs.summary import RAW_FOLDER
from trimtab.serving import Array, Encoding, SparseRows, folded, graph_inputs
from trimtab.serving.gpu_guards import make_portable
from trimtab.serving.outputs import look_like_probabilities
from trimtab.serving.user_code import load_builder

_WHICH_MLFLOW = "tracking.uri, MLFLOW_TRACKING_URI or else --store says which MLflow is asked."
_TRIED_ROWS, _RAW_ROWS_AT_ONCE = 1024, 4096

Feeding = Callable[[Rows, pd.DataFrame], Any]
"""Takes the same rows encoded and raw, and gives the model's outputs."""

_BATCH_SIZE = 256


def judge_model(trial: Trial, uri: str, trust: bool) -> Verdict:
    """`trust` lets a Keras file run the code of its Lambda layers."""
    if not trial.fits_label:
        raise InputError(
            f"Only its own loss can read the outputs of '{trial.recipe.name}', so no other model can be set against "
            "it. Name another of the pipeline's models with --against."
        )
    with on_disk(uri, trial.context.pipeline, trial.context.run.store, _WHICH_MLFLOW) as path:
        return _judge(trial, uri, _load(trial, uri, path, trust))


def _judge(trial: Trial, uri: str, feedings: dict[str, Feeding]) -> Verdict:
    how, feeding, meaning = _best_way(trial, uri, feedings)
    threshold = None
    if trial.fits.scoring.aim and not trial.counts_errors:
        readings, _ = possible_readings(feeding(trial.validation, _raw(trial, trial.validation)), trial.encoding)
        threshold = trial.fits.scoring.scores(readings[meaning], trial.validation.truth)["threshold"]

    def contender(rows: Rows) -> Scored:
        readings, _ = possible_readings(feeding(rows, _raw(trial, rows)), trial.encoding)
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
            beside = getattr(load_builder(trial.recipe.build, trial.fits.code / trial.recipe.code), "__globals__", {})
            own = {name: value for name, value in beside.items() if callable(value) and trial.recipe.code}
            if isinstance(model := load_foreign(path, file, own, trust), keras.Model):
                return keras_feedings(model)
        return pyfunc_feedings(SavedModel(path).load(trial.encoding.is_classification))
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
            readings, trial.counts_errors = possible_readings(feeding(rows, frame), trial.encoding)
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


def keras_feedings(model: keras.Model) -> dict[str, Feeding]:
    make_portable(model)

    def predict(columns: Mapping[str, Any]) -> Any:
        parts = []
        for start in range(0, len(next(iter(columns.values()))), _BATCH_SIZE):
            batch = {name: values[start : start + _BATCH_SIZE] for name, values in columns.items()}
            outputs = keras.tree.flatten(model.predict_on_batch(_arranged(model, batch)))
            if len(outputs) != 1:
                raise ValueError(f"it has {len(outputs)} outputs, and only one can be scored")
            parts.append(np.asarray(outputs[0]))
        return np.concatenate(parts)

    return {
        "encoded rows": lambda rows, frame: predict(rows.features),
        "raw rows": lambda rows, frame: predict(_arrays(frame)),
    }


def pyfunc_feedings(predict: Callable[[pd.DataFrame], Any]) -> dict[str, Feeding]:
    def encoded(rows: Rows) -> pd.DataFrame:
        return pd.DataFrame({k: v[:, 0] if v.shape[1:] == (1,) else list(v) for k, v in rows.features.items()})

    return {
        "raw rows": lambda rows, frame: predict(frame.infer_objects()),
        "encoded rows": lambda rows, frame: predict(encoded(rows)),
        "raw rows as one array": lambda rows, frame: predict(pd.DataFrame(_side_by_side(_arrays(frame)))),
        "encoded rows as one array": lambda rows, frame: predict(pd.DataFrame(_side_by_side(rows.features))),
    }


def possible_readings(outputs: Any, encoding: Encoding) -> tuple[dict[str, Array], bool]:
    """What the outputs may mean, each as `Network.read` would give it; and whether they are mere classes."""
    label = encoding.label
    if isinstance(outputs, pd.DataFrame):
        keys, given = named_probabilities(outputs)
        if keys and encoding.has_tags:
            return {"": tag_probabilities(outputs, label)}, False
        if keys and encoding.is_classification:
            ids = class_ids(pd.Series(keys), label)
            ids = ids if (ids >= 0).any() else np.arange(len(keys))  # It was trained on the ids.
            return {"": by_class(given, ids, label)[:, :-1]}, False
        outputs = outputs.get("prediction", outputs)
    values = np.asarray(outputs)
    if not encoding.is_classification:
        if values.dtype == object:
            values = np.stack([_padded(np.asarray(row, np.float64), label.fed_shape) for row in values.ravel()])
        values = values.astype(np.float64).reshape(len(values), *label.fed_shape)
        if encoding.has_tags:
            return {"": encoding.target.meaning(values, not look_like_probabilities(values, sum_to_one=False))}, False
        return {"": values, "its outputs taken as standardised": label.own_units(values)}, False
    values = np.array(values.tolist()).reshape(len(values), -1)
    if values.shape[1] == 1 and (values.dtype.kind != "f" or (values == np.round(values)).all()):
        ids = class_ids(pd.Series(values[:, 0]), label)
        ids = ids if (ids >= 0).any() else values[:, 0].astype(np.int64)
        return {"": (ids[:, None] == np.arange(encoding.outputs)).astype(np.float64)}, True
    probabilities = encoding.target.meaning(values.astype(np.float64), not look_like_probabilities(values))
    if (count := probabilities.shape[1]) != encoding.outputs:
        raise ValueError(f"it gives scores for {count} classes, and '{label.name}' has {encoding.outputs}")
    return {"": probabilities}, False


def _padded(row: Array, shape: tuple[int, ...]) -> Array:
    return np.pad(row.ravel(), (0, max(0, math.prod(shape) - row.size)))


def _arrays(frame: pd.DataFrame) -> dict[str, Array]:
    return {name: np.array(frame[name].tolist()) for name in frame.columns}


def _side_by_side(columns: Mapping[str, Any]) -> Array:
    return np.hstack([values.reshape(len(values), -1).astype(np.float32) for values in columns.values()])


def _arranged(model: keras.Model, columns: Mapping[str, Any]) -> Any:
    """Matches columns to the model's inputs by name; else side by side for one input, and in order for several."""
    layout = input_layout(model)
    if layout is None or (isinstance(layout, Mapping) and not getattr(model, "inputs", None)):  # It records no types.
        return {name: graph_inputs.fed(values) for name, values in columns.items()}
    inputs = getattr(model, "inputs", None) or keras.tree.flatten(layout)
    by_name = {folded(name): values for name, values in columns.items()}
    names = {tensor.name: key for key, tensor in layout.items()} if isinstance(layout, Mapping) else {}
    chosen = [by_name.get(folded(names.get(tensor.name, tensor.name))) for tensor in inputs]
    is_all_in_one = len(inputs) == 1 < len(columns) and chosen[0] is None
    if is_all_in_one or any(values is None for values in chosen):
        chosen = [_side_by_side(columns)] if is_all_in_one else list(columns.values())
    if len(chosen) != len(inputs):
        raise ValueError(f"its inputs are {', '.join(names.get(t.name, t.name) for t in inputs)}")
    fed = {tensor.name: _shaped(values, tensor) for tensor, values in zip(inputs, chosen, strict=True)}
    return keras.tree.map_structure(lambda tensor: fed[tensor.name], layout)


def _shaped(values: Any, tensor: Any) -> Any:
    if isinstance(values, SparseRows):
        return graph_inputs.fed(values)
    shape = tuple(tensor.shape[1:])
    if None not in shape and math.prod(shape) != math.prod(values.shape[1:]):
        raise ValueError(f"its input '{tensor.name}' has shape {shape}, and the rows have {values.shape[1:]}")
    values = values if None in shape else values.reshape(len(values), *shape)
    return keras.ops.convert_to_tensor(values.astype(object if tensor.dtype == "string" else tensor.dtype))
