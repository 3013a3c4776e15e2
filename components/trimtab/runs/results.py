"""What each step leaves in its manifest, and what the summary holds. The results are plain JSON of these types."""

from collections.abc import Mapping
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired, TypedDict, get_args, get_origin, overload

from pydantic import AfterValidator, BaseModel

from trimtab.errors import EXIT_PASSED, EXIT_REJECTED

Scores = dict[str, float | None]
"""By metric. None is a score that is not finite, or that the rows cannot give."""

FORMAT = 1


class Verdict(BaseModel):
    name: str
    passed: bool | None
    """None is inconclusive: the model is registered, but never promoted."""
    message: str
    details: dict[str, Any] = {}

    def as_result(self, about: Mapping[str, Any]) -> dict[str, Any]:
        """What `--json` prints for a command that only checks. `about` says what was checked."""
        rejected = {"status": "rejected", "exit_status": EXIT_REJECTED, "message": f"{self.name}: {self.message}"}
        ending = rejected if self.passed is False else {"status": "passed", "exit_status": EXIT_PASSED, "message": ""}
        return {"format": FORMAT, **about, **ending, "checks": [self.model_dump()]}


class Fingerprint(BaseModel):
    settings: str
    """Of the keys of the pipeline file that the step reads."""
    upstream: Annotated[dict[str, str], AfterValidator(lambda stored: {k: v for k, v in stored.items() if v})]
    """The attempt of each step that it followed. Up to release 0.3.0, a step that had not run was stored as empty."""
    outside: str = ""
    """A digest of inputs that only this step can see: the source's files (materialize), the builders' code and assets
    (train), `compare.slices` (parity), the tracking URI and how often the alias was found moved (compare), or the
    tracking URI and the earlier steps' attempts (publish)."""


class Manifest(BaseModel):
    """What an attempt at a step leaves behind when it ends."""

    format: Literal[1] = 1
    step: str
    attempt: str
    fingerprint: Fingerprint
    seconds: float
    exit_status: int
    message: str = ""
    """What went wrong, for any status but 0."""
    verdict: Verdict | None = None
    other_verdicts: list[Verdict] = []
    """Of checks that the step makes beside its own."""
    result: dict[str, Any] = {}

    @property
    def verdicts(self) -> list[Verdict]:
        return [*filter(None, [self.verdict]), *self.other_verdicts]

    @property
    def finished(self) -> bool:
        """The step did its work. A rejection counts: trying again would give the same."""
        return self.exit_status in (EXIT_PASSED, EXIT_REJECTED)


class Read(TypedDict):
    """What materialize found in the source. The summary has it too."""

    rows: dict[str, int]
    dropped: dict[str, int]
    """Rows, by the first column that they lack; the label comes first."""
    masked: NotRequired[dict[str, int]]
    """For each of several labels, the rows that lack it and are kept for another."""
    filled: dict[str, int]
    skipped: dict[str, dict[str, int]]
    table_versions: dict[str, dict[str, str]]
    cut: dict[str, int]
    """Rows that lost steps, by sequence."""
    warnings: list[str]
    overlaps: list[str]
    """Why the held-out scores may be too good: an id that is no feature repeats across a random split, or many of the
    given test rows are copies of training rows. They change the headline."""


class Materialized(Read):
    versions: dict[str, str]
    """Of packages."""
    first_bad_rows: dict[str, tuple[str, int | None]]
    """For columns that the data scan will reject, the source's file and row, where they can be known."""
    raw_query: dict[str, Any] | None
    """The `Query` of the raw held-out columns. None up to release 0.3.0."""
    logged_query: dict[str, Any] | None
    """That of a current model which carries none."""
    registry_was_away: bool


class Sharded(TypedDict):
    shard_rows: list[int]
    label_mix: dict[str, Any]
    datasets: list[str]


class ModelEntry(TypedDict):
    name: str
    status: Literal["trained", "stopped", "diverged"]
    message: str
    fault: NotRequired[dict[str, Any] | None]
    warnings: NotRequired[list[dict[str, Any]]]
    build: str
    params: dict[str, Any]
    rows_per_epoch: list[int]
    """Counted from what the model was fed."""
    history: list[dict[str, Any]]
    start: NotRequired[Scores]
    """An existing model's validation scores before its first step."""
    validation: Scores
    test: Scores
    weights_sha256: str | None
    members: NotRequired[list[str]]
    """Of a blend."""


