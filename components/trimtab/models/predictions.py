"""Reads any model's predictions against this run's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trimtab.metrics.gains import Scored
from trimtab.metrics.ranking import ranked_rows
from trimtab.metrics.scores import Labels, Scoring
from trimtab.models.saved_model import SavedModel
from trimtab.runs.held_out import HeldOut
from trimtab.serving import Array, Column, ColumnError, Encoding, folded
from trimtab.serving.encoder import chosen_classes, positive_class, row_weights
from trimtab.serving.labels import PROBABILITY

_MODEL_KINDS = {"classification": "classifier", "regression": "regression", "multilabel": "multilabel classifier"}


def score_model(model: SavedModel, held: HeldOut, metric: str) -> Scored:
    """Each model gets the raw rows, and encodes them itself. Raises whatever loading or predicting raises."""
    encoding, parts = held.encoding, []
    if model.encoding:
        same_label(model.encoding, encoding)
    names = model.columns_among(held.raw.columns) or {feature.name: feature.name for feature in encoding.features}
    with model.loaded(with_probabilities=True) as predict:
        for frame, stored in zip(held.frames(names), held.labels(), strict=True):
            if len(result := predict(frame)) != len(frame):
                raise ColumnError(f"it gives {len(result):,} predictions for {len(frame):,} rows")
            parts.append(_lean(_score_result(_own_columns(result, encoding), stored, encoding), encoding, metric))
    scored = replace(Scored.joined(parts), groups=held.groups())
    if scored.losses is None and not np.any(scored.chosen == scored.classes):
        raise ColumnError(f"its predictions are not the classes of '{encoding.label.name}'")
    return scored


def score_predictions(predicted: Array, held: HeldOut, metric: str, threshold: float | None) -> Scored | None:
    """`predicted` is as `Network.read` gives it, for the held-out rows and perhaps more. None for no rows."""
    encoding, parts = held.encoding, []
    for stored in held.labels():
        own, predicted = np.split(predicted, [len(stored[encoding.label.name])])
        parts.append(_lean(_score_values(own, stored, encoding, threshold), encoding, metric))
    return replace(Scored.joined(parts), groups=held.groups()) if parts else None


def same_label(theirs: Encoding, ours: Encoding) -> Encoding:
    """The view of `theirs` that has the label of `ours`. Raises unless the two models have the same labels."""
    names = [[folded(label.name) for label in one.whole.labels] for one in (theirs, ours)]
    if sorted(names[0]) != sorted(names[1]):
        said = [" and ".join(f"'{label.name}'" for label in one.whole.labels) for one in (theirs, ours)]
        raise ColumnError(f"it predicts {said[0]}, not {said[1]}")
    view = theirs.views[names[0].index(folded(ours.label.name))]
    if view.prefix != ours.prefix:  # Its callers would find their columns gone.
        raise ColumnError(f"it returns {view.prefix}prediction, and this model {ours.prefix}prediction")
    if view.target.task != ours.target.task:
        raise ColumnError(f"it is a {_MODEL_KINDS[view.target.task]}, and this model is not")
    return view


def _own_columns(result: pd.DataFrame, encoding: Encoding) -> pd.DataFrame:
    """Of a result for several labels, this one's columns under the names that they would have alone."""
    if not (prefix := encoding.prefix):
        return result
    names = [name for name in result.columns if name == f"{prefix}prediction" or name.startswith(prefix + PROBABILITY)]
    if not names:
        raise ColumnError(f"its result has no column '{prefix}prediction'")
    return result[names].rename(columns=lambda name: name.removeprefix(prefix))


def _score_result(result: pd.DataFrame, stored: Mapping[str, Array], encoding: Encoding) -> Scored:
    """`result` is what a model's `predict` returns for the rows whose labels are in `stored`."""
    label = encoding.label
    if encoding.has_tags:
        return _score_tags(result, stored, encoding)
    if not encoding.is_classification:
        return _score_values(_numbers(result, label, stored), stored, encoding)
    if (probabilities := _probabilities(result, label)) is None:
        ones, chosen = np.ones(len(result)), class_ids(_prediction(result), label)
        return Scored(ones, ones, classes=stored[label.name], chosen=chosen, positive=_positive(encoding))
    scored = _score_values(probabilities, stored, encoding)
    if "prediction" in result.columns and any(str(name).startswith(PROBABILITY) for name in result.columns):
        return replace(scored, chosen=class_ids(result["prediction"], label))  # It may have a threshold.
    return scored


def _score_tags(result: pd.DataFrame, stored: Mapping[str, Array], encoding: Encoding) -> Scored:
    scored = _score_values(tag_probabilities(result, encoding.label), stored, encoding)
    if "prediction" not in result.columns:
        return scored
    tags = result["prediction"].reset_index(drop=True).explode().dropna()  # It may have a threshold.
    chosen, ids = np.zeros((len(result), encoding.outputs), bool), class_ids(tags, encoding.label)
    chosen[tags.index[ids >= 0], ids[ids >= 0]] = True
    return replace(scored, chosen=chosen)


def tag_probabilities(result: pd.DataFrame, label: Column) -> Array:
    """(rows, our tags). A tag that the model lacks gets 0."""
    keys, given = named_probabilities(result)
    if not keys or ((ids := class_ids(pd.Series(keys), label)) < 0).all():
        raise ColumnError(f"its result has no column '{PROBABILITY}TAG' for any tag of '{label.name}'")
    return by_class(given, ids, label)[:, :-1]


