"""The components' parameters and outputs. The compiler and the container both read them from here."""

from dataclasses import dataclass

from pydantic import BaseModel, Field, NonNegativeInt

from trimtab.spec.graph import STEPS, Step

METRICS, REPORT = "metrics", "report"
ENVIRONMENT_FOLDERS = "TRIMTAB_ENVIRONMENT_FOLDERS"
"""Names the mounted ConfigMaps and Secrets whose files become variables. Kubeflow has no `envFrom`."""


class Parameters(BaseModel):
    """The components' parameters. Each component has some of them."""

    project: str = Field(description="The pipeline file and its builders' code, from `trimtab pack FILE`.")
    job_id: str = Field("", description="Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that each run reads the source anew.")
    file: str = Field("pipeline.yaml", description="The pipeline file's name inside `project`.")
    settings: list[str] = Field([], description="KEY=VALUE overrides, as for --set. The same for every step.")
    retries: NonNegativeInt = Field(2, description="Further tries after an unexpected failure.")
    scheduled_at: str = Field("", description="Pass dsl.PIPELINE_JOB_SCHEDULE_TIME_UTC_PLACEHOLDER.")
    run_id: str = Field("", description="An earlier run to resume. Default: Kubeflow's id for this run.")
    as_of: str = Field("", description="The run's time, in ISO 8601. Default: the scheduled time.")
    store: str = Field("", description="Where runs are kept. Default: TRIMTAB_STORE.")
    data: str = Field("", description="Where relative source paths start. Default: TRIMTAB_DATA.")
    copy_files: bool = Field(True, description="False leaves the files in the store, and the output only names them.")


class ScanParameters(BaseModel):
    """The parameters of `trimtab scan`."""

    target: str = Field("", description="A dataset, a .keras file or an MLflow model, as a path or a URI.")
    job_id: str = Field("", description="Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that each run scans anew.")
    columns: list[str] = Field([], description="Only these columns of the dataset, or of `data`.")
    allow_nulls: bool = Field(False, description="Counts a dataset's nulls, and passes.")
    data: str = Field("", description="Rows for a model. Default: made-up ones.")
    code: str = Field("", description="A Python file, in the image or on a volume, with a model's custom objects.")
    trust: bool = Field(False, description="Runs the code stored in a model's Lambda layers.")
    retries: NonNegativeInt = Field(2, description="Further tries after an unexpected failure.")


class ParityParameters(Parameters):
    """The parameters of `trimtab parity`."""

    model: str = Field("", description="A .keras file or an MLflow model, as a path or a URI.")
    loader: str = Field("", description="FILE.py:FUNCTION inside `project`, from `trimtab pack FILE --loader`.")
    against: str = Field("", description="The pipeline's model to train in memory. Default: its first.")


@dataclass(frozen=True)
class Check:
    """A component that is no step. Kubeflow's servers differ on optional inputs, so each form is a component."""

    description: str
    takes: dict[str, str]
    """Each input's type, by its name."""
    parameters: type[BaseModel]
    names: tuple[str, ...]
    """The parameters that it has."""


CHECK_OUTPUTS = {METRICS: "Metrics", REPORT: "HTML"}
_SCAN = ("columns", "allow_nulls", "data", "code", "trust", "retries")
_PARITY = ("project", "file", "settings", "retries", "data", "against")
CHECKS = {
    "scan": Check("Scans any dataset or model, by its URI.", {}, ScanParameters, ("target", "job_id", *_SCAN)),
    "scan-artifact": Check("Scans any task's dataset or model.", {"target": "Artifact"}, ScanParameters, _SCAN),
    "parity-of": Check(
        "Judges a model, by its URI, or a loader against training in memory.",
        {"dataset": "Dataset"},
        ParityParameters,
        (*_PARITY, "model", "loader"),
    ),
    "parity-of-artifact": Check(
        "Judges any task's model against training in memory.",
        {"dataset": "Dataset", "model": "Artifact"},
        ParityParameters,
        _PARITY,
    ),
}


PRODUCTS = {step.product.name: step.product for step in STEPS if step.product}


def outputs_of(step: Step) -> dict[str, str]:
    """Each output's type, by its name."""
    product = {step.product.name: step.product.type} if step.product else {}
    return {**product, METRICS: "Metrics", **({REPORT: "HTML"} if step.has_report else {})}


def parameter_names(step: Step) -> list[str]:
    names = {"project", "file", "settings", "retries"}
    if not step.takes:
        names |= {"job_id", "scheduled_at", "run_id", "as_of", "store"}
    if not step.after:
        names.add("data")
    if step.product and step.product.is_bulky:
        names.add("copy_files")
    return [name for name in Parameters.model_fields if name in names]
