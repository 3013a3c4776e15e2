"""The step graph, and the checks that stand alone, as Airflow tasks."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, CronTriggerTimetable, TaskGroup

from trimtab.errors import InputError
from trimtab.runners.airflow.process_task import TrimtabCheckOperator, TrimtabProcessOperator
from trimtab.runners.airflow.task import StepTask, set_options
from trimtab.runners.deployment import SCAN, Deployment
from trimtab.spec.graph import STEPS, Step, step_named
from trimtab.spec.kubernetes import Pod
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.pods import NO_SIDECAR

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
    every operator. On one machine, a relative `store` or `data` starts at the pipeline file's folder; pods take the
    release's by default. Unless `task_args` or `default_args` says otherwise, a task has 2 retries, 30 s apart.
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
        "description": f"Trains and checks the model {pipeline.model_name}.",
    }
    overrides = _unscheduled(pipeline, overrides) if "schedule" in dag_args else overrides or {}
    dag_args = defaults | dag_args
    make_task = _task_maker(path, pipeline, deployment, overrides, store, data, python)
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
    make_task = _task_maker(path, pipeline, deployment, _unscheduled(pipeline, overrides), store, data, python)
    group_args.setdefault("group_id", pipeline.name.replace(".", "_"))
    with TaskGroup(**group_args) as group:
        _add_tasks(make_task, task_args or {}, group)
    return group


def parity_group(
    file: PathText,
    *,
    model: Any = None,
    loader: str | None = None,
    against: str | None = None,
    deployment: Deployment | None = None,
    overrides: Mapping[str, Any] | None = None,
    store: PathText | None = None,
    data: PathText | None = None,
    python: PathText | None = None,
    task_args: Mapping[str, Any] | None = None,
    **group_args: Any,
) -> TaskGroup:
    """`trimtab parity` as two tasks, since no image has both Spark and TensorFlow. The rest is as in `pipeline_group`.

    `model` may be a template or a task's result. A relative `model` or `loader` starts at the pipeline file's folder.
    """
    if (model is None) == (loader is None):
        raise InputError("Give parity_group either model= or loader=.")
    path = _calling_file().parent / file
    pipeline = load_pipeline(path, overrides)
    make_task = _task_maker(
        path, pipeline, deployment, overrides or {}, store, data, python, [loader] if loader else []
    )
    if loader and not deployment and (place := loader.rpartition(":")[0]).endswith(".py"):
        loader = pipeline.resolve(place) + loader.removeprefix(place)
    options = [f"--{name}={value}" for name, value in (("loader", loader), ("against", against)) if value]
    group_args.setdefault("group_id", pipeline.name.replace(".", "_") + "_parity")
    with TaskGroup(**group_args) as group:
        arguments = {"dag": group.dag, **_with_retries(task_args or {}, group)}
        first = make_task(step=STEPS[0], task_id=STEPS[0].name, **arguments)
        check = {"subject": model, "folder": None if deployment else str(pipeline.folder), "more_options": options}
        make_task(step=step_named("parity"), task_id="parity", **check, **arguments).set_upstream(first)
    return group


def scan_task(
    target: Any,
    *,
    columns: Sequence[str] = (),
    allow_nulls: bool = False,
    data: PathText | None = None,
    code: PathText | None = None,
    trust: bool = False,
    store: PathText | None = None,
    deployment: Deployment | None = None,
    python: PathText | None = None,
    **task_args: Any,
) -> StepTask:
    """`trimtab scan` as a task of the DAG being defined. `task_args` go to the operator.

    `target` may be a template or a task's result. On one machine, a relative path starts at the calling DAG file.
    For a pod, give a URI or a path under /store. The task has the DAG's retries.
    """
    folder = None if deployment else str(_calling_file().parent)
    options = [f"--column={name}" for name in ([columns] if isinstance(columns, str) else columns)]
    options += ["--allow-nulls"] * allow_nulls + ["--trust"] * trust
    for option, place in (("data", data), ("code", code), ("store", store)):
        if text := place and os.fspath(place):
            options.append(
                f"--{option}={text if '://' in text else os.path.join(folder or '', os.path.expanduser(text))}"
            )
    given = {"task_id": "scan", "step": SCAN, "file": "", "model_name": "", "options": options, **task_args}
    if deployment is None:
        return TrimtabCheckOperator(subject=target, folder=folder, python=os.fspath(python or sys.executable), **given)
    _refuse_python(python)
    from trimtab.runners.airflow.pod_task import TrimtabCheckPodOperator

    pod: dict[str, Any] = {"name": "trimtab-scan", "deployment": deployment, "settings": Pod(), "project": ""}
    return TrimtabCheckPodOperator(subject=target, folder=None, **pod | given)


def _unscheduled(pipeline: Pipeline, overrides: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """For a DAG with a schedule of its own. By the file's, the metrics would report runs as missed."""
    return {**(overrides or {}), **({"schedule": None} if pipeline.schedule else {})}


