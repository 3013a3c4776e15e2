"""A step as a pod, as the Helm chart's release expects it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.utils.pod_manager import PodNotFoundException
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.log import mask_secret
from kubernetes.client import ApiException

from trimtab.errors import EXIT_FAILED, InputError
from trimtab.runners.airflow.task import CheckTask, Report, StepTask
from trimtab.runners.deployment import Deployment
from trimtab.spec import pods
from trimtab.spec.graph import Step
from trimtab.spec.kubernetes import Pod

_DEFAULTS: dict[str, Any] = {
    # A node may have to start first, and then pull gigabytes.
    "startup_timeout_seconds": 1800,
    "startup_check_interval_seconds": 2,
    "log_pod_spec_on_failure": False,
    "container_name_log_prefix_enabled": False,
    # Or a task that defers would show no log until its pod ends.
    "logging_interval": 30,
}
# The report is read from the ended pod, with no sidecar.
_FIXED = {"do_xcom_push": False, "termination_message_policy": "FallbackToLogsOnError"}

CONTAINER = "base"
"""The name under which `KubernetesPodOperator` follows a container."""
REPORT_FILE = "/dev/termination-log"


class TrimtabPodOperator(StepTask, KubernetesPodOperator):
    def __init__(
        self,
        *,
        step: Step,
        deployment: Deployment,
        settings: Pod,
        project: str,
        send_assets: Callable[[], object] | None = None,
        starts_pods: bool = False,
        **kwargs: Any,
    ) -> None:
        own: dict[str, Any] = {
            "namespace": deployment.namespace,
            "pod_template_dict": pod_template(deployment, step, settings, project),
            "automount_service_account_token": starts_pods,
        }
        super().__init__(step=step, **{**_DEFAULTS, **own, **kwargs, **_FIXED})
        self.project, self._send_assets = project, send_assets

    def set_arguments(self, arguments: list[str]) -> None:
        self.arguments = [*map(pods.literal, arguments), "--report", REPORT_FILE]

    def run_step(self, arguments: list[str], context: Context) -> Report:
        # The provider logs the whole manifest of a pod that is refused, and a pipeline file may hold a password.
        if self.project:
            mask_secret(self.project)
        if self._send_assets:
            try:
                self._send_assets()
            except InputError as error:  # The pod may find them all the same, and says so if it does not.
                self.log.warning("The project's assets were not sent: %s", error)
        self.set_arguments(arguments)
        return self._followed(partial(KubernetesPodOperator.execute, self, context))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> None:
        """Where a task that has deferred goes on, in another process."""
        if self.project:
            mask_secret(self.project)
        self.conclude(self._followed(partial(super().resume_execution, next_method, next_kwargs, context)), context)

    def _followed(self, follow: Callable[[], object]) -> Report:
        failure: BaseException | None = None
        try:
            follow()
        except (AirflowException, ApiException) as error:
            failure = error
        return pod_report(self.step, self.pod if self.deferrable else self.remote_pod, failure)


class TrimtabCheckPodOperator(CheckTask, TrimtabPodOperator):
    pass


def pod_report(step: Step, pod: Any, failure: BaseException | None) -> Report:
    """`pod` is the `V1Pod` as it was last seen, and `failure` is what the provider raised."""
    status = pod and pod.status
    states = [each.state for each in (status and status.container_statuses) or [] if each.name == CONTAINER]
    ended = states[0].terminated if states and states[0] else None
    name = f"{step.name}: " + (f"the pod {pod.metadata.name}" if pod else "its pod")
    remarks = [status.message] if status and status.message else []  # Such as why it was evicted.
    if ended:
        headline = f"{name} ended with status {ended.exit_code} ({ended.reason}) and left no report."
        account = "\n".join([headline, *remarks, ended.message or ""]).strip()
        return Report.of(ended.message or "", ended.exit_code, account)
    # The provider's cleanup raises "returned a failure" over the error that says what happened.
    while failure and failure.__context__ and "returned a failure" in str(failure):
        failure = failure.__context__
    if isinstance(failure, ApiException):
        is_gone = pod and failure.status == 404
        account = "It was deleted." if is_gone else f"Kubernetes answered {failure.status}: {failure.body}"
    else:
        account = "It was deleted." if isinstance(failure, PodNotFoundException | None) else str(failure)
    message = " ".join([f"{name} did not finish.", *remarks, account])
    return Report(exit_status=EXIT_FAILED, retry=True, message=message)


def pod_template(deployment: Deployment, step: Step, settings: Pod, project: str) -> dict[str, Any]:
    """All but the arguments, which depend on the run. `project` is from `pack_project`."""
    settings.refuse_admin_secret(deployment.release)
    volumes: list[dict[str, Any]] = [{"name": "scratch", "emptyDir": {}}]
    mounts = [{"name": "scratch", "mountPath": pods.SCRATCH_MOUNT}]
    if deployment.store_volume:
        volumes.append({"name": "store", "persistentVolumeClaim": {"claimName": deployment.store_claim}})
        mounts.append({"name": "store", "mountPath": pods.STORE_MOUNT})
    container = {
        "name": CONTAINER,
        "image": deployment.image(step),
        "command": ["trimtab"],
        "env": [
            {"name": "TRIMTAB_PROJECT", "value": project},
            {"name": "TRIMTAB_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "envFrom": [
            {"configMapRef": {"name": deployment.config_map}},
            *({"secretRef": {"name": name}} for name in (deployment.secret, *settings.secrets)),
        ],
        "volumeMounts": mounts,
        "securityContext": pods.container_security(),
    }
    template = {
        "metadata": {"labels": {pods.POD_LABEL: deployment.release}},
        "spec": {
            "containers": [container],
            "volumes": volumes,
            "serviceAccountName": deployment.service_account,
            "securityContext": pods.pod_security(deployment.user_id),
        },
    }
    return {"apiVersion": "v1", "kind": "Pod", **settings.applied(template, pods.STEP_REQUESTS)}
