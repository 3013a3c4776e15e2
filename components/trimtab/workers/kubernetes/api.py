"""Makes and removes a group's objects through the Kubernetes API, from inside a pod."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from trimtab.errors import InputError, StepFailed
from trimtab.workers.kubernetes import fence
from trimtab.workers.kubernetes.objects import GROUP_LABEL, IMAGE_VARIABLE, GroupPlan, Object, is_beyond_reach
from trimtab.workers.protocol import SAVING_SECONDS

POLL_SECONDS = 1.0
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_API_OUTAGE_SECONDS = 120
_REMEDY = "Check `kubernetes` in the pipeline file, and that the train step runs with the chart's service account."


def has_token() -> bool:
    return _NAMESPACE_FILE.exists()


class Cluster:
    """The few calls that the launcher and the doctor make, with plain dictionaries in and out."""

    def __init__(self) -> None:
        try:
            config.load_incluster_config()
        except config.ConfigException as error:
            raise InputError(
                f"{IMAGE_VARIABLE} is set, so workers are pods, but the cluster cannot be reached: {error} "
                "Run this in a pod with the chart's service account and its token."
            ) from None
        # A proxy in the environment is for the world outside, and cannot reach the cluster's own address.
        (direct := client.Configuration.get_default_copy()).proxy = None
        client.Configuration.set_default(direct)
        self.namespace, self.fences = _NAMESPACE_FILE.read_text().strip(), fence.is_wanted()
        self.core, self.batch, self.network = client.CoreV1Api(), client.BatchV1Api(), client.NetworkingV1Api()

    def call(self, method: Callable[..., Any], remedy: str = _REMEDY, **arguments: Any) -> Object:
        """An object that does not exist gives an empty dictionary. An API server that is away is waited for."""
        deadline = time.monotonic() + _API_OUTAGE_SECONDS
        while True:
            try:
                answer = method(namespace=self.namespace, _preload_content=False, _request_timeout=30, **arguments)
                found: Object = json.loads(answer.data)
                return found
            except (client.ApiException, HTTPError) as error:
                status = getattr(error, "status", None) or 500
                # A creation may be repeated after its answer got lost. Any other conflict is over a quota's count.
                if status == 404 or (status == 409 and _field(error, "reason") == "AlreadyExists"):
                    return {}
                if status < 500 and status not in (409, 429):
                    raise InputError(f"Kubernetes refused the workers: {_reason(error)}. {remedy}") from None
                if time.monotonic() > deadline:
                    raise StepFailed(f"The Kubernetes API does not answer: {_reason(error)}") from None
                time.sleep(5 * POLL_SECONDS)

    def own_pod(self) -> Object:
        name = os.environ.get("TRIMTAB_POD_NAME") or socket.gethostname()
        if pod := self.call(self.core.read_namespaced_pod, name=name):
            return pod
        raise InputError(f"Trimtab cannot find its own pod, '{name}'. Set TRIMTAB_POD_NAME to its name.")

    def pods(self, selector: str) -> list[Object]:
        return list(self.call(self.core.list_namespaced_pod, label_selector=selector)["items"])

    def last_refusal(self, job: str) -> str:
        """Why Kubernetes last declined to make a pod of the Job. Empty also for an account that may not read events."""
        with suppress(InputError):
            selector = f"involvedObject.name={job},reason=FailedCreate"
            if events := self.call(self.core.list_namespaced_event, field_selector=selector)["items"]:
                return str(max(events, key=lambda event: event.get("lastTimestamp") or "")["message"])
        return ""

    def may(self, verb: str, kind: str) -> bool:
        def review(namespace: str, **options: Any) -> Any:
            asked = {"resourceAttributes": {"namespace": namespace, "verb": verb, "resource": kind}}
            return client.AuthorizationV1Api().create_self_subject_access_review({"spec": asked}, **options)

        return bool(self.call(review)["status"]["allowed"])

    def create_policy(self, policy: Object) -> None:
        self.call(self.network.create_namespaced_network_policy, fence.RIGHTS_REMEDY, body=policy)

    @contextmanager
    def running(self, plan: GroupPlan) -> Iterator[None]:
        """Starts the group, but only once its fence stands, and removes it after the block."""
        try:
            if self.fences:
                self.create_policy(plan.policy())
                fence.require_closed(plan, self._policies())
            self.call(self.core.create_namespaced_service, body=plan.service())
            self.call(self.batch.create_namespaced_job, body=plan.job())
            yield
        finally:
            self.remove(f"{GROUP_LABEL}={plan.name}", SAVING_SECONDS)

    def remove(self, selector: str, wait_seconds: float) -> list[Object]:
        """Deletes the Jobs with their pods, the Services and the policies. Returns the pods that did not stop in time.

        A pod that is stopping still listens, and needs its peers in order to save. So the policies go last, and
        stay while any pod is left; they then go with the pod that owns them. A dead node's pods are not waited for.
        """
        for listing, delete in (
            (self.batch.list_namespaced_job, self.batch.delete_namespaced_job),
            (self.core.list_namespaced_service, self.core.delete_namespaced_service),
        ):
            for found in self.call(listing, label_selector=selector)["items"]:
                self.call(delete, name=found["metadata"]["name"], propagation_policy="Background")
        deadline = time.monotonic() + wait_seconds
        while left := [pod for pod in self.pods(selector) if pod["status"]["phase"] in ("Pending", "Running")]:
            if all(is_beyond_reach(pod, datetime.now(UTC)) for pod in left):
                return []
            if time.monotonic() > deadline:
                return left
            time.sleep(POLL_SECONDS)
        for found in self._policies(selector) if self.fences else ():
            name = found["metadata"]["name"]
            self.call(self.network.delete_namespaced_network_policy, fence.RIGHTS_REMEDY, name=name)
        return []

    def _policies(self, selector: str = "") -> list[Object]:
        listing = self.network.list_namespaced_network_policy
        return list(self.call(listing, fence.RIGHTS_REMEDY, label_selector=selector)["items"])


def _reason(error: Exception) -> str:
    return _field(error, "message") or str(error)


def _field(error: Exception, name: str) -> str:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        return str(json.loads(error.body)[name])  # type: ignore[attr-defined]
    return ""
