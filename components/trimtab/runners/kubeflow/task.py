"""What a component's container runs: one step or check, and then its typed outputs."""

import argparse
import json
import os
import signal
import sys
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from trimtab.errors import EXIT_FAILED, InputError, TrimtabError, describe
from trimtab.models.locating import model_suffix
from trimtab.process.progress import printable
from trimtab.runners.container import project_pipeline, run_with_retries, tried
from trimtab.runners.kubeflow import artifacts, interfaces
from trimtab.runners.kubeflow.artifacts import Ending, Origin, Paths
from trimtab.runners.kubeflow.interfaces import Parameters, ParityParameters, ScanParameters
from trimtab.runs.run_folder import RunFolder
from trimtab.spec.graph import step_named
from trimtab.spec.loading import parse_assignments
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location

_UNFILLED = "{{"


def run_task(name: str, executor_input: str, inputs: dict[str, str], outputs: dict[str, str]) -> tuple[int, str]:
    """`executor_input` is Kubeflow's JSON for the task; `inputs` and `outputs` are its artifacts' local paths."""
    request = json.loads(executor_input)
    try:
        kind = interfaces.CHECKS[name].parameters if name in interfaces.CHECKS else Parameters
        given = kind.model_validate(request["inputs"]["parameterValues"])
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"The parameter {detail['loc'][0]} is not valid. {detail['msg']}.") from None
    taken, paths = ({key: Path(path) for key, path in side.items()} for side in (inputs, outputs))
    if isinstance(given, ScanParameters):
        status, message, metadata = _scan(given, taken, paths)
    else:
        assert isinstance(given, Parameters)
        status, message, metadata = _in_a_run(name, given, taken, paths)
    declared = request["outputs"]["artifacts"]
    answer = {
        key: {"artifacts": [{**declared[key]["artifacts"][0], "metadata": values}]} for key, values in metadata.items()
    }
    Location.of(request["outputs"]["outputFile"]).write_json({"artifacts": answer})
    return status, message


def _scan(given: ScanParameters, inputs: Paths, outputs: Paths) -> Ending:
    from trimtab.scans.entry import scan

    target = artifacts.place_of("target", inputs["target"]) if inputs else given.target
    if not target:
        raise InputError("The parameter target is empty. Give a dataset or a model.")
    options = given.model_dump(exclude={"target", "job_id", "retries"})
    result = tried(partial(scan, target, **options), given.retries)
    return artifacts.write_check_outputs(result, outputs, Scrubber())


def _in_a_run(name: str, given: Parameters, inputs: Paths, outputs: Paths) -> Ending:
    data = given.data or os.environ.get("TRIMTAB_DATA")
    overrides = parse_assignments(given.settings)
    with project_pipeline(Path(given.file), given.project, data, overrides, given.retries) as pipeline:
        if isinstance(given, ParityParameters):
            return _parity(pipeline, given, inputs, outputs)
        origins = {key: artifacts.read_origin(key, path) for key, path in inputs.items()}
        open_run = partial(_join_run, pipeline, origins) if origins else partial(_open_run, pipeline, given)
        step, run = step_named(name), tried(open_run, given.retries)
        status, message = run_with_retries(run, step, given.retries)
        return status, message, artifacts.write_outputs(run, step, outputs, given.copy_files)


def _parity(pipeline: Pipeline, given: ParityParameters, inputs: Paths, outputs: Paths) -> Ending:
    from trimtab.runners.parity import check_parity

    run = _join_run(pipeline, {"dataset": artifacts.read_origin("dataset", inputs["dataset"])})
    model = artifacts.place_of("model", inputs["model"]) if "model" in inputs else given.model
    with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        # An artifact's name has no ending, which is what Keras tells its formats by.
        if "model" in inputs and inputs["model"].is_file() and (suffix := model_suffix(Location.of(model))):
            os.symlink(os.path.abspath(model), model := f"{scratch}/model{suffix}")
        subject = model or None, given.loader or None, given.against or None
        check = partial(check_parity, pipeline, *subject, run.store.uri, run_id=run.record.run_id)
        result = tried(check, given.retries)
    return artifacts.write_check_outputs(result, outputs, Scrubber(pipeline.model_dump()))


def _open_run(pipeline: Pipeline, given: Parameters) -> RunFolder:
    store, run_id = given.store or os.environ.get("TRIMTAB_STORE"), given.run_id or given.job_id
    if not store:
        raise InputError("There is no store. Set the parameter `store`, or TRIMTAB_STORE.")
    if _UNFILLED in run_id:
        raise InputError(
            f"Kubeflow did not fill in {run_id}, so all runs would share one id. "
            "Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER straight to the task, with no text around it."
        )
    return RunFolder.open(pipeline, Location.of(store), run_id, _as_of(given))


def _as_of(given: Parameters) -> datetime | None:
    """None is the time that the run id first started."""
    if given.as_of:
        return _time("as_of", given.as_of)
    if given.run_id:
        return None
    if not given.scheduled_at or _UNFILLED in given.scheduled_at:
        print("This Kubeflow server gives no scheduled time, so as_of is the run's start.", file=sys.stderr)
        return None
    scheduled = _time("scheduled_at", given.scheduled_at)
    return scheduled if scheduled.timestamp() > 0 else None  # Some servers give 1970 for a run with no schedule.


def _time(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{name} is '{text}', not a time. Write it as 2026-03-01 or 2026-03-01T03:00:00Z.") from None


def _join_run(pipeline: Pipeline, origins: dict[str, Origin]) -> RunFolder:
    """Steps read the run folder, not the inputs' files. So each input must be what that folder holds now."""
    first = next(iter(origins.values()))
    if first.pipeline != pipeline.name:
        raise InputError(
            f"The inputs are of the pipeline '{first.pipeline}', but `project` is '{pipeline.name}'. "
            "Give every step the same project."
        )
    run = RunFolder.open(pipeline, Location.of(first.store), first.run_id)
    for name, origin in origins.items():
        manifest = run.current(origin.step)
        if manifest is None or manifest.attempt != origin.attempt:
            raise InputError(
                f"The input '{name}' is not the current result of {origin.step} in {run.location}. Give every step "
                "the same project, settings and store volume, and take all inputs from one run."
            )
    return run


def load_environment(folders: str) -> None:
    """As with `envFrom`, each key is a variable and a later source wins."""
    for folder in filter(None, folders.split(":")):
        for file in sorted(Path(folder).iterdir()):
            # Kubernetes keeps its own entries, such as ..data, beside the keys.
            if file.is_file() and b"\0" not in (value := file.read_bytes()):
                os.environ[file.name] = os.fsdecode(value)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m trimtab.runners.kubeflow.task", description=__doc__)
    parser.add_argument("step")
    parser.add_argument("--executor-input", required=True, metavar="JSON")
    for option in ("--input", "--output"):
        parser.add_argument(option, nargs=2, action="append", default=[], metavar=("NAME", "PATH"))
    given = parser.parse_args()
    # As an exception, so that the step stops its processes and its workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        load_environment(os.environ.get(interfaces.ENVIRONMENT_FOLDERS, ""))
        status, message = run_task(given.step, given.executor_input, dict(given.input), dict(given.output))
    except TrimtabError as error:
        status, message = error.exit_status, str(error)
    except OSError as error:
        status, message = EXIT_FAILED, describe(error)
    if message:
        print(printable(Scrubber()(message)), file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
