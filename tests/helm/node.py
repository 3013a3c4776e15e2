"""Runs rendered containers' own commands as processes on loopback, with folders in place of their volumes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import requests

from remote.servers import free_ports, server
from support.projects import ROOT

LIGHT = ROOT / ".venvs" / "light" / "bin"
PASSWORD = "50% of $(HOME) is 'ours'"


class Node:
    """Stands in for the kubelet. A light container gets only the light image's packages."""

    def __init__(self, folder):
        assert LIGHT.is_dir(), "Run `make test-helm`, which installs the light image's packages."
        self.folder, [self.port] = folder, free_ports(1)
        self.uri = f"http://127.0.0.1:{self.port}"
        for name in ("mlflow", "store/data", "tmp"):
            (folder / name).mkdir(parents=True)

    def process(self, release, container, outside=None):
        def local(text):
            text = text.replace("0.0.0.0", "127.0.0.1").replace("--port=5000", f"--port={self.port}")
            text = text.replace("http://ml-mlflow.team.svc:5000", self.uri).replace("/dev/termination-log", "report")
            return re.sub(r"(^|=|sqlite:///)(?=/(mlflow|store|project)\b)", rf"\1{self.folder}", text)

        arguments, env = release.process(container, outside)
        env.pop("TRIMTAB_WORKER_IMAGE", None)  # Without it the workers are processes.
        is_light = "trimtab-light" in container["image"] and container["name"] != "train"
        # An MLflow server that finds `docker` on its PATH asks this machine's daemon for containers to remove.
        path = str(LIGHT) if is_light else f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        scratch = str(self.folder / "tmp")
        image = {"PATH": path, "HOME": scratch, "TMPDIR": scratch, "GIT_PYTHON_REFRESH": "quiet"}
        env = {**os.environ, **image, **{key: local(value) for key, value in env.items()}}
        return {"args": [local(word) for word in arguments], "env": env, "cwd": scratch}

    def run(self, release, container, outside=None):
        return subprocess.run(**self.process(release, container, outside), capture_output=True, text=True, timeout=600)

    def mlflow(self, release, outside=None):
        container = release.containers("ml-mlflow")["mlflow"]

        def is_ready():
            with suppress(requests.ConnectionError):
                return self.get(container["startupProbe"]["httpGet"]["path"], None).ok

        process = self.process(release, container, outside)
        return server(process.pop("args"), self.folder / "mlflow.log", is_ready, stop=signal.SIGTERM, **process)

    def get(self, path, password=PASSWORD, **headers):
        return requests.get(self.uri + path, auth=password and ("admin", password), headers=headers, timeout=60)

    def call(self, account, method, path, **fields):
        body = {"params" if method == "GET" else "json": fields}
        return requests.request(method, f"{self.uri}/api/2.0/mlflow/{path}", auth=account, timeout=60, **body)

    def job(self, release, name):
        """Runs the CronJob's pod. Returns its exit status, and the last container's report."""
        mount = self.folder / "project"
        shutil.rmtree(mount, ignore_errors=True)
        for path, text in release.project("ml-test-run").items():  # A Secret's volume is made of such links.
            (mount / "..data" / path).parent.mkdir(parents=True, exist_ok=True)
            (mount / "..data" / path).write_text(text)
        for entry in (mount / "..data").iterdir():
            (mount / entry.name).symlink_to(f"..data/{entry.name}")
        fields = {"metadata.labels['batch.kubernetes.io/job-name']": name, "metadata.name": f"{name}-abcde"}
        *first, main = release.containers("ml-test-run").values()
        for container in first:
            done = self.run(release, container, fields)
            assert done.returncode == 0, done.stderr
        return self.run(release, main, fields).returncode, json.loads((self.folder / "tmp/report").read_text())
