"""Turns raw rows into what the model is fed. Training and the published model use this one encoder."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from .columns import Array
from .kinds.column import Column, Fed
from .kinds.tensor import TensorColumn
from .labels import Classes, Head, Label, Several, Steps, Tags, label_for, side_by_side
from .unscaled import column_from_json

SLATE = "trimtab_slate"
"""The last column of held-out rows that are ranked: a number below 2**52, equal for rows ranked against each other."""
_WIDEST_FLAT_LABEL = 32

_NO_AND_YES = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})

Thresholds = float | Mapping[str, float | None] | None
"""A model's threshold or, where it has several labels, theirs by name."""


@dataclass(frozen=True)
class Encoding:
    features: list[Column]
    label: Column
    """With `heads`, it is stored nowhere, and only gives the shape of their labels side by side."""
    class_counts: list[int] = field(default_factory=list)
    """Training rows of each class."""
    weight: Column | None = None
    class_weights: list[float] = field(default_factory=list)
    sources: dict[str, Any] = field(default_factory=dict)
    """How training read its text files, so that `trimtab predict` can do the same. The encoder does not use it."""
    query: dict[str, Any] | None = None
    """What `source.sql` made of the source's columns, for predict and compare. None up to release 0.3.0."""
    ranked_top: int = 0
    """The k of `ndcg` and `recall_at_k`; 0 where rows are not ranked."""
    heads: list[Head] = field(default_factory=list)
    """One for each of the pipeline's `labels`. Empty under `label`."""

    def with_heads(self, heads: list[Head]) -> Self:
        width = sum(math.prod(head.label.fed_shape) for head in heads)
        label = TensorColumn(", ".join(head.label.name for head in heads), shape=[width])
        return replace(self, label=label, class_counts=[], class_weights=[], heads=heads)

    @cached_property
    def target(self) -> Label:
        """What a prediction of the label means, and how it is scored."""
        return Several(self.label, list(map(label_for, self.labels))) if self.heads else label_for(self.label)

    @property
    def labels(self) -> list[Column]:
        return [head.label for head in self.heads] or [self.label]

    @cached_property
    def views(self) -> list["Encoding"]:
        """An encoding of one label for each label, so that code for one label can run once for each."""
        return [LabelView.of(self, index) for index in range(len(self.heads))] or [self]

    @property
    def whole(self) -> "Encoding":
        """The encoding that this is one of the `views` of."""
        return self

    @property
    def prefix(self) -> str:
        """What the names of the label's scores and served columns start with."""
        return ""

    def own_labels(self, labels: Any) -> Any:
        """This label's part of `whole.fed_labels`, as an array or a tensor."""
        return labels

    def own_predictions(self, predicted: Array) -> Array:
        """This label's part of what `Network.read` gives for the whole."""
        return predicted

    def known_rows(self, labels: Array) -> Array:
        """The places of the rows that have this label. Only one of several labels may be lacking."""
        return np.arange(len(labels)) if self is self.whole else np.flatnonzero(self.target.is_known(labels))

    def own_threshold(self, thresholds: Thresholds) -> float | None:
        return thresholds.get(self.label.name) if isinstance(thresholds, Mapping) else thresholds

    def fed_labels(self, stored: Mapping[str, Array]) -> Array:
        """The labels of a dataset's batch. Several are side by side, as float32."""
        parts = [label.fed(stored[label.name]) for label in self.labels]
        return side_by_side(parts, np.float32) if self.heads else parts[0]

    @property
    def columns(self) -> list[Column]:
        return [*self.features, *filter(None, [self.weight]), *self.labels]

    @property
    def stored_names(self) -> list[str]:
        """A dataset's columns after the row id, in their order."""
        return [name for column in self.columns for name in column.stored_names]

    @property
    def slate_names(self) -> list[str]:
        """What the held-out splits store after `stored_names`."""
        return [SLATE] if self.ranked_top else []

    @property
    def flat_features(self) -> list[Column]:
        """Those that a model for tables, such as trees, can take. None unless the label is keys or a few numbers."""
        features = sorted((f for f in self.features if f.flat_width), key=lambda feature: not feature.is_scalar)
        if self.heads:
            return max((view.flat_features for view in self.views), key=len)
        is_flat = not isinstance(self.target, Steps) and len(self.label.shape) <= 1
        return features if self.has_tags or (is_flat and math.prod(self.label.shape) <= _WIDEST_FLAT_LABEL) else []

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.class_weights)

    @property
    def is_classification(self) -> bool:
        return isinstance(self.target, Classes)

    @property
    def has_tags(self) -> bool:
        return isinstance(self.target, Tags)

    @property
    def outputs(self) -> int:
        return self.target.outputs

    def feed(self, raw: Mapping[str, pa.Array], first_row: int = 0) -> Fed:
        """Raw feature columns as the model's inputs. A message counts rows from `first_row`."""
        return {k: v for feature in self.features for k, v in feature.encode(raw[feature.name], first_row).items()}

    def inputs(self, stored: Mapping[str, Array]) -> Fed:
        """A dataset's batch as the model's inputs."""
        return {name: values for feature in self.features for name, values in feature.feed(stored).items()}

    def raw_frame(self, raw: Mapping[str, Array]) -> Any:
        """A batch of a raw dataset as the pandas frame that the served model takes."""
        import pandas as pd

        def cells(feature: Column) -> list[Any]:
            # Beside a None, MLflow would make floats of integers, and so round large ones.
            missing = pd.NA if feature.is_scalar and feature.value_type == "integer" else None
            return [missing if cell is None else cell for cell in raw[feature.name]]

        return pd.DataFrame({feature.name: pd.Series(cells(feature), dtype=object) for feature in self.features})

    def to_json(self) -> dict[str, Any]:
        own = {"features": [feature.to_json() for feature in self.features], "label": self.label.to_json()}
        heads = [asdict(head) | {"label": head.label.to_json()} for head in self.heads]
        return {"format": 1, **asdict(self), **own, "weight": self.weight and self.weight.to_json(), "heads": heads}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        def column(item: Mapping[str, Any]) -> Column:
            return column_from_json({"takes_aliases": False, **item})

        features, label = list(map(column, stored["features"])), column(stored["label"])
        weight = column(stored["weight"]) if stored.get("weight") else None
        class_weights, sources = stored.get("class_weights", []), stored.get("sources", {})
        later: dict[str, Any] = {name: stored[name] for name in ("query", "ranked_top") if name in stored}
        later["heads"] = [Head(**{**head, "label": column(head["label"])}) for head in stored.get("heads", [])]
        return cls(features, label, stored["class_counts"], weight, class_weights, sources, **later)


