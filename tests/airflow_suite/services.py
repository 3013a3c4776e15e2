"""A real Airflow. Its only server is the API's, on loopback.

Its database is PostgreSQL: on SQLite, a request that writes while the scheduler does can be refused.
"""

import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from remote.postgresql import running_postgresql
from remote.servers import free_ports

AIRFLOW = str(Path(sys.executable).with_name("airflow"))
PATIENCE_SECONDS = 900


class Airflow:
    def __init__(self, home, url, processes):
        self.home, self.processes = home, processes
        self.http = httpx.Client(base_url=f"{url}/api/v2", trust_env=False, timeout=120)

    def get(self, path, **params):
        return self._json(self.http.get(path, params=params))

    def post(self, path, **body):
        return self._json(self.http.post(path, json=body))

    def runs(self, dag_id):
        return self.get(f"/dags/{dag_id}/dagRuns")["dag_runs"]

    def tasks(self, run):
        return {task["task_id"]: task for task in self.get(f"{path_of(run)}/taskInstances")["task_instances"]}

    def ended(self, dag_id, run_type):
        """Waits for a run of that type to end."""

        def find():
            runs = [run for run in self.runs(dag_id) if run["run_type"] == run_type]
            return next((run for run in runs if run["state"] in ("success", "failed")), None)

        return self.wait(find, f"the end of a {run_type} run of {dag_id}")

    def errors(self, run, task_id, attempt=1):
        """The exceptions with which an attempt ended, as Airflow's log page shows them."""
        lines = self.get(f"{path_of(run)}/taskInstances/{task_id}/logs/{attempt}")["content"]
        return [(error["exc_type"], error["exc_value"]) for line in lines for error in line.get("error_detail") or []]

    def wait(self, condition, what):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and all(process.poll() is None for process in self.processes):
            with suppress(httpx.TransportError):
                if found := condition():
                    return found
            time.sleep(2)
        tails = [f"{log}:\n{log.read_text()[-3000:]}" for log in self.home.glob("*.log")]
        raise AssertionError("\n".join([f"Waited in vain for {what}.", *tails]))

    def listening_addresses(self):
        found = set()
        for process in [member for service in self.processes for member in _family(service)]:
            with suppress(psutil.NoSuchProcess):
                found |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
        return found

    @staticmethod
    def _json(response):
        assert response.is_success, response.text
        return response.json()


def path_of(run):
    return f"/dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'])}"


@contextmanager
def running_airflow(home, dags):
    home.mkdir()
    with (
        running_postgresql(home / "postgresql.log", secrets.token_hex(16)) as database,
        _services(home, dags, database) as airflow,
    ):
        yield airflow


@contextmanager
def _services(home, dags, database):
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "airflow_suite.services.loopback",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database.replace("postgresql:", "postgresql+psycopg2:"),
        "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK": "false",
        "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": str(PATIENCE_SECONDS),
        # By default a task repeats a request after 5 s. If the first one did arrive, the second is a conflict.
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "300",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "PYTHONPATH": str(Path(__file__).parent.parent),
    }
    done = subprocess.run([AIRFLOW, "db", "migrate"], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    with ExitStack() as stack:
        airflow = Airflow(home, url, [])
        stack.callback(airflow.http.close)

        def start(name, *options):
            with (home / f"{name}.log").open("w") as log:
                command = [AIRFLOW, name, *options]
                process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=home)
            stack.callback(_stop, process)
            airflow.processes.append(process)

        start("api-server", "--host", "127.0.0.1", "--port", str(port))
        start("dag-processor")
        airflow.wait(lambda: airflow.get("/version"), "the API server")
        start("scheduler", "--skip-serve-logs")
        yield airflow


def loopback():
    """The tasks' host name, where the API server would ask for a log that it cannot find."""
    return "127.0.0.1"


def _family(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def _stop(process):
    family = _family(process) if process.poll() is None else []
    for number in (signal.SIGTERM, signal.SIGKILL):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        _, family = psutil.wait_procs(family, timeout=5)
    process.wait()
