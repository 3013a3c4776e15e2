"""Stands in for a network plug-in, which the node lacks: it turns a namespace's policies into iptables rules.

It knows only what the chart and Trimtab write: ingress rules, `matchLabels`, and TCP ports by number.
"""

import json
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

CHAIN = "POLICIES"


def rules(objects):
    pods = [one for one in objects if one["kind"] == "Pod" and one["status"]["phase"] in ("Pending", "Running")]

    def addresses(selector):
        wanted = selector.get("matchLabels", {}).items()
        chosen = (pod["status"] for pod in pods if wanted <= pod["metadata"].get("labels", {}).items())
        return [status["podIP"] for status in chosen if "podIP" in status]

    allowed, isolated = ["-m conntrack --ctstate ESTABLISHED,RELATED"], set()
    for spec in (one["spec"] for one in objects if one["kind"] == "NetworkPolicy"):
        isolated.update(targets := addresses(spec["podSelector"]))
        for rule in spec.get("ingress", []):
            ports = [f"-p tcp --dport {port['port']}" for port in rule.get("ports", [])] or [""]
            sources = [source for peer in rule["from"] for source in addresses(peer["podSelector"])]
            allowed += [f"-s {source} -d {target} {port}" for source in sources for target in targets for port in ports]
    return [f"{match} -j RETURN" for match in allowed] + [f"-d {target} -j DROP" for target in sorted(isolated)]


class Firewall:
    def __init__(self, namespace):
        self._namespace, self._is_on, self._lock = namespace, True, threading.Lock()

    @contextmanager
    def running(self):
        """Only inside the test cluster's own network namespace, which the `namespace` fixture makes sure of."""
        Path("/proc/sys/net/bridge/bridge-nf-call-iptables").write_text("1")
        self._apply()
        subprocess.run(["iptables", "-t", "mangle", "-I", "FORWARD", "-j", CHAIN], check=True)
        done = threading.Event()

        def follow():
            while not done.wait(1):
                self._apply()

        (thread := threading.Thread(target=follow)).start()
        try:
            yield self
        finally:
            done.set()
            thread.join()
            subprocess.run(["iptables", "-t", "mangle", "-D", "FORWARD", "-j", CHAIN], check=True)

    @contextmanager
    def off(self):
        self._is_on = False
        self._apply()
        try:
            yield
        finally:
            self._is_on = True
            self._apply()

    def _apply(self):
        with self._lock:
            objects = json.loads(self._namespace.kubectl("get", "pods,networkpolicies", "-o", "json"))["items"]
            lines = [f"-A {CHAIN} {rule}" for rule in rules(objects if self._is_on else [])]
            table = "\n".join(["*mangle", f":{CHAIN} - [0:0]", *lines, "COMMIT", ""])
            subprocess.run(["iptables-restore", "--noflush"], input=table, text=True, check=True)
