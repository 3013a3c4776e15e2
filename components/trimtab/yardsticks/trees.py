"""Gradient-boosted trees on a table's raw columns. They share neither the encoding nor the builder with the model."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from trimtab.metrics.scores import Labels, Scoring
from trimtab.serving import Array, Column, Encoding, NumberColumn, columns
from trimtab.serving.encoder import row_weights

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 50_000, 2000, 1_500_000
"""Cells count once for each tree of a round, and a round has a tree for each output, or each of over two classes."""
_MOST_CATEGORIES, _MOST_CLASSES = 254, 100
_MOST_ROUNDS, _LEAST_ROUNDS, _MOST_COLUMN_ROUNDS = 200, 20, 30_000


def table_features(encoding: Encoding) -> list[Column]:
    """The features that the trees take. None where there are too many classes to fit a tree for each."""
    return encoding.flat_features if encoding.outputs <= _MOST_CLASSES else []


def rows_to_fit(encoding: Encoding) -> int:
    return min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_CELLS // _work(encoding)))


@dataclass(frozen=True)
class Trees:
    encoding: Encoding
    vocabularies: Mapping[str, pd.Index]
    origins: Mapping[str, int]
    """What is taken from whole numbers before they become floats, which would round those of 64 bits."""
    estimators: list[Any]
    """One for each number of a regression's label, or for each tag; or one for all classes."""

    @classmethod
    def fit(cls, scoring: Scoring, seed: int, *splits: tuple[pd.DataFrame, Labels]) -> "Trees":
        """`splits` are the training rows, and the validation rows that tell when to stop."""
        from sklearn import clone, dummy, ensemble

        encoding, ((frame, labels), (held_frame, held_labels)) = scoring.encoding, splits
        features = table_features(encoding)
        vocabularies = {f.name: _keys(frame, f).value_counts().index[:_MOST_CATEGORIES] for f in features if f.has_ids}
        whole = [f.name for f in features if isinstance(f, NumberColumn) and frame[f.name].dtype.kind == "i"]
        if encoding.label.values:
            estimator = ensemble.HistGradientBoostingClassifier()
        else:
            loss = "absolute_error" if scoring.metric == "mae" else "squared_error"
            estimator = ensemble.HistGradientBoostingRegressor(loss)
        trees = cls(encoding, vocabularies, {name: int(frame[name].iloc[0]) for name in whole}, [])
        # The library refuses validation rows of a class that it was not trained on.
        known = np.isin(held_labels.values, labels.values) if encoding.is_classification else slice(None)
        held = {"X_val": trees._matrix(held_frame)[known]}
        weights = row_weights(encoding, labels.values, labels.weights) if encoding.is_weighted else None
        if weights is not None:
            unit = weights.mean() or 1.0  # The library's limits on a leaf take a weight for a count of rows.
            held["sample_weight_val"] = row_weights(encoding, held_labels.values, held_labels.weights)[known] / unit
            weights = weights / unit
        matrix = trees._matrix(frame)
        matrix[0, np.isnan(matrix).all(axis=0)] = 0  # It refuses a column with no value, too.
        estimator.set_params(
            categorical_features=[f.has_ids for f in features for _ in range(f.flat_width)],
            max_iter=min(_MOST_ROUNDS, max(_LEAST_ROUNDS, _MOST_COLUMN_ROUNDS // _work(encoding))),
            l2_regularization=1.0,  # Or the leaves of a rare class grow without bound.
            early_stopping=True,
            random_state=seed,
        )
        with _threads().limit(limits=1):  # Beside the other checks, its threads would spin while they wait for a core.
            targets, held_targets = (side.values.reshape(len(side.values), -1).T for side in (labels, held_labels))
            for y, held_y in zip(targets, held_targets, strict=True):
                if encoding.has_tags and y.min() == y.max():
                    trees.estimators.append(dummy.DummyClassifier().fit(np.zeros(len(y) + 2), [*y, 0, 1]))
                else:
                    trees.estimators.append(clone(estimator).fit(matrix, y, weights, y_val=held_y[known], **held))
        return trees

    def predict(self, frame: pd.DataFrame) -> Array:
        """The predictions, in the form that `Network.read` gives."""
        return self._predicted(self._matrix(frame))

    def with_shuffled_columns(self, frame: pd.DataFrame, order: Array) -> Callable[[Collection[str]], Array]:
        """Predicts for these rows with the named features' values in `order`. The rows are read only once."""
        matrix, features = self._matrix(frame), table_features(self.encoding)
        owners = np.repeat([feature.name for feature in features], [feature.flat_width for feature in features])

        def predict(names: Collection[str]) -> Array:
            places = np.flatnonzero(np.isin(owners, list(names)))
            usual = matrix[:, places]
            matrix[:, places] = usual[order]
            predicted, matrix[:, places] = self._predicted(matrix), usual
            return predicted

        return predict

    def _predicted(self, matrix: Array) -> Array:
        with _threads().limit(limits=1):
            if self.encoding.has_tags:
                return np.column_stack([one.predict_proba(matrix)[:, 1] for one in self.estimators])
            if not self.encoding.is_classification:
                return self.encoding.label.own_units(np.column_stack([one.predict(matrix) for one in self.estimators]))
            probabilities = np.zeros((len(matrix), self.encoding.outputs))
            probabilities[:, self.estimators[0].classes_] = self.estimators[0].predict_proba(matrix)
        return probabilities

    def _matrix(self, frame: pd.DataFrame) -> Array:
        matrix = np.column_stack([self._values(frame, feature) for feature in table_features(self.encoding)])
        return np.where(np.isfinite(matrix), matrix, np.nan)

    def _values(self, frame: pd.DataFrame, feature: Column) -> Array:
        name = feature.name
        if name in self.vocabularies:
            places = self.vocabularies[name].get_indexer(_keys(frame, feature))
            return np.where(places < 0, np.nan, places)
        if name in self.origins and frame[name].dtype.kind == "i":
            return np.asarray(frame[name].to_numpy(np.int64) - self.origins[name], np.float64)
        return feature.flat(feature.raw(frame[name])) - self.origins.get(name, 0)


@cache
def _threads() -> Any:
    """Call it once the library is imported. Finding its thread pools takes longer than a prediction."""
    return ThreadpoolController()


def _keys(frame: pd.DataFrame, feature: Column) -> pd.Series:
    keys = columns.keys(feature.raw(frame[feature.name]), feature.name, feature.value_type)
    return keys.to_pandas()


def _work(encoding: Encoding) -> int:
    """The columns that a round goes through."""
    trees = 1 if encoding.is_classification and encoding.outputs == 2 else encoding.outputs
    return trees * sum(feature.flat_width for feature in table_features(encoding))
