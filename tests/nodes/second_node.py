"""What can befall the second node. Only inside the test cluster, which the `namespace` fixture makes sure of."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from cluster.kube import until

USER = 1_000_650_000
"""Such as OpenShift gives. No image knows it."""


class SecondNode:
    def __init__(self, namespace):
        self._namespace, self._folder = namespace, Path(os.environ["CLUSTER_DIR"], "state/node2")

    @property
    def _pid(self):
        return int((self._folder / "init.pid").read_text())

    def boot(self):
        if not (self._folder / "ready").exists():
            (self._folder / "boot").touch()
        until("the second node", (self._folder / "ready").exists)
        until("its taints to go", lambda: not self._namespace.get("node", "node2")["spec"].get("taints"))

    def run(self, *command):
        return subprocess.run(["nsenter", "-t", str(self._pid), "-m", "-p", *command], capture_output=True, text=True)

    def kill(self):
        """As when its power fails: the link goes first, so that no connection is closed."""
        subprocess.run(["ip", "link", "set", "to-node2", "down"], check=True)
        os.kill(self._pid, signal.SIGKILL)
        (self._folder / "ready").unlink()

    @contextmanager
    def cut_off(self):
        """Pods of the two nodes do not reach each other. Kubernetes and the store notice nothing."""

        def rules(action):
            for side in ("-s", "-d"):
                rule = ["FORWARD", side, "10.244.2.0/24", "-d" if side == "-s" else "-s", "10.244.1.0/24", "-j", "DROP"]
                subprocess.run(["iptables", "-t", "mangle", action, *rule], check=True)

        rules("-I")
        try:
            yield
        finally:
            rules("-D")
