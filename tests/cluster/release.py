"""The chart, installed with the project in `project/`."""

import base64
import json
import os
from contextlib import contextmanager
from pathlib import Path

from cluster.kube import name_of, until
from support.projects import ROOT, table
from trimtab.workers.kubernetes.objects import GROUP_LABEL

NAME = "shop"
"""Not the default, so that a name fixed in the code would show."""
CHART = ROOT / "helm/trimtab"
PROJECT = Path(__file__).parent / "project"
WORKERS = "app.kubernetes.io/component=worker"

_REQUEST = """
import json, sys, urllib.error, urllib.request
url, headers = json.load(sys.stdin)
try:
    answer = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=120)
except urllib.error.HTTPError as refusal:
    answer = refusal
print(json.dumps([answer.status, answer.read().decode()]))
"""


class Release:
    def __init__(self, namespace, *values, user=10001, is_shared=False):
        """`values` are as for --set. With `is_shared`, every node has the store, as they would from an NFS server."""
        self.namespace, self._values, self._volumes = namespace, list(values), {}
        for claim, mode in (("store", "ReadWriteMany"), ("mlflow", "ReadWriteOnce")):
            # The node has a /var/lib of its own, which goes when it is taken down.
            name = f"{namespace.name}-{claim}"
            folder = mounted = Path("/var/lib", name)
            if is_shared and claim == "store":
                folder, mounted = Path(os.environ["CLUSTER_DIR"], "state/shared", name), Path("/var/lib/shared", name)
            folder.mkdir()
            os.chown(folder, user, user)
            self._volumes[claim] = folder
            spec = {"capacity": {"storage": "100Gi"}, "accessModes": [mode], "hostPath": {"path": str(mounted)}}
            namespace.create("v1", "PersistentVolume", name, spec=spec)

    def deploy(self, action, *options, chart=CHART, pipelines=None):
        """`action` is install or upgrade. `pipelines` has each one's file; they all start suspended."""
        values = [
            "image.registry=localhost,image.tag=dev,image.pullPolicy=Never",
            f"rbac.orchestrators[0].name=airflow,rbac.orchestrators[0].namespace={self.namespace.name}",
            *(f"{claim}.volume.volumeName={folder.name}" for claim, folder in self._volumes.items()),
            *self._values,
        ]
        files = []
        for name, file in (pipelines or {"churn": PROJECT / "pipeline.yaml"}).items():
            values.append(f"pipelines.{name}.suspend=true")
            files += [f"pipelines.{name}.file={file}", f"pipelines.{name}.code.models.py={PROJECT}/models.py"]
        given = "--set", ",".join(values), "--set-file", ",".join(files)
        self.namespace.helm(action, NAME, chart, "--wait", *given, *options)

    def copy_data(self):
        copy = 'mkdir -p "$TRIMTAB_DATA" && cat > "$TRIMTAB_DATA/churn.csv"'
        self.in_toolbox("sh", "-c", copy, stdin=table(12_001).to_csv(index=False))

    def start_run(self, pipeline, job):
        """Returns the name of its pod."""
        self.namespace.kubectl("create", "job", job, f"--from=cronjob/{NAME}-{pipeline}")
        (pod,) = until("the run's pod", lambda: self.namespace.find("pods", f"batch.kubernetes.io/job-name={job}"))
        return name_of(pod)

    def in_toolbox(self, *command, stdin=""):
        return self.namespace.kubectl("exec", "-i", f"deployment/{NAME}-toolbox", "--", *command, stdin=stdin)

    def summaries(self):
        """Every finished run in the store, by its id."""
        found = (json.loads(file.read_text()) for file in self._volumes["store"].glob("runs/*/*/summary.json"))
        return {summary["run_id"]: summary for summary in found}

    def credentials(self):
        data = self.namespace.get("secret", f"{NAME}-credentials")["data"]
        return tuple(base64.b64decode(data[f"MLFLOW_TRACKING_{key}"]).decode() for key in ("USERNAME", "PASSWORD"))

    def administrator(self):
        data = self.namespace.get("secret", f"{NAME}-mlflow-admin")["data"]
        return tuple(base64.b64decode(data[key]).decode() for key in ("username", "password"))

    def connects(self, pod, address, port):
        script = f"import socket; s = socket.socket(); s.settimeout(5); print(s.connect_ex(({address!r}, {port})))"
        return self.namespace.kubectl("exec", pod, "--", "python", "-c", script).strip() == "0"

    def doctor(self):
        """The verdict of the network check, run as the manual says."""
        command = "exec", f"deployment/{NAME}-toolbox", "--", "trimtab", "doctor", "--only", "network", "--json"
        (verdict,) = json.loads(self.namespace.kubectl(*command, check=False))["checks"]
        return verdict

    def request(self, path, credentials):
        """The status and the body of MLflow's answer to a pod that uses the Service's name and port."""
        headers = {"Authorization": "Basic " + base64.b64encode(":".join(credentials).encode()).decode()}
        question = json.dumps([f"http://{NAME}-mlflow:5000/{path}", headers if credentials else {}])
        return tuple(json.loads(self.in_toolbox("python", "-c", _REQUEST, stdin=question)))

    def mlflow(self, path, credentials=None):
        status, body = self.request(f"api/2.0/mlflow/{path}", credentials or self.credentials())
        assert status == 200, body
        return json.loads(body)

    def registered(self, summary, credentials=None):
        """What MLflow holds of a run: its model's version, and the run itself."""
        number = summary["mlflow"]["registered_version"]
        version = self.mlflow(f"model-versions/get?name=churn&version={number}", credentials)["model_version"]
        return version, self.mlflow(f"runs/get?run_id={version['run_id']}", credentials)["run"]

    def pod_of(self, component):
        (pod,) = self.namespace.find("pods", f"app.kubernetes.io/component={component}")
        return name_of(pod)

    def workers(self):
        return sorted(self.namespace.find("pods", WORKERS), key=name_of)

    def wait_until_workers_are_gone(self):
        until("the groups to go", lambda: not self.namespace.find("job,service,networkpolicy,pod", GROUP_LABEL))

    @contextmanager
    def training_held(self):
        """Training stops in its second epoch until the block ends, so a fault always falls in mid-training."""
        hold = self._volumes["store"] / "hold"
        hold.touch()
        try:
            yield
        finally:
            hold.unlink()
