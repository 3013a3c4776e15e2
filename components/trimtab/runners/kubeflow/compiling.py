"""A pipeline file as a Kubeflow pipeline, and both it and the components as YAML."""

import re
import tempfile
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow.components import Steps, check_component, component
from trimtab.runners.kubeflow.interfaces import CHECKS, Parameters, parameter_names
from trimtab.spec.graph import STEPS, Step


def kubeflow_name(name: str) -> str:
    """Kubeflow takes lower-case letters, digits and single hyphens."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def whole_pipeline(steps: Steps) -> Any:
    """Publish is the exit task: it runs however the others end, and so can take none of their outputs."""

    # The project is a parameter, and not each task's constant, so that the workflow holds it once.
    def run(run_id: str = "", as_of: str = "", settings: list = steps.settings, project: str = steps.project) -> None:  # type: ignore[type-arg]
        shared = {"run_id": run_id, "as_of": as_of, "settings": settings, "project": project, "copy_files": False}
        tasks: dict[str, Any] = {}
        products: dict[str, Any] = {}

        def add(step: Step) -> Any:
            inputs = {name: value for name, value in shared.items() if name in parameter_names(step)}
            task = steps.task(step.name, **inputs, **{name: products[name] for name in step.takes})
            if step.product:
                products[step.product.name] = task.outputs[step.product.name]
            return task

        (last,) = (step for step in STEPS if step.always)
        with dsl.ExitHandler(add(last), name="steps"):
            for step in STEPS:
                if not step.always:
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
    definitions |= {name: check_component(name, deployment) for name in CHECKS}
    return {f"{name}.yaml": _compiled(definition) for name, definition in definitions.items()}


def _compiled(definition: Any) -> str:
    with tempfile.TemporaryDirectory(prefix="trimtab-") as folder:
        file = Path(folder, "compiled.yaml")
        compiler.Compiler().compile(definition, str(file))
        return file.read_text()
