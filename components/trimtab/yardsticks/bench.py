"""The held-out rows on which the model and the yardsticks are scored, and each one's results on them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from trimtab.dataset.format.layout import ROW_ID
from trimtab.dataset.readers import open_split
from trimtab.metrics.gains import Scored
from trimtab.metrics.scores import Labels, Scoring, constant_prediction
from trimtab.models.predictions import class_ids, score_rows
from trimtab.parity.reference import in_memory
from trimtab.runs.context import StepContext
from trimtab.runs.held_out import HeldOut, held_out_parts
from trimtab.runs.summary import RAW_FOLDER, baseline_columns
from trimtab.serving import Array, Encoding, Fed
from trimtab.serving.encoder import positive_class, row_weights
from trimtab.serving.model import BATCH_SIZE, ServedModel
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.yardsticks.trees import Trees, rows_to_fit, table_features

_MOST_ROWS, _MOST_BYTES, _MOST_PREDICTED_VALUES = 200_000, 250_000_000, 10_000_000
_MOST_TRAINING_VALUES, _MOST_STOPPING_ROWS = 2_000_000, 10_000
_OF_CLASSES = {"accuracy", "f1", "precision", "recall"}


@dataclass(frozen=True)
class Entrant:
    name: str
    description: str
    scored: Scored
    """Of the validation rows and then the test rows. A row with no prediction has a loss of NaN."""
    scores: dict[str, dict[str, float]]
    """By split, as a model's in the summary."""
    predicted: Array

    @property
    def title(self) -> str:
        return {"constant": "a constant prediction", "baseline": "the baseline"}.get(self.name, self.name)


