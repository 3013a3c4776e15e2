"""The steps as Kubeflow container components."""

import inspect
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kfp import dsl

from trimtab.errors import InputError
from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow.interfaces import INTERFACES, PRODUCTS, Parameters, parameter_names
from trimtab.runners.kubeflow.pods import place
from trimtab.spec.graph import Step, step_named
from trimtab.spec.loading import load_pipeline, parse_assignments
from trimtab.store.packing import pack_project

_REQUIRED = ("project", "job_id")
# Kubeflow, Argo and Kubernetes each rewrite one of these in a container's arguments.
_REWRITTEN = re.compile(r"\{\{|\$[($]")


class Steps:
    """Adds the steps of one pipeline file to a Kubeflow pipeline. `settings` are KEY=VALUE, as for `--set`."""

    def __init__(self, file: str | os.PathLike[str], deployment: Deployment, settings: Sequence[str] = ()) -> None:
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
        self.pipeline, self.project = load_pipeline(file, overrides), pack_project(file, overrides)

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
        defaults = {key: value for key, value in known.items() if key in parameter_names(step)}
        task = component(step, self.deployment)(**{**defaults, **inputs})
        # Kubeflow's cache cannot see that the source changed. The run folder reuses what is still valid.
        task.set_caching_options(False)
        place(task, name, self.pipeline.kubernetes.for_step(name), self.deployment)
        return task


def component(step: Step, deployment: Deployment) -> Any:
    """kfp reads a component from a function's signature and docstring, so both are made from the interface."""
    interface, fields = INTERFACES[step.name], {name: Parameters.model_fields[name] for name in parameter_names(step)}
    types = {name: dsl.Input[getattr(dsl, PRODUCTS[name].type)] for name in interface.takes}
    types |= {name: dsl.Output[getattr(dsl, kind)] for name, kind in interface.outputs.items()}
    artifacts = list(types)
    types |= {name: list if name == "settings" else field.annotation for name, field in fields.items()}
    defaults = {name: field.default for name, field in fields.items() if name not in _REQUIRED}

    def container(*channels: Any) -> Any:
        arguments = [step.name, "--executor-input", dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER]
        for name, channel in zip(artifacts, channels, strict=False):
            arguments += ["--input" if name in interface.takes else "--output", name, channel.path]
        return dsl.ContainerSpec(deployment.image(step), ["python", "-m", "trimtab.runners.kubeflow.task"], arguments)

    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [inspect.Parameter(n, kind, default=defaults.get(n, empty), annotation=t) for n, t in types.items()]
    container.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    container.__name__ = "trimtab_" + step.name.replace("-", "_")
    described = "".join(f"\n    {name}: {field.description}" for name, field in fields.items())
    container.__doc__ = f"{interface.description}\n\nArgs:{described}"
    return dsl.container_component(container)
