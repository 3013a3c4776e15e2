"""The steps and the checks that stand alone as Kubeflow components, and a pipeline file as a pipeline of them."""

import inspect
import os
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from kfp import compiler, dsl
from kfp.dsl.pipeline_channel import PipelineArtifactChannel
from pydantic.fields import FieldInfo

from trimtab.errors import InputError
from trimtab.runners.deployment import SCAN, Deployment
from trimtab.runners.kubeflow import interfaces
from trimtab.runners.kubeflow.interfaces import Parameters
from trimtab.runners.kubeflow.placing import place
from trimtab.spec.graph import STEPS, Step, step_named
from trimtab.spec.kubernetes import Pod
from trimtab.spec.loading import load_pipeline, parse_assignments
from trimtab.store.packing import MOST_FOR_KUBEFLOW, pack_project

_REQUIRED = ("project", "job_id", "target")
# Kubeflow, Argo and Kubernetes each rewrite one of these in a container's arguments.
_REWRITTEN = re.compile(r"\{\{|\$[($]")


class Steps:
    """Adds the steps of one pipeline file to a Kubeflow pipeline. `settings` are KEY=VALUE, as for `--set`."""

    def __init__(
        self,
        file: str | os.PathLike[str],
        deployment: Deployment,
        settings: Sequence[str] = (),
        store: str | None = None,
    ) -> None:
        """`store` is the runs' own, as this machine reaches it. Large assets and projects are sent there."""
        self.file_name, self.deployment, self.settings = Path(file).name, deployment, list(settings)
        if found := _REWRITTEN.search(self.file_name):
            raise InputError(f"Kubeflow would rewrite the '{found[0]}' in the name {self.file_name}. Rename the file.")
        for setting in self.settings:
            if found := _REWRITTEN.search(setting):
                raise InputError(
                    f"--set {setting.partition('=')[0]}: Kubeflow would rewrite the '{found[0]}' in it. "
                    "Put this value in the pipeline file, which travels packed."
                )
        overrides = parse_assignments(self.settings)
        self._pack = partial(pack_project, file, overrides, store=store, most_characters=MOST_FOR_KUBEFLOW)
        self.pipeline, self.project = load_pipeline(file, overrides), self._pack()

    def task(self, name: str, **inputs: Any) -> dsl.PipelineTask:
        """Call it inside a `dsl.pipeline`, with the step's input artifacts and any parameters to change."""
        step = step_named(name)
        known = {
            "project": self.project,
            "file": self.file_name,
            "settings": self.settings,
            # The server fills these two in only where one is a task's whole argument.
            "job_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER,
            "scheduled_at": dsl.PIPELINE_JOB_SCHEDULE_TIME_UTC_PLACEHOLDER,
        }
        defaults = {key: value for key, value in known.items() if key in interfaces.parameter_names(step)}
        task = component(step, self.deployment)(**{**defaults, **inputs})
        return _placed(task, name, self.pipeline.kubernetes.for_step(name), self.deployment)

    def parity_of(self, dataset: Any, model: Any = None, loader: str | None = None, **inputs: Any) -> dsl.PipelineTask:
        """`trimtab parity` on materialize's `dataset`. `model` is a path, a URI or any task's output.

        The file of a `loader` is packed with the project. The pod has the settings of the parity step.
        """
        if (model is None) == (loader is None):
            raise InputError("Give parity_of either model= or loader=.")
        project = self._pack([loader]) if loader else self.project
        given = {"project": project, "file": self.file_name, "settings": self.settings, "dataset": dataset}
        given |= {"loader": loader} if loader else {"model": model}
        name = "parity-of-artifact" if isinstance(model, PipelineArtifactChannel) else "parity-of"
        task = check_component(name, self.deployment)(**{**given, **inputs})
        return _placed(task, "parity", self.pipeline.kubernetes.for_step("parity"), self.deployment)


def scan_task(deployment: Deployment, target: Any, **inputs: Any) -> dsl.PipelineTask:
    """`trimtab scan`, inside a `dsl.pipeline`. `target` is a path, a URI or any task's output."""
    if isinstance(target, PipelineArtifactChannel):
        task = check_component("scan-artifact", deployment)(target=target, **inputs)
    else:
        task = check_component("scan", deployment)(target=target, job_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **inputs)
    return _placed(task, "scan", Pod(), deployment)


def _placed(task: dsl.PipelineTask, name: str, pod: Pod, deployment: Deployment) -> dsl.PipelineTask:
    # Kubeflow's cache cannot see that the source changed. The run folder reuses what is still valid.
    task.set_caching_options(False)
    place(task, name, pod, deployment)
    return task


