"""Reads any model's predictions against this run's labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from trimtab.checks.gains import Scored
from trimtab.checks.held_out import HeldOut
from trimtab.serving.columns import Array, ColumnError, folded
from trimtab.serving.encoder import Column, Encoding
from trimtab.serving.scores import hits_or_errors, row_losses, row_weights
from trimtab.store.saved_model import SavedModel

_PROBABILITY = "probability_"
_MOST_CLASSES_FOR_AUC = 20


def score_model(model: SavedModel, held: HeldOut, metric: str) -> Scored:
    """Each model gets the raw rows, and encodes them itself. Raises whatever loading or predicting raises."""
    encoding, parts, wants_auc = held.encoding, [], metric == "auc"
    if model.encoding:
        _check_label(model.encoding.label, encoding.label)
    names = model.columns_among(held.raw.columns) or {feature.name: feature.name for feature in encoding.features}
    with model.loaded(with_probabilities=True) as predict:
        for frame, stored in zip(held.frames(names), held.labels(), strict=True):
            if len(result := predict(frame)) != len(frame):
                raise ColumnError(f"it gives {len(result):,} predictions for {len(frame):,} rows")
            if not encoding.is_classification:
                parts.append(score_values(_numbers(result, encoding.label, stored), stored, encoding, wants_auc))
            elif (probabilities := _probabilities(result, encoding.label)) is not None:
                parts.append(score_values(probabilities, stored, encoding, wants_auc))
            else:
                hits = _class_ids(_prediction(result), encoding.label) == stored[encoding.label.name]
                parts.append(Scored(np.ones(len(hits)), np.ones(len(hits)), hits=hits))
    if all(part.losses is None and part.hits is not None and not part.hits.any() for part in parts):
        raise ColumnError(f"its predictions are not the classes of '{encoding.label.name}'")
    return Scored.joined(parts)


def score_predictions(predicted: Array, held: HeldOut, metric: str, threshold: float | None) -> Scored | None:
    """`predicted` is as `Network.read` gives it, for the held-out rows and perhaps more. None for no rows."""
    parts = []
    for labels in held.labels():
        own, predicted = np.split(predicted, [len(labels[held.encoding.label.name])])
        parts.append(score_values(own, labels, held.encoding, metric == "auc"))
    return Scored.joined(parts) if parts else None


def score_values(predicted: Array, stored: Mapping[str, Array], encoding: Encoding, wants_auc: bool) -> Scored:
    """`predicted` is as `Network.read` gives it; for classes, one more column may stand for those of another model."""
    if not np.isfinite(predicted).all():
        raise ColumnError("its predictions are not finite")
    label = encoding.label
    labels, mask = label.fed(stored[label.name]), stored[label.mask_name] if label.kind == "sequence" else None
    steps = np.ones(len(labels)) if mask is None else mask.sum(axis=1)
    weights = row_weights(encoding, labels, stored[encoding.weight.name] if encoding.weight else None)
    losses = row_losses(encoding, predicted, labels, mask)
    second = hits_or_errors(encoding, predicted, labels, mask)
    if not encoding.is_classification:
        return Scored(steps, weights, losses, absolute_errors=second)
    has_auc = wants_auc or len(label.values) <= _MOST_CLASSES_FOR_AUC
    return Scored(steps, weights, losses, second, None, labels, predicted.astype(np.float32) if has_auc else None)


def _check_label(theirs: Column, ours: Column) -> None:
    if folded(theirs.name) != folded(ours.name):
        raise ColumnError(f"it predicts '{theirs.name}', not '{ours.name}'")
    if (theirs.kind == "class") != (ours.kind == "class"):
        raise ColumnError(f"it is a {'classifier' if theirs.kind == 'class' else 'regression'}, and this model is not")


def _prediction(result: pd.DataFrame) -> pd.Series:
    if "prediction" not in result.columns and len(result.columns) != 1:
        raise ColumnError("its result has no column 'prediction'")
    return result["prediction"] if "prediction" in result.columns else result.iloc[:, 0]


def _probabilities(result: pd.DataFrame, label: Column) -> Array | None:
    """(rows, our classes + 1). A class that the model lacks gets 0, and the last column has its likeliest other one."""
    named = [name for name in result.columns if name.startswith(_PROBABILITY)]
    keys: list[str] = [name.removeprefix(_PROBABILITY) for name in named]
    if named:
        given = result[named].to_numpy(np.float64)
    else:
        cells = _prediction(result)
        if np.ndim(cells.iloc[0]):
            given = np.stack(list(cells)).astype(np.float64).reshape(len(cells), -1)
        elif cells.dtype.kind == "f" and (cells != cells.round()).any() and (_class_ids(cells, label) < 0).all():
            given = np.stack([1 - cells.to_numpy(np.float64), cells.to_numpy(np.float64)], axis=1)
        else:
            return None
        keys = list(map(str, range(given.shape[1])))
        if (given < 0).any() or not np.allclose(given.sum(axis=1), 1, atol=0.02):
            raise ColumnError("its outputs are neither classes nor probabilities")
    ids = _ids_of(keys, label)
    if (ids < 0).all():
        raise ColumnError(f"its classes ({', '.join(keys[:5])}) are not those of '{label.name}'")
    aligned = np.zeros((len(given), len(label.values) + 1))
    aligned[:, ids[ids >= 0]] = given[:, ids >= 0]
    aligned[:, -1] = given[:, ids < 0].max(axis=1, initial=0)
    return aligned


def _class_ids(cells: pd.Series, label: Column) -> Array:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    ids: Array = _ids_of(list(map(str, distinct)), label)[codes]
    return ids


def _ids_of(keys: Sequence[str], label: Column) -> Array:
    """-1 for another class. The label's type may have changed, so 1, 1.0 and true are one class if none is exact."""
    exact = {key: index for index, key in enumerate(label.values)}
    loose = {_loose(key): index for key, index in exact.items() if key not in keys}
    return np.array([exact.get(key, loose.get(_loose(key), -1)) for key in keys], np.int64)


def _loose(key: str) -> float | str:
    try:
        return float({"false": "0", "true": "1"}.get(key.lower(), key))
    except ValueError:
        return key


def _numbers(result: pd.DataFrame, label: Column, stored: Mapping[str, Array]) -> Array:
    """(rows, *label.fed_shape)."""
    cells = _prediction(result)
    try:
        if label.kind != "sequence":
            values = np.stack(list(cells)) if cells.dtype == object else cells.to_numpy()
            return values.astype(np.float64).reshape(len(cells), *label.fed_shape)
        padded = np.zeros((len(cells), *label.fed_shape))
        for row, cell, steps in zip(padded, cells, stored[label.mask_name].sum(axis=1), strict=True):
            kept = cell[len(cell) - steps :] if label.keep == "last" and label.follows else cell[:steps]
            row[:steps] = np.reshape(kept, row[:steps].shape)
        return padded
    except (ValueError, TypeError):
        raise ColumnError(f"its predictions do not have the shape of '{label.name}'") from None
