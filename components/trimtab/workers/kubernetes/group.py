"""A group of workers as the pods of an Indexed Job, launched from the train step's own pod."""

import math
import os
import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from kubernetes import client
from urllib3.exceptions import HTTPError

from trimtab.errors import StepFailed
from trimtab.spec.kubernetes import Workers
from trimtab.store.location import Location
from trimtab.workers.kubernetes import heartbeat, links, objects
from trimtab.workers.kubernetes.api import POLL_SECONDS, Cluster
from trimtab.workers.kubernetes.fence import UNFENCED
from trimtab.workers.kubernetes.objects import GROUP_LABEL, RUN_LABEL, GroupPlan, Object
from trimtab.workers.liveness import Watchdog
from trimtab.workers.protocol import FewerPlaces, WorkerDied, log_file

_LATE_STATUS_SECONDS = 2.0
_REMOVAL_SECONDS = 300
_NOISE = re.compile(r"[IWE]\d{4} |WARNING: ?(All log|tensorflow)|To enable the|=== Source|external/|/job:|\s*$")
_PEER_LOST = re.compile(r"GRPC error information from remote target |CoordinationService|stopped sending heartbeats")


class PodLauncher:
    def __init__(
        self, run_uid: str, settings: Workers, device: str, scrub: Callable[[str], str], say: Callable[[str], None]
    ) -> None:
        self._run_uid, self._settings, self._device, self._scrub, self._say = run_uid, settings, device, scrub, say
        self._cluster = Cluster()
        self._owner = self._cluster.own_pod()
        self._avoided_nodes: list[str] = []
        self._waiting_since: float | None = None
        """Over all groups since the last one that ran, which a queue may have taken back before they did."""
        self.is_resuming = False
        """Then a group waits less long for all its places."""
        if not self._cluster.fences:
            say(UNFENCED)

    def run_group(
        self, module: str, folder: Location, workers: int, start: int, watchdog: Watchdog, on_poll: Callable[[], None]
    ) -> None:
        """Returns when all have done their work, and raises `WorkerDied` if one is lost. Removes the group.

        Raises `FewerPlaces` once it has waited long enough for a place for every worker, and has one for some.
        """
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
            self._avoided_nodes,
        )
        all_running = threading.Event()
        with heartbeat.beating(folder, start, all_running), self._cluster.running(plan):
            self._say(f"Started the Job {name}, with {workers} worker pod{'s' * (workers > 1)}")
            self._watch(plan, folder, all_running, watchdog, on_poll)

    def clear_earlier_groups(self) -> None:
        """Removes earlier groups, also another attempt's, and waits for their pods: they hold GPUs, and may write."""
        if left := self._cluster.remove(f"{RUN_LABEL}={self._run_uid}", _REMOVAL_SECONDS):
            raise StepFailed(f"The earlier worker {left[0]['metadata']['name']} does not stop. Check its node.")

    def _watch(
        self,
        plan: GroupPlan,
        folder: Location,
        all_running: threading.Event,
        watchdog: Watchdog,
        on_poll: Callable[[], None],
    ) -> None:
        began, said, was_queued = time.monotonic(), None, False
        self._waiting_since = began if self._waiting_since is None else self._waiting_since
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
            is_queued = bool(job["spec"].get("suspend"))
            if (
                is_queued and seen and not (loss or is_done)
            ):  # The queue has taken it back, and its pods are about to go.
                loss = 0, ""
            if loss or is_done:
                for relay in relays.values():
                    relay.join(2 * POLL_SECONDS)
                if loss and not is_done and objects.is_preempted(job, pods):
                    if self._waiting_since is not None:
                        self._fail_if_due(self._waiting_since, "they were preempted each time before they all ran")
                    raise WorkerDied(loss[0], "was preempted", is_free=True)
                if loss and not is_done:
                    raise WorkerDied(loss[0], self._scrub(loss[1]))
                return
            seen.update(map(objects.index_of, pods))
            refusal = self._cluster.last_refusal(plan.name) if len(pods) < plan.size else ""
            if reason := objects.waits_for(job, pods, plan.size, refusal):
                # A Job that is a moment old has no pods yet, which is not worth a line.
                if reason != said and (pods or refusal or time.monotonic() > began + 5 * POLL_SECONDS):
                    self._say(f"waiting: {reason}")
                    said = reason
                if was_queued and not is_queued:  # Only now are nodes looked for.
                    began = time.monotonic()
                was_queued = is_queued
                self._shrink_if_due(began, plan, pods, reason)
                self._fail_if_due(began, reason)
            else:
                all_running.set()
                self._waiting_since = None
                if frozen := watchdog.check():
                    raise WorkerDied(*frozen)
                if unreachable := watchdog.unreachable():
                    raise self._cut_off(unreachable, pods)
            time.sleep(POLL_SECONDS)

    def _shrink_if_due(self, since: float, plan: GroupPlan, pods: list[Object], reason: str) -> None:
        most = min(self._settings.wait_seconds, self._settings.shrink_seconds if self.is_resuming else math.inf)
        placed = sum(bool(pod["spec"].get("nodeName")) for pod in pods)
        if 0 < placed < plan.size and time.monotonic() > since + most:
            raise FewerPlaces(placed, reason)

    def _fail_if_due(self, since: float, reason: str) -> None:
        if time.monotonic() > since + (most := self._settings.wait_seconds):
            raise StepFailed(
                f"The workers found no place in {most} s: {reason}. "
                "Ask for less, or raise kubernetes.workers.wait_seconds."
            )

    def _cut_off(self, unreachable: dict[int, list[int]], pods: list[Object]) -> WorkerDied:
        """Later groups keep off the node on the far side of the cut, which Kubernetes still takes for sound."""
        nodes = {objects.index_of(pod): pod["spec"].get("nodeName", "") for pod in pods}
        worker = links.worker_to_leave(unreachable, nodes, self._owner["spec"].get("nodeName", ""))
        if len(set(nodes.values())) == 1:
            return WorkerDied(worker, "is cut off from other workers on its node. Check the network policies")
        self._avoided_nodes.append(nodes[worker])
        self.is_resuming = True
        return WorkerDied(
            worker, f"is cut off from other workers, so its node {nodes[worker]} is left out", is_free=True
        )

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
