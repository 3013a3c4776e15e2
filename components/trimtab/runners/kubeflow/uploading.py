"""Brings a Kubeflow Pipelines server in line with a pipeline file: a version, and a recurring run.

It uses kfp's API client, not `kfp.Client`, which can take a host and credentials from files that nobody named.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kfp_server_api as api  # type: ignore[import-not-found]
import urllib3

from trimtab.errors import InputError, StepFailed
from trimtab.runners.kubeflow.components import Steps, kubeflow_name, pipeline_yaml
from trimtab.store.json_values import digest

TOKEN_VARIABLE = "TRIMTAB_KUBEFLOW_TOKEN"
_OURS = "Kept by trimtab kubeflow upload."
_TIMEOUT_SECONDS = 60
_EQUALS = 1

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_ENDS_ON_SEVEN = re.compile(r"(?:([0-7])-)?7(?:/([1-9]))?")


@dataclass(frozen=True)
class Server:
    host: str
    namespace: str | None = None
    """The profile, on a multi-user server."""
    service_account: str | None = None
    """For the recurring run's pods. The server must allow it. Default: the server's choice."""


def upload(steps: Steps, server: Server, say: Callable[[str], None]) -> None:
    """Doing it again changes nothing, and finishes what an interrupted upload left."""
    if not re.fullmatch(r"https?://[^/@\s?#]+(/[^\s?#]*)?", server.host):
        raise InputError(
            "--host must be the URL of Kubeflow Pipelines, such as http://localhost:8080, with no user or password. "
            f"A token goes in {TOKEN_VARIABLE}."
        )
    compiled, name, schedule = pipeline_yaml(steps), steps.pipeline.name, steps.pipeline.schedule
    session = _Session(server, say)
    version = session.version(name, compiled)
    session.schedule(name, version, kubeflow_cron(schedule) if schedule else None)


class _Session:
    def __init__(self, server: Server, say: Callable[[str], None]) -> None:
        self._server, self._say = server, say
        configuration = api.Configuration(host=server.host.rstrip("/"))
        configuration.ssl_ca_cert = os.environ.get("SSL_CERT_FILE")
        self._client = api.ApiClient(configuration)
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            if not re.fullmatch(r"[!-~]+", token):
                raise InputError(f"{TOKEN_VARIABLE} holds spaces or unusual characters. Set it to the token alone.")
            self._client.set_default_header("Authorization", f"Bearer {token}")

    def version(self, name: str, compiled: str) -> Any:
        """A version is named after its content, so the same text is never uploaded twice."""
        pipelines, namespace = api.PipelineServiceApi(self._client), self._server.namespace
        found = self._call(pipelines.pipeline_service_list_pipelines, filter=_named(name), namespace=namespace)
        new = api.V2beta1Pipeline(name=kubeflow_name(name), display_name=name, namespace=namespace)
        pipeline = (found.pipelines or [self._call(pipelines.pipeline_service_create_pipeline, new)])[0]
        label = f"{kubeflow_name(name)}-{digest(compiled)[:12]}"
        found = self._call(
            pipelines.pipeline_service_list_pipeline_versions, pipeline.pipeline_id, filter=_named(label)
        )
        if found.pipeline_versions:
            self._say(f"Version {label} is there already.")
            return found.pipeline_versions[0]
        with tempfile.TemporaryDirectory(prefix="trimtab-") as folder:
            file = Path(folder, "pipeline.yaml")
            file.write_text(compiled)
            send = api.PipelineUploadServiceApi(self._client).upload_pipeline_version
            version = self._call(send, str(file), name=label, pipelineid=pipeline.pipeline_id)
        self._say(f"Uploaded version {label}.")
        return version

    def schedule(self, name: str, version: Any, cron: str | None) -> None:
        """A recurring run cannot be edited. The new one is made first, so that a refusal leaves the old one."""
        runs, experiment_id = api.RecurringRunServiceApi(self._client), self._experiment(name)
        found = self._call(
            runs.recurring_run_service_list_recurring_runs,
            experiment_id=experiment_id,
            filter=_named(name),
            page_size=100,
        )
        ours = [run for run in found.recurring_runs or [] if (run.description or "").startswith(_OURS)]
        account = self._server.service_account
        description = f"{_OURS} Settings {digest([version.pipeline_version_id, cron, account])[:12]}."
        kept = next((run for run in ours if run.description == description), None)
        is_paused = any(run.status == "DISABLED" for run in ([kept] if kept else ours))
        state = " It stays disabled." if is_paused else ""
        if kept:
            self._say(f"The recurring run {name} is up to date.{state}")
        elif cron:
            new = api.V2beta1RecurringRun(
                display_name=name,
                description=description,
                experiment_id=experiment_id,
                pipeline_version_reference=api.V2beta1PipelineVersionReference(
                    pipeline_id=version.pipeline_id, pipeline_version_id=version.pipeline_version_id
                ),
                runtime_config=api.V2beta1RuntimeConfig(parameters={}),
                trigger=api.V2beta1Trigger(cron_schedule=api.V2beta1CronSchedule(cron=cron)),
                no_catchup=True,
                max_concurrency=1,
                mode="DISABLE" if is_paused else "ENABLE",
                service_account=account,
            )
            self._call(runs.recurring_run_service_create_recurring_run, new)
            self._say(f"Made the recurring run {name}, at '{cron}' (seconds first).{state}")
        else:
            self._say("The pipeline file has no schedule, so there is no recurring run.")
        for run in ours:
            if run is not kept:
                self._call(runs.recurring_run_service_delete_recurring_run, run.recurring_run_id)
                self._say(f"Removed the earlier recurring run {run.recurring_run_id}.")

    def _experiment(self, name: str) -> str:
        experiments, namespace = api.ExperimentServiceApi(self._client), self._server.namespace
        found = self._call(experiments.experiment_service_list_experiments, filter=_named(name), namespace=namespace)
        new = api.V2beta1Experiment(display_name=name, namespace=namespace)
        experiment = (found.experiments or [self._call(experiments.experiment_service_create_experiment, new)])[0]
        return str(experiment.experiment_id)

    def _call(self, method: Any, *arguments: Any, **options: Any) -> Any:
        host, given = self._server.host, {name: value for name, value in options.items() if value is not None}
        try:
            answer, _, headers = getattr(method.__self__, f"{method.__name__}_with_http_info")(
                *arguments, **given, _request_timeout=_TIMEOUT_SECONDS
            )
        except api.ApiException as error:
            raise _refusal(host, error) from None
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", None) or error
            raise StepFailed(f"Cannot reach Kubeflow at {host}: {reason}. Check --host, and upload again.") from None
        # The client would read a login page as an empty list.
        if "html" in headers.get("Content-Type", ""):
            raise InputError(f"{host} answered with a web page, not the API. Check --host, and set {TOKEN_VARIABLE}.")
        return answer


def _named(name: str) -> str:
    return json.dumps({"predicates": [{"operation": _EQUALS, "key": "display_name", "stringValue": name}]})


def _refusal(host: str, error: Any) -> Exception:
    try:
        body = json.loads(error.body)
        reason = body.get("message") or body.get("error_message") or error.reason
    except (AttributeError, TypeError, ValueError):
        reason = error.reason
    said = f"Kubeflow at {host} answered {error.status}: {str(reason)[:500].rstrip('.')}."
    if error.status in (401, 403):
        return InputError(f"{said} Check {TOKEN_VARIABLE}, --namespace and --service-account.")
    if 400 <= error.status < 500:
        return InputError(f"{said} Check --host, --namespace and the file's schedule.")
    return StepFailed(f"{said} Upload again.")


def kubeflow_cron(schedule: str) -> str:
    """Kubeflow's first field is seconds, so it would read `0 3 * * *` as three minutes past every hour."""
    *fields, weekdays = _NAMED.get(schedule, schedule).split()
    return " ".join(["0", *fields, ",".join(map(_sunday_as_zero, weekdays.split(",")))])


def _sunday_as_zero(days: str) -> str:
    found = _ENDS_ON_SEVEN.fullmatch(days)
    if not found:
        return days
    return ",".join(str(day) for day in sorted({day % 7 for day in range(int(found[1] or 7), 8, int(found[2] or 1))}))
