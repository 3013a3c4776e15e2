"""The step graph as Airflow tasks."""

import os
import sys
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, CronTriggerTimetable, TaskGroup

from trimtab.errors import InputError
from trimtab.runners.airflow.arguments import set_options
from trimtab.runners.airflow.process_task import TrimtabProcessOperator
from trimtab.runners.airflow.task import StepTask
from trimtab.runners.deployment import Deployment
from trimtab.spec.graph import STEPS, Step
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline

PathText = str | os.PathLike[str]

_RETRIES = {"retries": 2, "retry_delay": timedelta(seconds=30)}


def pipeline_dag(
    file: PathText,
    *,
    deployment: Deployment | None = None,
    overrides: Mapping[str, Any] | None = None,
    store: PathText | None = None,
    data: PathText | None = None,
    python: PathText | None = None,
    task_args: Mapping[str, Any] | None = None,
    **dag_args: Any,
) -> DAG:
    """A DAG with the file's name and schedule and a task for each step. `dag_args` go to `DAG`, and win.

    A relative `file` starts at the calling DAG file. With `deployment` each step is a pod; without, a process of
    `python`. `overrides`, `store` and `data` are `trimtab step`'s --set, --store and --data. `task_args` go to
    every operator.
    """
    caller = _calling_file()
    path = caller.parent / file
    pipeline = load_pipeline(path, overrides)
    defaults = {
        "dag_id": pipeline.name,
        # Spelled out, since a bare cron string would take its zone and its meaning from Airflow's settings.
        "schedule": pipeline.schedule and CronTriggerTimetable(pipeline.schedule, timezone="UTC"),
        "catchup": False,
        "max_active_runs": 1,
        "tags": ["trimtab"],
        "description": f"Trains and checks the model {_model_name(pipeline)}.",
    }
    dag_args = defaults | dag_args
    make_task = _task_maker(path, pipeline, deployment, overrides or {}, store, data, python)
    with DAG(**dag_args) as dag:
        dag.fileloc = str(caller)
        _add_tasks(make_task, task_args or {}, dag.task_group)
    return dag


def pipeline_group(
    file: PathText,
    *,
    deployment: Deployment | None = None,
    overrides: Mapping[str, Any] | None = None,
    store: PathText | None = None,
    data: PathText | None = None,
    python: PathText | None = None,
    task_args: Mapping[str, Any] | None = None,
    **group_args: Any,
) -> TaskGroup:
    """The tasks of `pipeline_dag` in the DAG being defined, whose schedule holds. `group_args` go to `TaskGroup`."""
    path = _calling_file().parent / file
    pipeline = load_pipeline(path, overrides)
    make_task = _task_maker(path, pipeline, deployment, overrides or {}, store, data, python)
    group_args.setdefault("group_id", pipeline.name.replace(".", "_"))
    with TaskGroup(**group_args) as group:
        _add_tasks(make_task, task_args or {}, group)
    return group


def _calling_file() -> Path:
    """Airflow's processes have no working folder that a DAG could count on."""
    return Path(sys._getframe(2).f_code.co_filename).absolute()


def _model_name(pipeline: Pipeline) -> str:
    return pipeline.tracking.register_as or pipeline.name


def _task_maker(
    path: Path,
    pipeline: Pipeline,
    deployment: Deployment | None,
    overrides: Mapping[str, Any],
    store: PathText | None,
    data: PathText | None,
    python: PathText | None,
) -> Callable[..., StepTask]:
    if deployment is None and store is None:
        store = os.environ.get("TRIMTAB_STORE") or pipeline.folder / ".trimtab"
    options = set_options(overrides)
    for option, place in (("--store", store), ("--data", data)):
        if place is not None:
            options += [option, os.fspath(place) if deployment else pipeline.resolve(os.fspath(place))]
    shared: dict[str, Any] = {"options": options, "model_name": _model_name(pipeline)}
    if deployment is None:
        return partial(TrimtabProcessOperator, file=str(path), python=os.fspath(python or sys.executable), **shared)
    if python is not None:
        raise InputError("python= is for steps that run as processes, and deployment= runs them as pods. Keep one.")

    # Only here: the Kubernetes client and Arrow take seconds to import, each time that Airflow parses the DAG.
    from trimtab.runners.airflow.pod_task import TrimtabPodOperator
    from trimtab.store.packing import pack_project

    shared |= {"file": path.name, "deployment": deployment, "project": pack_project(path, overrides)}

    def make_pod_task(step: Step, **task_args: Any) -> StepTask:
        task_args.setdefault("name", f"{pipeline.name[:40]}-{step.name}")
        return TrimtabPodOperator(step=step, settings=pipeline.kubernetes.for_step(step.name), **shared, **task_args)

    return make_pod_task


def _add_tasks(make_task: Callable[..., StepTask], task_args: Mapping[str, Any], group: TaskGroup) -> None:
    """Publish is the only leaf and ends as the run did, so its state is the DAG run's."""
    inherited = {*group.dag.default_args, *group.default_args}
    arguments = {**{key: value for key, value in _RETRIES.items() if key not in inherited}, **task_args}
    tasks: dict[str, StepTask] = {}
    for step in STEPS:
        tasks[step.name] = make_task(step=step, task_id=step.name, dag=group.dag, **arguments)
        tasks[step.name].set_upstream([tasks[name] for name in step.after])
