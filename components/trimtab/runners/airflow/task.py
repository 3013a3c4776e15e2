"""What a step's task does wherever it runs: it makes the step's arguments, and its own state of the step's report."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath
from typing import Any, Self
from urllib.parse import quote

import yaml
from airflow.sdk import Asset, AssetAlias, BaseOperator, BaseOperatorLink, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException
from airflow.sdk.types import DagRunProtocol, TaskInstanceKey
from pydantic import BaseModel, ValidationError

from trimtab.errors import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_PASSED, EXIT_REJECTED, InputError
from trimtab.spec.graph import STEPS, Step


class Report(BaseModel):
    """What `--report` writes, for `trimtab step`, `scan` and `parity`."""

    exit_status: int
    retry: bool
    message: str
    mlflow: dict[str, Any] = {}
    url: str = ""
    check: dict[str, Any] = {}

    @classmethod
    def of(cls, text: str, exit_status: int, account: str) -> Self:
        """A step that was killed, or never started, wrote none. Then `account` says what is known."""
        with suppress(ValidationError):
            return cls.model_validate_json(text)
        retry = exit_status not in (EXIT_BAD_INPUT, EXIT_REJECTED)
        return cls(exit_status=exit_status or EXIT_FAILED, retry=retry, message=account)


class MlflowLink(BaseOperatorLink):
    """Airflow asks for it when the task has ended, passed or not, and keeps the answer."""

    @property
    def name(self) -> str:
        return "MLflow run"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        return operator.mlflow_url if isinstance(operator, StepTask) else ""


class StepTask(BaseOperator):
    # Nothing is a template: SQL, paths and labels may hold `{{`, and Airflow would read a `.yaml` name as a file.
    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()

    def __init__(self, *, step: Step, file: str, options: Sequence[str], model_name: str, **kwargs: Any) -> None:
        """`file` and `options` go to `trimtab step`. `model_name` is the name in the registry."""
        if step.always:
            alias = model_alias(model_name)
            kwargs["trigger_rule"] = "all_done"
            kwargs |= {side: [*(kwargs.get(side) or []), alias] for side in ("inlets", "outlets")}
            self.operator_extra_links = (MlflowLink(),)
        super().__init__(**kwargs)
        self.step, self.file, self.options, self.model_name = step, file, list(options), model_name
        self.mlflow_url = ""

    def run_step(self, arguments: list[str], context: Context) -> Report:
        """Runs `trimtab` with `arguments` and a `--report` option, and waits for it."""
        raise NotImplementedError

    def step_arguments(self, context: Context) -> list[str]:
        return ["step", self.step.name, self.file, *self.run_options(context), *self.options]

    def run_options(self, context: Context) -> list[str]:
        dag_run = context["dag_run"]
        identity = run_id(dag_run, self.task_group.group_id if self.task_group else None)
        return ["--run-id", identity, "--as-of", as_of(dag_run).isoformat()]

    def execute(self, context: Context) -> None:
        if self.step.always and self._pipeline_was_skipped(context):
            raise AirflowSkipException("The pipeline was skipped, so there is nothing to publish.")
        self.conclude(self.run_step(self.step_arguments(context), context), context)

    def conclude(self, report: Report, context: Context) -> None:
        if report.url:
            self.mlflow_url = report.url
            self.log.info("MLflow run: %s", report.url)
        for key, value in (("mlflow", report.mlflow), ("check", report.check)):
            if value:
                context["ti"].xcom_push(key, value)
        if report.exit_status != EXIT_PASSED:
            raise (AirflowException if report.retry else AirflowFailException)(report.message)
        if announce_version(context, self.model_name, report.mlflow):
            self.log.info("New version: %s", report.mlflow["model_uri"])

    def _pipeline_was_skipped(self, context: Context) -> bool:
        """`all_done` starts publish even where a branch in the user's DAG went another way."""
        first = self.task_id.removesuffix(self.step.name) + STEPS[0].name
        ti = context["ti"]
        states = ti.get_task_states(dag_id=ti.dag_id, task_ids=[first], run_ids=[ti.run_id])
        return bool(states.get(ti.run_id, {}).get(first) == "skipped")