def score_rows(encoding: Encoding, predicted: Array, labels: Labels, threshold: float | None = None) -> Scored:
    """`predicted` is as `Network.read` gives it; for classes, one more column may stand for those of another model."""
    values, mask = labels.values, labels.mask
    steps = np.ones(len(values)) if mask is None else mask.sum(axis=1)
    scored = Scored(
        steps, row_weights(encoding, values, labels.weights), encoding.target.row_losses(predicted, values, mask)
    )
    if labels.slates is not None:
        slate_rows = ranked_rows(encoding, predicted, values, labels.slates)
        scored = replace(scored, slate_rows=slate_rows, ranked_top=encoding.ranked_top)
    if not encoding.label.values:
        return replace(scored, absolute_errors=encoding.target.hits_or_errors(predicted, values, mask))
    chosen, probabilities = chosen_classes(encoding, predicted, threshold), predicted.astype(np.float32)
    classes = values > 0 if encoding.has_tags else values
    return replace(scored, classes=classes, chosen=chosen, probabilities=probabilities, positive=_positive(encoding))


def _score_values(
    predicted: Array, stored: Mapping[str, Array], encoding: Encoding, threshold: float | None = None
) -> Scored:
    if not np.isfinite(predicted).all():
        raise ColumnError("its predictions are not finite")
    return score_rows(encoding, predicted, Labels.of(stored, encoding), threshold)


def _positive(encoding: Encoding) -> int | None:
    return 1 if encoding.has_tags else positive_class(encoding) if encoding.outputs == 2 else None


def _lean(scored: Scored, encoding: Encoding, metric: str) -> Scored:
    """Without the probabilities of many classes, unless the metric ranks them."""
    return scored if len(Scoring(encoding, metric).ranked_classes) else replace(scored, probabilities=None)


def _prediction(result: pd.DataFrame) -> pd.Series:
    if "prediction" not in result.columns and len(result.columns) != 1:
        raise ColumnError("its result has no column 'prediction'")
    return result["prediction"] if "prediction" in result.columns else result.iloc[:, 0]


def _probabilities(result: pd.DataFrame, label: Column) -> Array | None:
    """As `by_class` gives them. None for a model that gives mere classes."""
    keys, given = named_probabilities(result)
    if not keys:
        cells = _prediction(result)
        if np.ndim(cells.iloc[0]):
            given = np.stack(list(cells)).astype(np.float64).reshape(len(cells), -1)
        elif cells.dtype.kind == "f" and (cells != cells.round()).any() and (class_ids(cells, label) < 0).all():
            given = np.stack([1 - cells.to_numpy(np.float64), cells.to_numpy(np.float64)], axis=1)
        else:
            return None
        keys = list(map(str, range(given.shape[1])))
        if (given < 0).any() or not np.allclose(given.sum(axis=1), 1, atol=0.02):
            raise ColumnError("its outputs are neither classes nor probabilities")
    ids = class_ids(pd.Series(keys), label)
    if (ids < 0).all():
        raise ColumnError(f"its classes ({', '.join(keys[:5])}) are not those of '{label.name}'")
    return by_class(given, ids, label)


def named_probabilities(result: pd.DataFrame) -> tuple[list[str], Array]:
    """The classes that a model's result has a column for, and those columns."""
    named = [name for name in result.columns if str(name).startswith(PROBABILITY)]
    return [name.removeprefix(PROBABILITY) for name in named], result[named].to_numpy(np.float64)


def by_class(given: Array, ids: Array, label: Column) -> Array:
    """(rows, our classes + 1), from columns that have these class `ids`.

    A class that the model lacks gets 0, and the last column has its likeliest other one.
    """
    aligned = np.zeros((len(given), len(label.values) + 1))
    aligned[:, ids[ids >= 0]] = given[:, ids >= 0]
    aligned[:, -1] = given[:, ids < 0].max(axis=1, initial=0)
    return aligned


def class_ids(cells: pd.Series, label: Column) -> Array:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return np.asarray(_ids_of(list(map(str, distinct)), label)[codes])


def _ids_of(keys: Sequence[str], label: Column) -> Array:
    """-1 for another class. The label's type may have changed, so 1, 1.0 and true are one class if none is exact."""
    exact = {key: index for index, key in enumerate(label.values)}
    loose = {_loose(key): index for key, index in exact.items() if key not in keys}
    return np.array([exact.get(key, loose.get(_loose(key), -1)) for key in keys], np.int64)


def _loose(key: str) -> float | str:
    try:
        return float({"false": "0", "true": "1"}.get(key.lower(), key))
    except ValueError:
        return key.lower()


def _numbers(result: pd.DataFrame, label: Column, stored: Mapping[str, Array]) -> Array:
    """(rows, *label.fed_shape)."""
    cells = _prediction(result)
    try:
        if not label.mask_name:
            values = np.stack(list(cells)) if cells.dtype == object else cells.to_numpy()
            return values.astype(np.float64).reshape(len(cells), *label.fed_shape)
        padded = np.zeros((len(cells), *label.fed_shape))
        for row, cell, steps in zip(padded, cells, stored[label.mask_name].sum(axis=1), strict=True):
            kept = cell[len(cell) - steps :] if label.keep == "last" and label.follows else cell[:steps]
            row[:steps] = np.reshape(kept, row[:steps].shape)
        return padded
    except (ValueError, TypeError):
        raise ColumnError(f"its predictions do not have the shape of '{label.name}'") from None
