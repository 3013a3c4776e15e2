"""What a step is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.dataset.reader import Dataset
from trimtab.dataset.readers import open_split
from trimtab.runs.results import Blended, Manifest, Materialized, Sharded, Trained, Verdict, result_of
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import ENCODING_FILE
from trimtab.serving import Encoding
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location


@dataclass(frozen=True)
class Outcome:
    result: Mapping[str, Any] = field(default_factory=dict)
    verdict: Verdict | None = None
    other_verdicts: list[Verdict] = field(default_factory=list)

    @property
    def rejection(self) -> str | None:
        """What the checks that failed say, if any did."""
        verdicts = filter(None, (self.verdict, *self.other_verdicts))
        failed = [verdict.message for verdict in verdicts if verdict.passed is False]
        return "\n".join(failed) if failed else None


@dataclass(frozen=True)
class StepContext:
    run: RunFolder
    output: Location
    """This attempt's own folder. A step writes nowhere else."""
    before: dict[str, Manifest]
    """The current manifests when this attempt began."""
    say: Callable[[str], None]
    advance: Callable[[int, int, str], None]
    """Takes the work done, the total, and a few words."""

    @property
    def pipeline(self) -> Pipeline:
        return self.run.pipeline

    @property
    def materialized(self) -> Materialized:
        return result_of(self.before, "materialize")

    @property
    def sharded(self) -> Sharded:
        return result_of(self.before, "shard")

    @property
    def trained(self) -> Trained:
        return result_of(self.before, "train")

    @property
    def blended(self) -> Blended:
        return result_of(self.before, "blend")

    def folder(self, step_name: str) -> Location:
        return self.run.folder(step_name, self.before[step_name].attempt)

    def split(self, name: str) -> Dataset:
        return open_split(self.folder("materialize") / DATASETS_FOLDER / name)

    def encoding(self) -> Encoding:
        return Encoding.from_json((self.folder("materialize") / ENCODING_FILE).read_json())
