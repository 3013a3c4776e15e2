"""Chooses the rows on which a run's model meets the one at the alias, and scores both.

A class that the current model lacks gets probability 0 from it. An artifact folder on a volume that is not mounted
looks like one whose files are gone, so its model is `incomparable`.
"""

import io
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.compare import champion_inputs
from trimtab.compare import wording as words
from trimtab.compare.leaks import find_leaks
from trimtab.compare.seen_rows import seen_rows
from trimtab.dataset.format.layout import SPLITS
from trimtab.dataset.readers import open_split
from trimtab.errors import TrimtabError, describe
from trimtab.metrics import drift
from trimtab.metrics.gains import Scored, by_slice, compared, usual_columns
from trimtab.models.predictions import score_model, score_predictions
from trimtab.models.saved_model import SavedModel, without_quoted_rows
from trimtab.runs.context import StepContext
from trimtab.runs.held_out import HeldOut
from trimtab.runs.results import Comparison
from trimtab.runs.summary import PREDICTIONS_FILE
from trimtab.serving import ColumnError, Encoding, TimeColumn, folded
from trimtab.serving.encoder import deciding_score
from trimtab.spec.graph import CHECKED_FOLDER, DATASETS_FOLDER, MODEL_FOLDER
from trimtab.spec.judging import RANKING_METRICS, TASK_METRICS
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.store.query import Query
from trimtab.tracking.champion import Champion, materialized_of

_LEAST_UNSEEN_ROWS, _MOST_SURVEYED_ROWS, _MOST_SURVEYED_CELLS = 30, 50_000, 10_000_000
_PROBLEM_LENGTH = 400


class _Incomparable(Exception):
    """Its text completes "... cannot be compared: "."""

    def __init__(self, text: str, outcome: str = "incomparable") -> None:
        """Another `outcome` is for where the current model is not at fault: `promote.if_incomparable` leaves it."""
        super().__init__(text)
        self.outcome = outcome


