"""What each step leaves in its manifest, and what the summary holds. Both are plain JSON, and these are their types."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal, NotRequired, TypedDict, overload

from trimtab.runs.manifest import Manifest

Scores = dict[str, float | None]
"""By metric. None is a score that is not finite, or that the rows cannot give."""


class Materialized(TypedDict):
    rows: dict[str, int]
    dropped: dict[str, int]
    filled: dict[str, int]
    cut: dict[str, int]
    skipped: dict[str, dict[str, int]]
    warnings: list[str]
    overlaps: list[str]
    versions: dict[str, str]
    """Of packages."""
    table_versions: dict[str, dict[str, str]]
    first_bad_rows: dict[str, tuple[str, int | None]]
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
    history: list[dict[str, Any]]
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


class Blended(TypedDict):
    models: list[ModelEntry]
    best: str
    built_as: str
    epochs: int | None
    loss: str
    metric: str | None
    threshold: dict[str, Any] | None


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


class DatasetEntry(TypedDict):
    uri: str | None
    rows: dict[str, int]
    dropped: dict[str, int]
    filled: dict[str, int]
    skipped: dict[str, dict[str, int]]
    table_versions: dict[str, dict[str, str]]
    cut: dict[str, int]
    warnings: list[str]
    overlaps: list[str]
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
    yardsticks: list[Yardstick]
    workers: list[WorkerEntry]
    checks: list[Check]
    comparison: Comparison | None
    mlflow: Published
    report: str | None
    seconds: dict[str, float]


Manifests = dict[str, Manifest]

_EMPTY: dict[str, Mapping[str, object]] = {
    "materialize": Materialized(
        rows={},
        dropped={},
        filled={},
        cut={},
        skipped={},
        warnings=[],
        overlaps=[],
        versions={},
        table_versions={},
        first_bad_rows={},
        raw_query=None,
        logged_query=None,
        registry_was_away=False,
    ),
    "shard": Sharded(shard_rows=[], label_mix={}, datasets=[]),
    "train": Trained(
        models=[],
        devices={},
        placements={},
        peak_memory_bytes={},
        family={},
        xla={},
        epochs={},
        late={},
        imports={},
        restarts=0,
    ),
    "blend": Blended(models=[], best="", built_as="", epochs=None, loss="", metric=None, threshold=None),
    "parity": Judged(yardsticks=[]),
    "publish": Published(
        tracking_uri=None, run_id=None, model_uri=None, registered_version=None, promoted=False, promotion=None
    ),
}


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
    return {**deepcopy(_EMPTY.get(step, {})), **stored} or None