class Bench:
    def __init__(self, context: StepContext, model: ServedModel) -> None:
        self.context, self.model, self.encoding = context, model, context.encoding()
        pipeline, self._folder = context.pipeline, context.folder("materialize")
        self.scoring = Scoring(self.encoding, pipeline.metric, pipeline.threshold)
        self._threshold = self.encoding.own_threshold(model.threshold)
        most = in_memory.row_limit(self.encoding, _MOST_ROWS, _MOST_BYTES)
        most = min(most, _MOST_PREDICTED_VALUES // self.encoding.outputs)
        splits = [name for name in ("validation", "test") if context.split(name).num_rows]
        self._held = {name: HeldOut.open(self._folder, name, self.encoding).at_most(most) for name in splits}
        self.split = np.repeat(splits, [held.rows for held in self._held.values()])
        self.labels = _joined(Labels.of(b, self.encoding) for held in self._held.values() for b in held.labels())
        self._groups, self.slices = held_out_parts(list(self._held.values()), pipeline.compare.slices or [])

    def predict(self, features: Fed) -> Array:
        """The model's predictions of the label that is judged."""
        return self.encoding.own_predictions(self.model.network.predict(features, BATCH_SIZE))

    def own(self) -> Entrant:
        parts = (self.predict(self.encoding.inputs(batch)) for held in self._held.values() for batch in held.features())
        return self._entrant(self.context.blended["best"], "", np.concatenate(list(parts)), self._threshold)

    def constant(self) -> Entrant:
        encoding, metric, row = self.encoding, self.scoring.metric, self.constant_row
        predicted = np.broadcast_to(row, (len(self.split), *row.shape))
        if encoding.has_tags:
            threshold = _best_f1_threshold(row) if metric == "f1" and not self.scoring.aim else None
            return self._entrant("constant", "the training rows' tag shares", predicted, threshold)
        if not encoding.is_classification:
            return self._entrant("constant", f"the training rows' {'median' if metric == 'mae' else 'mean'}", predicted)
        # The likelier class may have an F1 of 0, which would be too easy to beat.
        best = positive_class(encoding) if metric == "f1" and encoding.outputs == 2 else row.argmax()
        return self._entrant(
            "constant", "the training rows' class shares", predicted, chosen=np.full(len(predicted), best)
        )

    def baseline(self) -> Entrant | None:
        if not (expression := self.context.pipeline.baseline):
            return None
        name = baseline_columns(self.context.run.pipeline)[self.context.pipeline.label]
        values = pd.Series(np.concatenate([np.asarray(held.column(name)) for held in self._held.values()]))
        found = read_baseline(values.infer_objects(), self.labels, self.split == "validation", self.encoding)
        return self._entrant("baseline", expression, found.predicted, chosen=found.chosen)

    def boosted_trees(self) -> Entrant | None:
        if not self.trees:
            return None
        trees, rows = self.trees
        parts = [trees.predict(frame) for held in self._held.values() for frame in self._table(held)]
        return self._entrant("trees", f"gradient-boosted trees on {rows:,} raw training rows", np.concatenate(parts))

    @cached_property
    def constant_row(self) -> Array:
        train, label = self.context.split("train"), self.encoding.label
        names = [name for column in filter(None, (label, self.encoding.weight)) for name in column.stored_names]
        # Row ids are hashes, so every so many of them are a uniform sample whatever the order.
        every = 1 + train.num_rows * label.fed_bytes // (4 * _MOST_TRAINING_VALUES)
        batches = train.batches(max(1, (32 << 20) // label.fed_bytes), [ROW_ID, *names], shuffle=False)
        sample = ({name: batch[name][batch[ROW_ID] % every == 0] for name in names} for batch in batches)
        labels = _joined(Labels.of(batch, self.encoding) for batch in sample)
        return constant_prediction(
            self.encoding, labels.take(self.encoding.known_rows(labels.values)), self.scoring.metric
        )

    @cached_property
    def trees(self) -> tuple[Trees, int] | None:
        """The trees, with the rows that they were fitted on. None where the data is no table."""
        folder, encoding = self._folder / RAW_FOLDER / "train", self.encoding
        if not (table_features(encoding) and folder.exists() and (raw := open_split(folder)).num_rows):
            return None
        sample = HeldOut.of(raw, raw, encoding)
        if encoding is not encoding.whole:
            sample = sample.only(encoding.target.is_known(self._raw_labels(sample).values))
        sample = sample.at_most(rows_to_fit(encoding))
        if not sample.rows or len(np.unique((labels := self._raw_labels(sample)).values)) < 2:
            return None
        train = pd.concat(self._table(sample), ignore_index=True), labels
        stopping = self.validation_rows(_MOST_STOPPING_ROWS, self._table)
        return Trees.fit(self.scoring, self.context.pipeline.seed, train, stopping), sample.rows

    def validation_rows(
        self, most: int, frames: Callable[[HeldOut], Iterable[pd.DataFrame]] | None = None
    ) -> tuple[pd.DataFrame, Labels]:
        """A sample with all raw features, unless `frames` reads others."""
        held, names = self._held["validation"].at_most(most), {f.name: f.name for f in self.encoding.features}
        frame = pd.concat(frames(held) if frames else held.frames(names), ignore_index=True)
        return frame, _joined(Labels.of(batch, self.encoding) for batch in held.labels())

    def on_training_rows(self, most: int) -> tuple[Scored, Scored]:
        """The results of the model and of the constant on a sample of them."""
        folder, encoding = self._folder / DATASETS_FOLDER / "train", self.encoding
        rows = in_memory.load_rows(folder, encoding, in_memory.row_limit(encoding, most, _MOST_BYTES), 0)
        own, row = self.predict(rows.features), self.constant_row
        constant = np.broadcast_to(row, (len(rows), *row.shape))
        return score_rows(encoding, own, rows.truth, self._threshold), score_rows(encoding, constant, rows.truth)

    def _raw_labels(self, sample: HeldOut) -> Labels:
        kept = [column for column in (self.encoding.label, self.encoding.weight) if column]
        return _joined(
            Labels.of({column.name: column.stored(pa.array(frame[column.name])) for column in kept}, self.encoding)
            for frame in sample.frames({column.name: column.name for column in kept})
        )

    def _table(self, held: HeldOut) -> Iterable[pd.DataFrame]:
        return held.frames({feature.name: feature.name for feature in table_features(self.encoding)})

    def _entrant(
        self, name: str, description: str, predicted: Array, threshold: float | None = None, chosen: Array | None = None
    ) -> Entrant:
        """Where the run has a threshold, each gets its own from the validation rows, unless it gives classes."""
        is_known, scores = np.isfinite(predicted.reshape(len(predicted), -1)).all(axis=1), {}
        for split in self._held:
            if (rows := is_known & (self.split == split)).any():
                scores[split] = self.scoring.scores(predicted[rows], self.labels.take(rows), threshold)
                threshold = scores[split].get("threshold")
                if chosen is not None:
                    said = (chosen[rows, None] == np.arange(self.encoding.outputs)).astype(np.float32)
                    by_class = replace(self.scoring, aim=None).scores(said, self.labels.take(rows))
                    scores[split] |= {key: by_class[key] for key in by_class.keys() & _OF_CLASSES}
        scored = replace(score_rows(self.encoding, predicted, self.labels, threshold), groups=self._groups)
        return Entrant(
            name, description, scored if chosen is None else replace(scored, chosen=chosen), scores, predicted
        )


def _best_f1_threshold(shares: Array) -> float:
    """A constant that gives no tag has an F1 of 0, which would be too easy to beat. This gives the commonest ones."""
    shares = np.sort(shares)[::-1]
    last = int(np.argmax(np.cumsum(shares) / (np.arange(1, len(shares) + 1) + shares.sum())))
    return float(shares[last] + np.append(shares, 0)[last + 1]) / 2


def _joined(parts: Iterable[Labels]) -> Labels:
    values, *others = zip(*parts, strict=True)
    return Labels(np.concatenate(values), *(None if one[0] is None else np.concatenate(one) for one in others))


@dataclass(frozen=True)
class Baseline:
    predicted: Array
    """As `Network.read` gives it, with NaN in a row that has no value."""
    chosen: Array | None = None
    """The class of each row, for a baseline that gives classes."""


def read_baseline(values: pd.Series, labels: Labels, is_validation: Array, encoding: Encoding) -> Baseline:
    """A class is given the probabilities that it earns on the validation rows, so that its log loss is a fair one."""
    label, is_known = encoding.label, values.notna().to_numpy()
    if not encoding.is_classification:
        numbers = values.astype(np.float64).to_numpy().reshape(-1, *[1] * len(label.fed_shape))
        return Baseline(np.broadcast_to(numbers, labels.values.shape))
    chosen = class_ids(values.dt.date if values.dtype.kind == "M" else values, label)
    if (chosen[is_known] < 0).any():  # materialize lets nothing but probabilities stand in for classes.
        numbers, rows = values.to_numpy(np.float64, na_value=np.nan), is_known & is_validation
        # It is the probability of the class in whose rows it is higher: the other would be too easy to beat.
        means = pd.Series(numbers[rows]).groupby(labels.values[rows]).mean()
        is_first = means.idxmax() == 0 if len(means) == 2 else not positive_class(encoding)
        second = 1 - numbers if is_first else numbers
        if not np.isin(numbers[is_known], (0, 1)).all():
            # One certain miss must not cost more than these rows can show.
            second = second.clip(1 / (len(second) + 2), 1 - 1 / (len(second) + 2))
            return Baseline(np.column_stack([1 - second, second]))
        chosen = np.where(is_known, second, -1).astype(np.int64)
    said, places = np.unique(chosen, return_inverse=True)
    weights = row_weights(encoding, labels.values, labels.weights) * is_validation
    counts = np.zeros((len(said), encoding.outputs))
    np.add.at(counts, (places, labels.values), weights / (weights[is_validation].mean() or 1))
    shares = counts.sum(axis=0) + 0.5
    counts += shares / shares.sum()
    return Baseline(np.where(is_known[:, None], (counts / counts.sum(axis=1, keepdims=True))[places], np.nan), chosen)