@dataclass
class Comparer:
    context: StepContext
    encoding: Encoding
    champion: Champion | None
    scratch: Path
    notes: list[str] = field(default_factory=list)
    drifts: list[dict[str, Any]] = field(default_factory=list)
    seen: int | None = None

    def __post_init__(self) -> None:
        self.split = "test" if self.context.split("test").num_rows else "validation"
        self.held = HeldOut.open(self.context.folder("materialize"), self.split, self.encoding)
        metric = self.context.pipeline.promote.metric
        self.metric = deciding_score(self.encoding, self.context.pipeline.metric) if metric == "loss" else metric
        self.is_shuffled = self.context.pipeline.materialize.shuffle
        self.surveyed_rows = min(_MOST_SURVEYED_ROWS, _MOST_SURVEYED_CELLS // len(self.encoding.columns))
        validation = HeldOut.open(self.context.folder("materialize"), "validation", self.encoding)
        names = [column.name for column in self.encoding.columns]
        surveyed = validation.at_most(self.surveyed_rows, self.is_shuffled)
        self.surveyed = surveyed.scalars(names)
        time = folded(self.context.pipeline.split.time or "")
        self.times = surveyed.scalars([name for name in surveyed.raw.columns if folded(name) == time])

    def result(self) -> Comparison:
        pipeline, new, old, problem = self.context.pipeline, None, None, ""
        settings, fixed_outcome = pipeline.promote, ""
        if self.champion:
            try:
                old = self._score_champion(self.champion)
                new = self._score_new()
            except _Incomparable as error:
                self.champion.check_server()
                # Hidden before it is cut, or the start of a secret would be left.
                problem = Scrubber(pipeline.model_dump())(str(error))[:_PROBLEM_LENGTH].rstrip(".")
                fixed_outcome = error.outcome
                old, self.notes = None, []  # They tell of rows that are now not compared.
        new = new or self._scored_by_blend()
        metrics = {}
        for name in dict.fromkeys([self.metric, *TASK_METRICS[self.encoding.target.task], *RANKING_METRICS]):
            if new and (found := compared(name, new, old, settings.confidence)):
                metrics[name] = found
        slices = by_slice(self._slices(), self.metric, new, old, settings.confidence) if new else []
        if self.split == "validation" and old:
            self.notes.append("There is no test split. The validation rows chose the new model, which favours it.")
        result: Comparison = {
            "outcome": "",
            "message": "",
            "alias": settings.alias,
            "champion_version": self.champion.number if self.champion else None,
            "split": self.split,
            "rows": self.held.rows if new else 0,
            "seen_rows": self.seen,
            "metric": self.metric,
            "min_gain": settings.min_gain,
            "confidence": settings.confidence,
            "metrics": metrics,
            "slices": slices,
            "drift": self.drifts,
            "leaks": self._leaks(),
            "notes": self.notes,
            "warnings": [],
        }
        outcome, message = words.conclusion(result, problem)
        return {**result, "outcome": fixed_outcome or outcome, "message": message, "warnings": words.warnings(result)}

    def _score_champion(self, champion: Champion) -> Scored:
        if not (folder := champion.download(self.scratch / "model")):
            raise _Incomparable("its files are gone from MLflow's artifact store")
        is_refitted = (folder / CHECKED_FOLDER).is_dir()
        if is_refitted and (refit := self.context.blended.get("refit")) and refit["shipped"]:
            # Or the new model, which has yet to see the newest rows, would lose to every refitted one.
            folder, is_refitted = folder / CHECKED_FOLDER, False
            self.notes.append(f"This model and version {champion.number} are compared as they were before their refit.")
        with _blaming("its files cannot be read:"):
            model = SavedModel(folder)
            theirs = model.encoding
        data = None
        if theirs:
            name = folded(self.encoding.label.name)
            theirs = max(theirs.views, key=lambda view: folded(view.label.name) == name)
            self.drifts = drift.from_encoding(theirs, self.surveyed)
            summary = champion.download_summary(self.scratch)
            with _if_readable():
                if data := summary and materialized_of(summary, self.context.run.store):
                    before = HeldOut.open(data, "validation", theirs).at_most(self.surveyed_rows)
                    self.drifts = drift.between_rows(before.scalars(list(self.surveyed)), self.surveyed)
        problem = "{}"
        try:
            model = replace(model, fed_from=self._columns_for(champion, theirs)) if theirs else model
            problem = "{}, which it needs"
            names = model.columns_among(self.held.raw.columns)
        except ColumnError as error:
            if self.context.materialized["registry_was_away"]:
                why = "MLflow was away when materialize asked which columns to keep for it. Start a new run"
                raise _Incomparable(f"{why}: {error}", "not_compared") from None
            raise _Incomparable(problem.format(error)) from None
        self.drifts = [entry for entry in self.drifts if entry["column"] not in model.fed_from]
        if data and theirs and names:
            with _if_readable():
                self._leave_out_seen_rows(data, theirs, names, SPLITS if is_refitted else SPLITS[:1])
        if self.seen is None:
            self.notes.append(
                f"It is not known whether version {champion.number} was trained on some of these rows. "
                "If it was, it looks better here than it is."
            )
        self.held = self.held.at_most(self.context.pipeline.compare.max_rows, self.is_shuffled)
        _use_device(self.context)
        with _blaming("it fails on this run's rows:"):
            return score_model(model, self.held, self.metric)

    def _columns_for(self, champion: Champion, theirs: Encoding) -> dict[str, str]:
        """A column of one name need not be the same quantity in two runs, since each has its own `source.sql`."""
        made = self.context.materialized
        ours = Query.from_json(made["raw_query"] or Query().to_json())
        if theirs.query:
            query = Query.from_json(theirs.query)
        elif (source := champion.logged_source()) is None:
            champion_inputs.refuse_if_in_doubt(theirs, ours, self.surveyed)
            return {}
        else:
            query = Query(source.get("sql", ""))
            if (logged := made["logged_query"]) and logged["sql"] == query.sql:
                query = Query.from_json(logged)
            elif query.sql == self.context.pipeline.source.sql:
                return {}
            elif query.sql:
                raise ColumnError("it was trained with another source.sql, which does not run on this run's tables")
        if not made["raw_query"] and self.context.pipeline.source.sql:  # Release 0.3.0 materialized this run.
            if query.sql != self.context.pipeline.source.sql:
                raise ColumnError("it was trained with another source.sql. Start a new run to compare the two")
            return {}
        found = champion_inputs.by_definition(theirs, query, ours, self.held.raw.columns)
        if found:
            self.notes.append(f"Version {champion.number} gets {', '.join(found)} as its own source.sql derived them.")
        return found

    def _leave_out_seen_rows(
        self, data: Location, theirs: Encoding, names: dict[str, str], trained_on: Sequence[str]
    ) -> None:
        splits = {name: open_split(data / DATASETS_FOLDER / name) for name in SPLITS}
        if (seen := seen_rows(self.held, splits, theirs, names, trained_on)) is None:
            return
        if (groups := self.held.groups()) is not None:
            akin = np.isin(groups, groups[seen])
            if len(akin) - akin.sum() >= _LEAST_UNSEEN_ROWS:
                seen = akin
            elif akin.sum() > seen.sum():
                self.notes.append("The current model was trained on rows of nearly every group, which favours it.")
        self.seen = count = int(seen.sum())
        what = f"The current model was trained on {count:,} of the {len(seen):,} {self.split} rows"
        if count and len(seen) - count < _LEAST_UNSEEN_ROWS:
            self.notes.append(f"{what}. Too few others are left, so all are scored, which favours it.")
        elif count:
            self.held = self.held.only(~seen)
            self.notes.append(f"{what}, which are left out.")

    def _score_new(self) -> Scored:
        with (
            (self.context.folder("blend") / MODEL_FOLDER).on_disk() as folder,
            _blaming("the new model cannot be scored:", "not_better"),
        ):
            return score_model(SavedModel(folder), self.held, self.metric)

    def _scored_by_blend(self) -> Scored | None:
        """With no other model to score, blend's predictions for the first test rows spare loading TensorFlow."""
        file = self.context.folder("blend") / PREDICTIONS_FILE
        if self.split != "test" or not file.exists():
            return None
        with np.load(io.BytesIO(file.read_bytes()), allow_pickle=False) as stored:
            predicted = stored["predicted"].astype(np.float64)
        held = HeldOut.open(self.context.folder("materialize"), self.split, self.encoding)
        predicted = self.encoding.own_predictions(predicted)[held.chosen[: len(predicted)]]
        self.held = held.first(min(len(predicted), self.context.pipeline.compare.max_rows))
        if self.encoding.ranked_top and self.held.rows < held.rows:  # The first rows hold only parts of slates.
            self.held = held.at_most(self.context.pipeline.compare.max_rows)
            with suppress(_Incomparable):
                return self._score_new()
            return None
        threshold = (self.context.blended["threshold"] or {}).get("value")
        with suppress(ColumnError):  # Predictions that are not finite are scan-model's to report.
            return score_predictions(predicted, self.held, self.metric, threshold)
        return None

    def _slices(self) -> dict[str, Any]:
        asked = self.context.pipeline.compare.slices
        if asked is None:
            return self.held.scalars(usual_columns(self.encoding))
        spelt = {folded(name): name for name in self.held.raw.columns} | {n: n for n in self.held.raw.columns}
        names = {name: spelt.get(name) or spelt.get(folded(name), name) for name in asked}
        found = self.held.scalars(list(names.values()))
        for name in (name for name in asked if names[name] not in found):
            self.notes.append(
                f"compare.slices: the held-out rows have no column '{name}' with one value a row. Check its name; "
                "a column that is no feature is kept only if it is named when the run starts."
            )
        return found

    def _leaks(self) -> list[dict[str, Any]]:
        features = {f.name: self.surveyed[f.name] for f in self.encoding.features if f.name in self.surveyed}
        label = self.surveyed.get(self.encoding.label.name)
        if label is None:
            return []
        # A series moves with its time, and that is no leak. Classes that follow a time are one, unless it splits them.
        clocks = [
            f.name for f in self.encoding.features if isinstance(f, TimeColumn) and not self.encoding.is_classification
        ]
        times = [values for name, values in self.surveyed.items() if name in clocks] + list(self.times.values())
        clocks += [name for name in features if folded(name) == folded(self.context.pipeline.split.time or "")]
        return find_leaks({name: values for name, values in features.items() if name not in clocks}, label, times)


def _use_device(context: StepContext) -> None:
    from trimtab.training.devices.choice import use_available_device

    use_available_device(context.pipeline.train.device)


@contextmanager
def _if_readable() -> Iterator[None]:
    """Another run's folder may be damaged, half cleaned or closed to us. The comparison does without it."""
    try:
        yield
    except Exception:
        traceback.print_exc()


@contextmanager
def _blaming(what: str, outcome: str = "incomparable") -> Iterator[None]:
    """Another model's code may raise anything, or exit. None of that is this run's failure."""
    try:
        yield
    except (TrimtabError, MemoryError):  # Of the store or the machine, and not of the model.
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code == 128 + signal.SIGTERM:  # This step is being stopped.
            raise
        traceback.print_exc()
        text = str(error) if isinstance(error, ColumnError) else describe(error)
        raise _Incomparable(f"{what} {without_quoted_rows(text)}", outcome) from None
