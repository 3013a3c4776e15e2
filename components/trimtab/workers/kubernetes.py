"""A group of workers as the pods of an Indexed Job, launched from the train step's own pod."""

import json
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from trimtab.errors import InputError, StepFailed
from trimtab.spec.kubernetes import Workers
from trimtab.store.location import Location
from trimtab.workers import heartbeat
from trimtab.workers import kubernetes_objects as objects
from trimtab.workers.kubernetes_objects import GROUP_LABEL, RUN_LABEL, GroupPlan, Object
from trimtab.workers.liveness import Watchdog
from trimtab.workers.protocol import WorkerDied, log_file

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_POLL_SECONDS = 1.0
_LATE_STATUS_SECONDS = 2.0
_REMOVAL_SECONDS = 300
_API_OUTAGE_SECONDS = 120
_NOISE = re.compile(r"[IWE]\d{4} |WARNING: ?(All log|tensorflow)|To enable the|=== Source|external/|/job:|\s*$")
_PEER_LOST = re.compile(r"GRPC error information from remote target .* /tensorflow\.WorkerService/")


class Cluster:
    """The few calls that the launcher makes, with plain dictionaries in and out."""

    def __init__(self) -> None:
        try:
            config.load_incluster_config()
        except config.ConfigException as error:
            raise InputError(
                f"{objects.IMAGE_VARIABLE} is set, so workers are pods, but the cluster cannot be reached: {error} "
                "Run the train step in a pod with the chart's service account and its token."
            ) from None
        self.namespace = _NAMESPACE_FILE.read_text().strip()
        self.core, self.batch = client.CoreV1Api(), client.BatchV1Api()

    def call(self, method: Callable[..., Any], **arguments: Any) -> Object:
        """An object that does not exist gives an empty dictionary. An API server that is away is waited for."""
        deadline = time.monotonic() + _API_OUTAGE_SECONDS
        while True:
            try:
                answer = method(namespace=self.namespace, _preload_content=False, _request_timeout=30, **arguments)
                found: Object = json.loads(answer.data)
                return found
            except (client.ApiException, HTTPError) as error:
                status = getattr(error, "status", None) or 500
                if status in (404, 409):  # 409: a creation that was repeated after its answer got lost.
                    return {}
                if status < 500 and status != 429:
                    raise InputError(
                        f"Kubernetes refused the workers: {_reason(error)}. Check `kubernetes` in the pipeline file, "
                        "and that the train step runs with the chart's service account."
                    ) from None
                if time.monotonic() > deadline:
                    raise StepFailed(f"The Kubernetes API does not answer: {_reason(error)}") from None
                time.sleep(5 * _POLL_SECONDS)

    def pods(self, selector: str) -> list[Object]:
        return list(self.call(self.core.list_namespaced_pod, label_selector=selector)["items"])

    def remove(self, selector: str) -> None:
        """Deletes the Jobs, and with them their pods, and the Services."""
        for listing, delete in (
            (self.batch.list_namespaced_job, self.batch.delete_namespaced_job),
            (self.core.list_namespaced_service, self.core.delete_namespaced_service),
        ):
            for found in self.call(listing, label_selector=selector)["items"]:
                self.call(delete, name=found["metadata"]["name"], propagation_policy="Background")