class Trained(TypedDict):
    models: list[ModelEntry]
    devices: dict[str, str]
    placements: dict[str, str]
    peak_memory_bytes: dict[str, int]
    """These three are by worker, and the next five by model."""
    family: dict[str, str]
    xla: dict[str, bool]
    epochs: dict[str, int]
    late: dict[str, int]
    imports: dict[str, list[str]]
    restarts: int
    plan: NotRequired[dict[str, Any]]
    """Under `strategy: auto`."""


class Refit(TypedDict):
    shipped: bool
    """If so, every score and check of the run is of the model as it was before."""
    message: str
    rows: int
    """Held-out rows that it trained on."""
    epochs: int
    weights_sha256: str | None
    rehearsal: Scores
    """On the test rows, after training on with the validation rows alone."""
    seen: Scores
    """On the validation rows, which it has now trained on. They serve to show that the stored model is this one."""


class Blended(TypedDict):
    models: list[ModelEntry]
    best: str
    built_as: str
    """The model whose builder the best one uses. It is `best` itself, unless that is a blend."""
    epochs: int | None
    loss: str
    metric: str | None
    threshold: dict[str, Any] | None
    labels: NotRequired[dict[str, dict[str, Any]]]
    """For each of several labels: its `task`, `weight`, `metric` and `threshold`."""
    refit: NotRequired[Refit]


class Yardstick(TypedDict):
    name: str
    description: str
    validation: Scores
    test: Scores


class Judged(TypedDict):
    yardsticks: list[Yardstick]


class Comparison(TypedDict):
    outcome: str
    message: str
    alias: str
    champion_version: int | None
    split: str
    rows: int
    seen_rows: int | None
    metric: str
    min_gain: float
    confidence: float
    metrics: dict[str, dict[str, Any]]
    slices: list[dict[str, Any]]
    drift: list[dict[str, Any]]
    leaks: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    labels: NotRequired[dict[str, "Comparison"]]


class Promotion(TypedDict):
    outcome: str
    reason: str
    alias: str
    previous_version: int | None


class Registered(TypedDict):
    model_uri: str | None
    registered_version: int | None
    promoted: bool
    promotion: Promotion | None


class Published(Registered):
    tracking_uri: str | None
    experiment_id: NotRequired[str]
    run_id: str | None


class DatasetEntry(Read):
    uri: str | None
    shard_rows: list[int]
    shard_uris: list[str]


class WorkerEntry(TypedDict):
    index: int
    device: str
    peak_memory_bytes: int | None


class Check(TypedDict):
    name: str
    passed: bool | None
    message: str
    details: dict[str, Any]


class Summary(TypedDict):
    format: int
    name: str
    run_id: str
    as_of: str
    status: str
    exit_status: int
    message: str
    folder: str
    dataset: DatasetEntry
    models: list[ModelEntry]
    best: str | None
    metric: str | None
    threshold: dict[str, Any] | None
    labels: NotRequired[dict[str, dict[str, Any]]]
    refit: NotRequired[Refit]
    plan: NotRequired[dict[str, Any]]
    yardsticks: list[Yardstick]
    workers: list[WorkerEntry]
    checks: list[Check]
    comparison: Comparison | None
    mlflow: Published
    report: str | None
    seconds: dict[str, float]


Manifests = dict[str, Manifest]

_RESULTS: dict[str, Any] = {"materialize": Materialized, "shard": Sharded, "train": Trained, "blend": Blended}
_RESULTS |= {"parity": Judged, "publish": Published}


@overload
def result_of(manifests: Manifests, step: Literal["materialize"]) -> Materialized: ...
@overload
def result_of(manifests: Manifests, step: Literal["shard"]) -> Sharded: ...
@overload
def result_of(manifests: Manifests, step: Literal["train"]) -> Trained: ...
@overload
def result_of(manifests: Manifests, step: Literal["blend"]) -> Blended: ...
@overload
def result_of(manifests: Manifests, step: Literal["parity"]) -> Judged: ...
@overload
def result_of(manifests: Manifests, step: Literal["compare"]) -> Comparison | None: ...
@overload
def result_of(manifests: Manifests, step: Literal["publish"]) -> Published: ...
def result_of(manifests: Manifests, step: str) -> object:
    """A step's result. A key that an earlier release did not store is empty, as are all if the step has no result."""
    stored = manifests[step].result if step in manifests else {}
    hints = _RESULTS[step].__annotations__ if step in _RESULTS else {}
    needed = {key: hint for key, hint in hints.items() if get_origin(hint) is not NotRequired}
    return {key: None if NoneType in get_args(hint) else hint() for key, hint in needed.items()} | stored or None