class CheckTask(StepTask):
    """`trimtab scan` or `trimtab parity`, by the step's name."""

    # What is checked is often another task's result, so this alone is a template.
    template_fields: Sequence[str] = ("subject",)

    def __init__(self, *, subject: Any, folder: str | None, **kwargs: Any) -> None:
        """`subject` is scan's target or parity's model, and None for a loader. A relative path starts at `folder`."""
        super().__init__(**kwargs)
        self.subject, self.folder = subject, folder

    def step_arguments(self, context: Context) -> list[str]:
        subject = "" if self.subject is None else str(self.subject)
        if subject and self.folder and not re.match(r"[a-z][\w+.-]*:", subject):
            subject = os.path.join(self.folder, os.path.expanduser(subject))
        if self.step.name == "parity":
            model = [f"--model={subject}"] if subject else []
            return ["parity", self.file, *model, *self.run_options(context), *self.options]
        if not subject or subject.startswith("-"):
            raise AirflowFailException(f"The target is '{subject}'. Give a dataset or a model, as a path or a URI.")
        return ["scan", subject, *self.options]


def model_asset(name: str) -> Asset:
    """`name` is the model's in the registry: `tracking.register_as`, or else the pipeline's name."""
    return Asset(name=f"models/{quote(name)}", uri=f"mlflow://models/{quote(name)}")


def model_alias(name: str) -> AssetAlias:
    """Publish's outlet. An Asset there would get an event whenever the task passes, also when it is only run again.

    Airflow ties the Asset to the task only once the first version has been announced through this alias.
    """
    return AssetAlias(name=f"trimtab/{quote(name)}")


def announce_version(context: Context, name: str, mlflow: Mapping[str, Any]) -> bool:
    """Adds an event for the version in `mlflow`, unless it has one. Airflow keeps it only if the task then passes."""
    if mlflow.get("registered_version") is None:
        return False
    alias = model_alias(name)
    # With the MLflow run, since another registry counts its versions from 1 again.
    identity = {key: mlflow[key] for key in ("run_id", "registered_version")}
    if any(identity.items() <= (event.extra or {}).items() for event in context["inlet_events"][alias]):
        return False
    extra = {**identity, "model_uri": mlflow["model_uri"], "promoted": mlflow["promoted"]}
    context["outlet_events"][alias].add(model_asset(name), extra=extra)
    return True


def as_of(dag_run: DagRunProtocol) -> datetime:
    """Made only of what is fixed when the run is created, so that a retried or cleared task gets the same time."""
    # A run that is triggered for a past date gets an interval around the present, which is not its own period.
    if dag_run.data_interval_end and dag_run.data_interval_start == dag_run.logical_date:
        return dag_run.data_interval_end
    return dag_run.logical_date or dag_run.run_after


def run_id(dag_run: DagRunProtocol, group_id: str | None) -> str:
    """Airflow's own id is not enough: two DAGs on one schedule have the same, and so do two groups in one DAG."""
    return ".".join(filter(None, [dag_run.dag_id, group_id, dag_run.run_id]))


class _Dumper(yaml.SafeDumper):
    """Quotes all text, so that none is read back as a number, a date or a mapping."""


_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))
_Dumper.add_representer(str, _Dumper.yaml_multi_representers[str])
_Dumper.add_multi_representer(PurePath, lambda dumper, path: dumper.represent_data(os.fspath(path)))
_Dumper.add_multi_representer(datetime, yaml.SafeDumper.represent_datetime)  # Such as pendulum's.
_Dumper.ignore_aliases = lambda *_: True  # type: ignore[method-assign]


def set_options(overrides: Mapping[str, Any]) -> list[str]:
    """`--set` options that `parse_assignments` turns back into `overrides`."""
    options = []
    for key, value in overrides.items():
        try:
            # Inside a list, or a lone value would be followed by an end-of-document mark.
            text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf)
        except yaml.YAMLError:
            raise InputError(
                f"overrides: {key} is not a plain value. Use text, numbers, dates, lists and mappings."
            ) from None
        options += ["--set", f"{key}={text.strip()[1:-1]}"]
    return options
