"""kubectl and helm in one namespace of the test cluster."""

import json
import subprocess
import time
from dataclasses import dataclass

PATIENCE_SECONDS = 900
NODE = "node1"


def until(what, probe):
    """Returns the first true answer of `probe`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(1)
    return found


def image(kind):
    return f"localhost/trimtab-{kind}:dev"


def name_of(found):
    return found["metadata"]["name"]


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


@dataclass(frozen=True)
class Namespace:
    name: str

    def run(self, program, *arguments, stdin=None, check=True):
        command = [program, "--namespace", self.name, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS + 60)
        assert not (check and done.returncode), f"{' '.join(command)}\n{done.stdout}\n{done.stderr}"
        return done

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options).stdout

    def helm(self, *arguments):
        return self.run("helm", *arguments, f"--timeout={PATIENCE_SECONDS}s").stdout

    def create(self, api_version, kind, name, **fields):
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "-f", "-", stdin=json.dumps(manifest))

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json"))

    def find(self, kinds, selector):
        return json.loads(self.kubectl("get", kinds, "-l", selector, "-o", "json"))["items"]

    def log(self, pod, container=None):
        """Empty for a container that has not started. Without `container`, those of all that have."""
        which = ["-c", container] if container else ["--all-containers", "--ignore-errors"]
        return self.kubectl("logs", pod, *which, check=False)

    def wait_for_line(self, pod, container, text):
        """Returns the log so far. Fails at once if the pod ends without saying `text`."""

        def probe():
            ended, said = has_ended(self.get("pod", pod)), self.log(pod, container)
            assert text in said or not ended, f"{pod} ended without '{text}':\n{self.log(pod)}"
            return text in said and said

        return until(f"'{text}' from {pod}", probe)

    def wait_for_success(self, pod):
        until(f"the end of {pod}", lambda: has_ended(self.get("pod", pod)))
        assert self.get("pod", pod)["status"]["phase"] == "Succeeded", self.log(pod)

    def run_pod(self, name, kind, labels=None, **container):
        """Runs an image as its own user, on a read-only root, and returns what it printed."""
        context = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        container |= {"name": "main", "image": image(kind), "imagePullPolicy": "Never", "securityContext": context}
        container["volumeMounts"] = [{"name": "tmp", "mountPath": "/tmp"}]
        spec = {"restartPolicy": "Never", "containers": [container], "volumes": [{"name": "tmp", "emptyDir": {}}]}
        self.create("v1", "Pod", name, metadata={"name": name, "labels": labels or {}}, spec=spec)
        self.wait_for_success(name)
        return self.log(name)