@dataclass(frozen=True, kw_only=True)
class LabelView(Encoding):
    """One of several labels, as if it were the only one. Some rows of its datasets may lack it."""

    of_all: Encoding = field(repr=False)
    index: int

    @classmethod
    def of(cls, whole: Encoding, index: int) -> Self:
        head, shared = whole.heads[index], {one.name: getattr(whole, one.name) for one in fields(Encoding)}
        shared |= {"label": head.label, "class_counts": head.class_counts, "class_weights": head.class_weights}
        shared["heads"] = []
        return cls(**shared, of_all=whole, index=index)

    @property
    def whole(self) -> Encoding:
        return self.of_all

    @property
    def head(self) -> Head:
        return self.whole.heads[self.index]

    @property
    def prefix(self) -> str:
        return f"{self.label.name}_"

    def own_labels(self, labels: Any) -> Any:
        part = labels[:, self._span([label.fed_shape for label in self.whole.labels])]
        return self.label.fed(part) if isinstance(part, np.ndarray) else part

    def own_predictions(self, predicted: Array) -> Array:
        part = predicted[:, self._span([view.target.predicted_shape for view in self.whole.views])]
        return part.reshape(len(part), *self.target.predicted_shape)

    def _span(self, shapes: list[tuple[int, ...]]) -> slice:
        start = sum(map(math.prod, shapes[: self.index]))
        return slice(start, start + math.prod(shapes[self.index]))


def deciding_score(encoding: Encoding, metric: str | None = None) -> str:
    """The score that ranks models. `metric` is the pipeline's, if it names one."""
    return metric or "weighted_" * (encoding.is_weighted and not encoding.heads) + encoding.target.default_metric


def is_higher_better(metric: str) -> bool:
    return metric in ("accuracy", "auc", "pr_auc", "f1", "precision", "recall", "ndcg", "recall_at_k")


def positive_class(encoding: Encoding) -> int:
    """Of two classes: yes, true or 1. Of any other two, the second, unless the first has under half as many rows."""
    if set(keys := [key.lower() for key in encoding.label.values]) in _NO_AND_YES:
        return keys.index(max(keys))
    first, second = encoding.class_counts or (1, 1)
    return int(2 * first >= second)


def chosen_classes(encoding: Encoding, probabilities: Array, threshold: float | None = None) -> Array:
    """(rows,) of class ids: the likeliest, or the positive class wherever its probability reaches `threshold`.

    For tags it is (rows, tags), and True where a tag's probability reaches `threshold`, or else one half.
    """
    if encoding.has_tags:
        return np.asarray(probabilities >= (0.5 if threshold is None else threshold))
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    positive = positive_class(encoding)
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


def row_weights(encoding: Encoding, labels: Array, weights: Array | None) -> Array:
    """(rows,): each row's own weight times its class's."""
    own = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    return own * np.take(encoding.class_weights, labels) if encoding.class_weights else own