class PodLauncher:
    def __init__(
        self, run_uid: str, settings: Workers, device: str, scrub: Callable[[str], str], say: Callable[[str], None]
    ) -> None:
        self._run_uid, self._settings, self._device, self._scrub, self._say = run_uid, settings, device, scrub, say
        self._cluster = Cluster()
        name = os.environ.get("TRIMTAB_POD_NAME") or socket.gethostname()
        self._owner = self._cluster.call(self._cluster.core.read_namespaced_pod, name=name)
        if not self._owner:
            raise InputError(f"The train step cannot find its own pod, '{name}'. Set TRIMTAB_POD_NAME to its name.")

    def run_group(
        self, module: str, folder: Location, workers: int, start: int, watchdog: Watchdog, on_poll: Callable[[], None]
    ) -> None:
        """Returns when all have done their work, and raises `WorkerDied` if one is lost. Removes the group."""
        name, command = f"trimtab-{self._run_uid}-{secrets.token_hex(3)}", ["python", "-P", "-u", "-m", module]
        plan = GroupPlan(
            name,
            self._run_uid,
            start,
            workers,
            [*command, folder.uri],
            self._settings,
            self._device,
            self._owner,
            os.environ,
        )
        all_running = threading.Event()
        with heartbeat.beating(folder, start, all_running), self._created(plan):
            self._say(f"Started the Job {name}, with {workers} worker pod{'s' * (workers > 1)}")
            self._watch(plan, folder, all_running, watchdog, on_poll)

    def clear_earlier_groups(self) -> None:
        """Those of an earlier attempt too. Their pods must be gone first: they hold GPUs, and may still write."""
        selector, deadline = f"{RUN_LABEL}={self._run_uid}", time.monotonic() + _REMOVAL_SECONDS
        self._cluster.remove(selector)
        while left := [p for p in self._cluster.pods(selector) if p["status"]["phase"] in ("Pending", "Running")]:
            if time.monotonic() > deadline:
                raise StepFailed(f"The earlier worker {left[0]['metadata']['name']} does not stop. Check its node.")
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _created(self, plan: GroupPlan) -> Iterator[None]:
        try:
            self._cluster.call(self._cluster.core.create_namespaced_service, body=plan.service())
            self._cluster.call(self._cluster.batch.create_namespaced_job, body=plan.job())
            yield
        finally:
            self._cluster.remove(f"{GROUP_LABEL}={plan.name}")

    def _watch(
        self,
        plan: GroupPlan,
        folder: Location,
        all_running: threading.Event,
        watchdog: Watchdog,
        on_poll: Callable[[], None],
    ) -> None:
        began, said = time.monotonic(), None
        seen: set[int] = set()
        relays: dict[int, threading.Thread] = {}
        while True:
            pods = self._cluster.pods(f"{GROUP_LABEL}={plan.name}")
            job = self._cluster.call(self._cluster.batch.read_namespaced_job, name=plan.name)
            if not job or job["metadata"].get("deletionTimestamp"):
                # Starting again would fight the attempt that has replaced this one.
                raise StepFailed(f"The Job {plan.name} was deleted, by a later attempt of this step or by hand.")
            for pod in pods:
                if pod["status"].get("phase") != "Pending" and (index := objects.index_of(pod)) not in relays:
                    arguments = pod["metadata"]["name"], index, log_file(folder, index, plan.start)
                    relays[index] = threading.Thread(target=self._relay_log, args=arguments, daemon=True)
                    relays[index].start()
            on_poll()
            if loss := objects.first_loss(pods, seen):
                time.sleep(_LATE_STATUS_SECONDS)  # A worker that finished just before may not show it yet.
                pods += self._cluster.pods(f"{GROUP_LABEL}={plan.name}")
            is_done = objects.group_is_done(job, pods)
            if loss or is_done:
                for relay in relays.values():
                    relay.join(2 * _POLL_SECONDS)
                if loss and not is_done:
                    raise WorkerDied(loss[0], self._scrub(loss[1]))
                return
            seen.update(map(objects.index_of, pods))
            if reason := objects.waits_for(job, pods, plan.size):
                # A Job that is a moment old has no pods yet, which is not worth a line.
                if reason != said and (pods or time.monotonic() > began + 5 * _POLL_SECONDS):
                    self._say(f"waiting: {reason}")
                    said = reason
                if time.monotonic() > began + self._settings.wait_seconds:
                    raise StepFailed(
                        f"The workers found no place in {self._settings.wait_seconds} s: {reason}. "
                        "Ask for less, or raise kubernetes.workers.wait_seconds."
                    )
            else:
                all_running.set()
                if frozen := watchdog.check():
                    raise WorkerDied(*frozen)
            time.sleep(_POLL_SECONDS)

    def _relay_log(self, pod: str, index: int, file: Location) -> None:
        """All of it goes to the file; all but TensorFlow's noise also to the step's own output.

        What a worker says after it has lost a peer is noise too: pages of it, which would bury the cause.
        """
        has_lost_peer = False
        with suppress(client.ApiException, HTTPError, OSError), file.open_write() as log:
            namespace, read = self._cluster.namespace, self._cluster.core.read_namespaced_pod_log
            for raw in read(name=pod, namespace=namespace, container="worker", follow=True, _preload_content=False):
                line = self._scrub(raw.decode(errors="replace"))
                log.write(line.encode())
                has_lost_peer |= bool(_PEER_LOST.search(line))
                if not (has_lost_peer or _NOISE.match(line)):
                    self._say(f"worker {index}: {line.rstrip()}")


def _reason(error: Exception) -> str:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        return str(json.loads(error.body)["message"])  # type: ignore[attr-defined]
    return str(error)
