"""One run of a real Airflow, which reaches the cluster with only the rights that the chart gives an orchestrator."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster.kube import PATIENCE_SECONDS
from cluster.release import NAME, PROJECT

AIRFLOW = str(Path(sys.executable).with_name("airflow"))
DAG = """
from datetime import timedelta

from trimtab.runners.airflow import Deployment, pipeline_dag

dag = pipeline_dag(
    {file!r},
    deployment=Deployment("localhost", tag="dev", release={release!r}, namespace={namespace!r}),
    task_args={{"retry_delay": timedelta(seconds=1), "image_pull_policy": "Never"}},
)
for name in ("train", "publish"):  # The others hold their slot.
    dag.get_task(name).deferrable = True
"""


@dataclass(frozen=True)
class DagRun:
    home: Path
    process: subprocess.Popen

    def log(self):
        return (self.home / "run.log").read_text()

    def assert_running(self):
        assert self.process.poll() is None, self.log()[-8000:]

    def wait(self):
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.log()[-8000:]

    def state(self):
        ((state,),) = self._rows("SELECT state FROM dag_run")
        return state

    def tasks(self):
        """Each task's state, and how often it was tried."""
        rows = self._rows("SELECT task_id, state, try_number FROM task_instance")
        return {task: (state, tries) for task, state, tries in rows}

    def _rows(self, query):
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            return database.execute(query).fetchall()


@contextmanager
def dag_run(namespace, home):
    namespace.kubectl("create", "serviceaccount", "airflow")
    config = json.loads(namespace.kubectl("config", "view", "-o", "json"))
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "airflow").strip()}
    (home / "kubeconfig").write_text(json.dumps(config))
    (home / "dags").mkdir()
    (home / "dags/churn.py").write_text(
        DAG.format(file=str(PROJECT / "pipeline.yaml"), release=NAME, namespace=namespace.name)
    )
    environment = {
        **os.environ,
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "KUBECONFIG": str(home / "kubeconfig"),
    }
    migrated = subprocess.run([AIRFLOW, "db", "migrate"], env=environment, capture_output=True, text=True)
    assert migrated.returncode == 0, migrated.stdout + migrated.stderr
    with (home / "run.log").open("w") as log:
        process = subprocess.Popen([AIRFLOW, "dags", "test", "churn"], env=environment, stdout=log, stderr=log)
    try:
        yield DagRun(home, process)
    finally:
        process.kill()
        process.wait()
