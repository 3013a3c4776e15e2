"""What `trimtab.fit` returns."""

import html
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pyspark.sql import DataFrame

from trimtab.errors import InputError, Rejected
from trimtab.notebook.packed_model import PackedModel
from trimtab.notebook.project import Project
from trimtab.runs.results import Summary
from trimtab.store.location import Location
from trimtab.tracking.headline import best_scores, decide


@dataclass(frozen=True, repr=False, eq=False)
class Fitted:
    """A run that has ended, and its model. Unless it `passed`, asking for predictions raises `Rejected`."""

    summary: Summary
    _folder: Location | None
    """Of the best model. None if the run was rejected before it had one."""
    _project: Project
    _is_overruled: bool = False

    @property
    def passed(self) -> bool:
        """No check failed. Whether the model is also ready to ship is what `str(fitted)` and the report say."""
        return self.summary["status"] == "passed"

    @property
    def model_uri(self) -> str | None:
        """`models:/NAME/VERSION`, in the MLflow at `tracking_uri`. A rejected run registers nothing, and has None."""
        return self.summary["mlflow"]["model_uri"]

    @property
    def tracking_uri(self) -> str | None:
        """The MLflow that has the run."""
        return self.summary["mlflow"]["tracking_uri"]

    def predict(self, frame: Any) -> Any:
        """Returns the model's columns for a pandas frame of raw rows, with the frame's index."""
        return self.packed.predict(frame)

    def transform(self, frame: DataFrame, prefix: str = "") -> DataFrame:
        """Returns the Spark frame with the model's columns added. The executors score rows when they are asked for."""
        return self.packed.transform(frame, prefix)

    def despite_rejection(self) -> Self:
        """Returns the same run with `predict` and `transform` allowed, to look into what went wrong."""
        return replace(self, _is_overruled=True)

    def write_pipeline(
        self, file: str | os.PathLike[str], source: Any = None, *, overwrite: bool = False, **changes: Any
    ) -> Path:
        """Writes the pipeline file that repeats this run on `source`, with its builders beside it. Returns its path.

        A `file` with no .yaml at its end is a folder for `pipeline.yaml`. `changes` are keys such as `schedule`.
        """
        if source is None or hasattr(source, "columns"):
            raise InputError(
                "A scheduled run cannot reach this session's frame. Say where it is to read the same columns: "
                "source='data/rows.parquet', or source={'table': 'sales.orders', 'sql': 'SELECT ... FROM source'}."
            )
        path = Path(file).absolute()
        path = path if path.suffix in (".yaml", ".yml") else path / "pipeline.yaml"
        self._project.write(path, source, changes, overwrite)
        return path

    @cached_property
    def packed(self) -> PackedModel:
        if self._folder and (self.passed or self._is_overruled):
            return PackedModel.of_folder(self._folder)
        way = "\nTo use the model all the same, call despite_rejection() first." * bool(self._folder)
        report = f"\nThe report: {self.summary['report']}" * bool(self.summary["report"])
        raise Rejected(f"Run {self.summary['run_id']} was rejected. {self.summary['message']}{report}{way}")

    def __repr__(self) -> str:
        summary, decision = self.summary, decide(self.summary)
        scores = ", ".join(f"{name} {value}" for name, value in best_scores(summary))
        lines = [f"{decision.headline}.", summary["message"], decision.behind_trees, *decision.warnings]
        lines += [scores and f"{summary['best']}: {scores}.", f"{decision.registry} {decision.reason}".strip()]
        return "\n".join(filter(None, [*lines, summary["report"] and f"The report: {summary['report']}"]))

    def _repr_html_(self) -> str:
        """The verdict stands outside the frame too, since a notebook that is not trusted shows no frames."""
        verdict = f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'
        if not self.summary["report"] or not (report := Location(self.summary["report"])).exists():
            return verdict
        page, style = html.escape(report.read_bytes().decode()), "width: 100%; height: 44rem; border: 0"
        return f'{verdict}<iframe title="The report" sandbox srcdoc="{page}" style="{style}"></iframe>'
