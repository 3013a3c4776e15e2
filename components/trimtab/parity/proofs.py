"""A passed verdict's figures, kept so that a later run of the same recipe on like data needs no fit of its own."""

import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from importlib.metadata import version
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from trimtab.metrics.drift import between_rows
from trimtab.parity.comparison import Comparison
from trimtab.parity.suspects import unevenness
from trimtab.parity.trial import Contender, Trial
from trimtab.runs.held_out import HeldOut
from trimtab.runs.run_folder import ATTEMPT
from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.training.job import Job

LEAST_SECONDS = 20
"""Where a fit takes less, a new one is worth more than the time that it would save."""
_FILE = "proof.json"
_RUNS_LOOKED_AT, _SURVEYED_ROWS, _MOST_GROWTH = 50, 20_000, 1.25


class Figures(BaseModel):
    """Of one label. Each pair has the streamed model's, then the reference's."""

    losses: tuple[float, float]
    parts: dict[str, tuple[float, float]]
    recalls: dict[str, float]
    has_test_rows: bool

    @classmethod
    def of(cls, trial: Trial, comparison: Comparison) -> "Figures":
        theirs = sum(comparison.reference_losses) / len(comparison.reference_losses)
        return cls(
            losses=(comparison.streamed_loss, theirs),
            parts={one.key: (one.ours, one.theirs) for one in comparison.shortfalls},
            recalls={one.key: one.recalls[1] for one in comparison.shortfalls if one.recalls},
            has_test_rows=trial.test is not None,
        )


class Proof(BaseModel):
    format: Literal[1] = 1
    recipe: str
    run_id: str
    started: AwareDatetime
    materialized: str
    """The attempt whose rows it was made on."""
    rows: int
    least_fits: int
    labels: dict[str, Figures]


@dataclass(frozen=True)
class Earlier:
    proof: Proof

    def compare(self, trial: Trial, streamed: Contender) -> Comparison | None:
        """With the earlier reference's figures. None unless the model scores as the earlier one did, and passes.

        A model that scores better does not pass either: the rows may have become easier, for a reference too.
        """
        figures = self.proof.labels[trial.judged.encoding.label.name]
        if figures.has_test_rows:
            trial.add_test_rows()
        own = trial.compare_with([streamed], [streamed])
        if own.share is None or {one.key for one in own.shortfalls} != figures.parts.keys():
            return None
        ours, theirs = figures.losses
        if ours - own.streamed_loss > (1 - trial.min_share) * (own.constant_loss - own.streamed_loss):
            return None
        if any(figures.parts[one.key][0] - one.ours > one.margin for one in own.shortfalls):
            return None
        parts = [one.against(figures.parts[one.key][1], figures.recalls.get(one.key)) for one in own.shortfalls]
        comparison = replace(own, shortfalls=parts).against(theirs)
        return comparison if comparison.is_clear_pass(trial.min_share) else None


def keep_proof(trial: Trial, job: Job, labels: dict[str, Figures]) -> None:
    context, record = trial.context, trial.context.run.record
    proof = Proof(
        recipe=_recipe(trial, job),
        run_id=record.run_id,
        started=record.started,
        materialized=context.before["materialize"].attempt,
        rows=trial.train.available,
        least_fits=trial.least_fits,
        labels=labels,
    )
    (context.output / _FILE).write_json(proof.model_dump(mode="json"))


def earlier_proof(trial: Trial, job: Job) -> Earlier | None:
    """The newest of the same recipe, if it is recent enough and its data was like this run's."""
    run, days = trial.context.run, trial.context.pipeline.parity.reuse_days
    if not days or trial.fits.first_weights or not trial.fits_label:
        return None
    try:
        recipe, oldest = _recipe(trial, job), run.record.started - timedelta(days=days)
        same = [one for one in _proofs(trial) if one[0].recipe == recipe and one[0].started > oldest]
        if not same:
            return None
        proof, folder = max(same, key=lambda one: one[0].started)
        if change := _change(trial, proof, folder):
            trial.context.say(f"The proof of run {proof.run_id} does not hold here: {change}")
            return None
    except Exception:  # Another run's folder may be damaged, half cleaned or closed to us.
        traceback.print_exc()
        return None
    return Earlier(proof)


def _proofs(trial: Trial) -> Iterator[tuple[Proof, Location]]:
    """With their runs' folders. The ids that schedulers give sort by time."""
    own = trial.context.run.location
    for name in sorted(set(own.parent.children()) - {own.name})[-_RUNS_LOOKED_AT:]:
        attempts = own.parent / name / "parity"
        last = max(filter(ATTEMPT.fullmatch, attempts.children()), default=None)
        if last and (stored := (attempts / last / _FILE).read_json()):
            yield Proof.model_validate(stored), own.parent / name


def _change(trial: Trial, proof: Proof, folder: Location) -> str:
    if not 1 / _MOST_GROWTH <= trial.train.available / proof.rows <= _MOST_GROWTH:
        return f"it was on {proof.rows:,} rows"
    if trial.least_fits > proof.least_fits:
        return "trees now do clearly better than the model"
    if uneven := unevenness(trial):
        return f"as stored, {uneven}"
    names = [column.name for column in trial.encoding.columns]
    before, now = (
        HeldOut.open(materialized, "validation", trial.encoding).at_most(_SURVEYED_ROWS).scalars(names)
        for materialized in (folder / "materialize" / proof.materialized, trial.context.folder("materialize"))
    )
    return next((f"'{one['column']}' has drifted" for one in between_rows(before, now) if one["drifted"]), "")


def _recipe(trial: Trial, job: Job) -> str:
    """All that decides how the model trains and is judged, but for the rows."""
    pipeline, recipe = trial.context.pipeline, asdict(trial.recipe) | {"steps_per_epoch": None}
    if not trial.recipe.code:  # A built-in is told the number of rows.
        recipe["params"] = {key: value for key, value in trial.recipe.params.items() if key != "rows"}
    settings = pipeline.model_dump(mode="json", exclude={"source", "spark", "tracking", "kubernetes", "schedule"})
    settings["parity"] = pipeline.parity.model_dump(exclude={"seconds", "reuse_days"})
    columns = [(column.name, type(column).__name__) for column in trial.encoding.columns]
    planned = job.settings.model_dump(mode="json"), job.shards, trial.fits.epochs
    return digest([recipe, settings, pipeline.source.sql, columns, planned, *map(version, ("trimtab", "keras"))])
