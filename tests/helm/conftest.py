"""Renders the chart with the real Helm, and reads a rendered pod as the kubelet would."""

import base64
import json
import os
import re
import subprocess

import pytest
import yaml

from remote.servers import conda_tool
from support.projects import ROOT

CHART = ROOT / "helm" / "trimtab"


class Release:
    def __init__(self, text):
        self.text, self.objects = text, [found for found in yaml.safe_load_all(text) if found]

    def names(self, kind):
        return {found["metadata"]["name"] for found in self.objects if found["kind"] == kind}

    def get(self, kind, name):
        [found] = [found for found in self.objects if (found["kind"], found["metadata"]["name"]) == (kind, name)]
        return found

    def pods(self):
        """Each pod or pod template, by the name of the object that holds it."""
        holders = {
            "Pod": lambda found: found,
            "Deployment": lambda found: found["spec"]["template"],
            "CronJob": lambda found: found["spec"]["jobTemplate"]["spec"]["template"],
        }
        return {one["metadata"]["name"]: holders[one["kind"]](one) for one in self.objects if one["kind"] in holders}

    def containers(self, pod_name):
        """In the order in which they run."""
        spec = self.pods()[pod_name]["spec"]
        return {container["name"]: container for container in spec.get("initContainers", []) + spec["containers"]}

    def secret(self, name):
        return {key: base64.b64decode(text).decode() for key, text in self.get("Secret", name).get("data", {}).items()}

    def process(self, container, outside=None):
        """The container's arguments and environment. `outside` has the values of field paths and of others' Secrets."""
        env = {}
        for source in container.get("envFrom", []):
            if "secretRef" in source:
                env |= self.secret(source["secretRef"]["name"])
            else:
                env |= self.get("ConfigMap", source["configMapRef"]["name"])["data"]

        def expand(text):
            return re.sub(r"\$\$|\$\((\w+)\)", lambda match: env.get(match[1], match[0]) if match[1] else "$", text)

        for variable in container.get("env", []):
            match variable:
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    env[variable["name"]] = outside[path]
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    env[variable["name"]] = (self.secret(name) if name in self.names("Secret") else outside[name])[key]
                case _:
                    env[variable["name"]] = expand(variable["value"])
        return [expand(word) for word in container.get("command", ["trimtab"]) + container.get("args", [])], env

    def project(self, pod_name):
        """The files that the pod finds in /project."""
        [source] = [one["secret"] for one in self.pods()[pod_name]["spec"]["volumes"] if one["name"] == "project"]
        data = self.secret(source["secretName"])
        return {item["path"]: data[item["key"]] for item in source["items"]}


@pytest.fixture(scope="session")
def helm():
    """Runs a Helm command that needs no cluster, for the release `ml` in the namespace `team`."""
    program = conda_tool("kubernetes-helm", "helm")

    def run(command, values, *arguments):
        values = {**values, "image": {"registry": "registry.example/ml", **values.get("image", {})}}
        return subprocess.run(
            [program, *command.split(), "ml", CHART, "--namespace=team", "--values=-", *arguments],
            input=json.dumps(values, ensure_ascii=False),
            env={**os.environ, "KUBECONFIG": os.devnull},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture(scope="session")
def render(helm):
    def render(*arguments, **values):
        done = helm("template --kube-version=1.31.0", values, *arguments)
        assert done.returncode == 0, done.stderr
        return Release(done.stdout)

    return render


@pytest.fixture(scope="session")
def refusal(helm):
    def refusal(*arguments, **values):
        done = helm("template --kube-version=1.31.0", values, *arguments)
        assert done.returncode != 0
        return done.stderr

    return refusal