def component(step: Step, deployment: Deployment) -> Any:
    fields = {name: Parameters.model_fields[name] for name in interfaces.parameter_names(step)}
    takes: dict[str, str] = {name: interfaces.PRODUCTS[name].type for name in step.takes}
    return _component(step.name, step.description, takes, interfaces.outputs_of(step), fields, deployment.image(step))


def check_component(name: str, deployment: Deployment) -> Any:
    check = interfaces.CHECKS[name]
    fields = {key: check.parameters.model_fields[key] for key in check.names}
    return _component(name, check.description, check.takes, interfaces.CHECK_OUTPUTS, fields, deployment.image(SCAN))


def _component(
    name: str, description: str, takes: dict[str, str], gives: dict[str, str], fields: dict[str, FieldInfo], image: str
) -> Any:
    """kfp reads a component from a function's signature and docstring, so both are made here."""
    types = {key: dsl.Input[getattr(dsl, kind)] for key, kind in takes.items()}
    types |= {key: dsl.Output[getattr(dsl, kind)] for key, kind in gives.items()}
    artifacts = list(types)
    types |= {key: list if field.annotation == list[str] else field.annotation for key, field in fields.items()}
    defaults = {key: field.default for key, field in fields.items() if key not in _REQUIRED}

    def container(*channels: Any) -> Any:
        arguments = [name, "--executor-input", dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER]
        for key, channel in zip(artifacts, channels, strict=False):
            arguments += ["--input" if key in takes else "--output", key, channel.path]
        return dsl.ContainerSpec(image, ["python", "-m", "trimtab.runners.kubeflow.task"], arguments)

    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [inspect.Parameter(n, kind, default=defaults.get(n, empty), annotation=t) for n, t in types.items()]
    container.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    container.__name__ = "trimtab_" + name.replace("-", "_")
    described = "".join(f"\n    {key}: {field.description}" for key, field in fields.items())
    container.__doc__ = f"{description}\n\nArgs:{described}"
    return dsl.container_component(container)


def kubeflow_name(name: str) -> str:
    """Kubeflow takes lower-case letters, digits and single hyphens."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def whole_pipeline(steps: Steps) -> Any:
    """Publish is the exit task, which runs however the others end, and so can take none of their outputs.

    An exit task's failure does not fail the run. So publish is also the last of the others, and the exit task then
    finds its work done.
    """

    # The project is a parameter, and not each task's constant, so that the workflow holds it once.
    def run(run_id: str = "", as_of: str = "", settings: list = steps.settings, project: str = steps.project) -> None:  # type: ignore[type-arg]
        shared = {"run_id": run_id, "as_of": as_of, "settings": settings, "project": project, "copy_files": False}
        tasks: dict[str, Any] = {}
        products: dict[str, Any] = {}

        def add(step: Step) -> Any:
            inputs = {name: value for name, value in shared.items() if name in interfaces.parameter_names(step)}
            task = steps.task(step.name, **inputs, **{name: products[name] for name in step.takes})
            if step.product:
                products[step.product.name] = task.outputs[step.product.name]
            return task

        (last,) = (step for step in STEPS if step.always)
        with dsl.ExitHandler(add(last), name="steps"):
            for step in STEPS:
                tasks[step.name] = add(step).after(*(tasks[name] for name in step.after))

    names = ("run_id", "as_of", "settings", "project")
    described = "".join(f"\n    {name}: {Parameters.model_fields[name].description}" for name in names)
    run.__doc__ = f"From a Spark table to a validated Keras model in MLflow.\n\nArgs:{described}"
    return dsl.pipeline(run, name=kubeflow_name(steps.pipeline.name))


def pipeline_yaml(steps: Steps) -> str:
    """The same files, settings and releases give the same text."""
    return _compiled(whole_pipeline(steps))


def component_yamls(deployment: Deployment) -> dict[str, str]:
    """Each component's YAML, by file name."""
    definitions = {step.name: component(step, deployment) for step in STEPS}
    definitions |= {name: check_component(name, deployment) for name in interfaces.CHECKS}
    return {f"{name}.yaml": _compiled(definition) for name, definition in definitions.items()}


def _compiled(definition: Any) -> str:
    with tempfile.TemporaryDirectory(prefix="trimtab-") as folder:
        file = Path(folder, "compiled.yaml")
        compiler.Compiler().compile(definition, str(file))
        return file.read_text()
