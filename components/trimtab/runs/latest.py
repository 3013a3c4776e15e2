"""Each pipeline's run that ended last, kept in the store in short, and given to Prometheus from there."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from trimtab.runs.results import Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.store.location import Location

if TYPE_CHECKING:
    from prometheus_client import Metric

LATEST_FOLDER = "latest"
_STATUSES = ("passed", "rejected", "failed")


class Latest(BaseModel):
    pipeline: str
    run_id: str
    status: str
    started: datetime
    ended: datetime
    schedule: str | None
    seconds: dict[str, float]
    rows: dict[str, int]
    promoted: bool


def record_latest(run: RunFolder, summary: Summary) -> None:
    latest = Latest(
        pipeline=summary["name"],
        run_id=summary["run_id"],
        status=summary["status"],
        started=run.record.started,
        ended=datetime.now(UTC),
        schedule=run.pipeline.schedule,
        seconds=summary["seconds"],
        rows=summary["dataset"]["rows"],
        promoted=bool(summary["mlflow"]["promoted"]),
    )
    (run.store / LATEST_FOLDER / f"{latest.pipeline}.json").write_json(latest.model_dump(mode="json"))


class Gauges:
    """A collector for Prometheus's client. It reads the store each time that it is asked."""

    def __init__(self, store: Location) -> None:
        self._folder = store / LATEST_FOLDER

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily

        runs = list(self._read())
        for name, meaning, label, values_of in _GAUGES:
            gauge = GaugeMetricFamily(f"trimtab_run_{name}", meaning, labels=["pipeline", *filter(None, [label])])
            for run in runs:
                for key, value in values_of(run).items():
                    gauge.add_metric([run.pipeline, key], value)
            yield gauge

    def _read(self) -> Iterator[Latest]:
        for name in self._folder.children():
            try:
                if name.endswith(".json"):
                    yield Latest.model_validate((self._folder / name).read_json())
            except ValidationError:  # It is being written.
                continue


def _next_due(run: Latest) -> dict[str, float]:
    from croniter import croniter

    try:
        return {"": croniter(run.schedule, run.ended).get_next(float)} if run.schedule else {}
    except ValueError:
        return {}


_GAUGES: tuple[tuple[str, str, str, Callable[[Latest], Mapping[str, float]]], ...] = (
    ("info", "Names the pipeline's run that ended last.", "run_id", lambda run: {run.run_id: 1}),
    ("status", "1 for how that run ended.", "status", lambda run: {one: one == run.status for one in _STATUSES}),
    ("promoted", "1 if its model took the alias.", "", lambda run: {"": run.promoted}),
    ("start_timestamp_seconds", "When it first started.", "", lambda run: {"": run.started.timestamp()}),
    ("end_timestamp_seconds", "When it ended.", "", lambda run: {"": run.ended.timestamp()}),
    ("next_due_timestamp_seconds", "When the schedule starts the next run.", "", _next_due),
    ("step_seconds", "How long each step took.", "step", lambda run: run.seconds),
    ("rows", "The rows of the source and of each split.", "split", lambda run: run.rows),
)