def _refuse_python(python: PathText | None) -> None:
    if python is not None:
        raise InputError("python= is for steps that run as processes, and deployment= runs them as pods. Keep one.")


def _calling_file() -> Path:
    """Airflow's processes have no working folder that a DAG could count on."""
    return Path(sys._getframe(2).f_code.co_filename).absolute()


def _task_maker(
    path: Path,
    pipeline: Pipeline,
    deployment: Deployment | None,
    overrides: Mapping[str, Any],
    store: PathText | None,
    data: PathText | None,
    python: PathText | None,
    loaders: Sequence[str] = (),
) -> Callable[..., StepTask]:
    """With `subject`, what it makes is a `CheckTask`."""
    if deployment is None and store is None:
        store = pipeline.default_store
    options = set_options(overrides)
    for option, place in (("--store", store), ("--data", data)):
        if place is not None:
            options += [option, os.fspath(place) if deployment else pipeline.resolve(os.fspath(place))]
    shared: dict[str, Any] = {"model_name": pipeline.model_name}
    kinds: tuple[type[StepTask], type[StepTask]] = TrimtabProcessOperator, TrimtabCheckOperator
    if deployment is None:
        shared |= {"file": str(path), "python": os.fspath(python or sys.executable)}
    else:
        _refuse_python(python)
        # Only here: the Kubernetes client and Arrow take seconds to import, each time that Airflow parses the DAG.
        from trimtab.runners.airflow.pod_task import TrimtabCheckPodOperator, TrimtabPodOperator
        from trimtab.store.packing import pack_project

        kinds = TrimtabPodOperator, TrimtabCheckPodOperator
        # A path is the pods' own. Assets are sent when a task runs, and not each time that Airflow parses the DAG.
        pack = partial(pack_project, path, overrides, loaders, str(store) if "://" in str(store) else None)
        shared |= {"file": path.name, "deployment": deployment, "project": pack(sends=False), "send_assets": pack}

    def make_task(step: Step, more_options: Sequence[str] = (), **task_args: Any) -> StepTask:
        if deployment:
            task_args.setdefault("name", f"{pipeline.name[:40]}-{step.name}")
            task_args["settings"] = pipeline.kubernetes.for_step(step.name)
            has_executors = step.needs == "spark" and (pipeline.spark.master or "").startswith("k8s://")
            if has_executors:  # They have no sidecar, so one would refuse their calls.
                task_args["settings"] = task_args["settings"].under(Pod(labels=NO_SIDECAR))
            hands_over = pipeline.hands_over(step) and "subject" not in task_args
            task_args["starts_pods"] = step.name == "train" or hands_over or has_executors
        return kinds["subject" in task_args](step=step, options=[*options, *more_options], **shared, **task_args)

    return make_task


def _with_retries(task_args: Mapping[str, Any], group: TaskGroup) -> dict[str, Any]:
    inherited = {*group.dag.default_args, *group.default_args}
    return {**{key: value for key, value in _RETRIES.items() if key not in inherited}, **task_args}


def _add_tasks(make_task: Callable[..., StepTask], task_args: Mapping[str, Any], group: TaskGroup) -> None:
    """Publish is the only leaf and ends as the run did, so its state is the DAG run's."""
    arguments = _with_retries(task_args, group)
    tasks: dict[str, StepTask] = {}
    for step in STEPS:
        tasks[step.name] = make_task(step=step, task_id=step.name, dag=group.dag, **arguments)
        tasks[step.name].set_upstream([tasks[name] for name in step.after])
