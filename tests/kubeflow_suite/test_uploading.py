import os
import socket

import pytest

from kubeflow_suite.mock_api import serving
from kubeflow_suite.projects import REGISTRY, project, trimtab
from trimtab.errors import InputError, StepFailed
from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow.components import Steps
from trimtab.runners.kubeflow.uploading import Server, kubeflow_cron, upload


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    with serving() as api:
        yield api


@pytest.fixture
def send(api, tmp_path):
    def send(schedule="0 3 * * *", host=api.host, **settings):
        said = []
        upload(Steps(project(tmp_path, schedule=schedule, **settings), Deployment(REGISTRY)), Server(host), said.append)
        return " ".join(said)

    return send


def crons(api):
    return [run["trigger"]["cron_schedule"]["cron"] for run in api.stored["recurringruns"]]


def test_the_command_uploads_and_schedules_once(api, tmp_path):
    file, api.token = project(tmp_path, schedule="30 3 * * 1"), "a-token-of-ours"
    options = ["--host", api.host, "--registry", REGISTRY, "--namespace", "team", "--service-account", "runner"]
    refused = trimtab("kubeflow", "upload", file, *options, env={**os.environ, "TRIMTAB_KUBEFLOW_TOKEN": "expired-one"})
    assert (refused.returncode, api.changes) == (2, [])
    assert "401: User identity is empty. Check TRIMTAB_KUBEFLOW_TOKEN" in refused.stderr
    assert "expired-one" not in refused.stdout + refused.stderr

    environment = {**os.environ, "TRIMTAB_KUBEFLOW_TOKEN": api.token}
    first = trimtab("kubeflow", "upload", file, *options, env=environment)
    assert first.returncode == 0, first.stderr
    (pipeline,), (version,), (experiment,), (run,) = api.stored.values()
    assert version["text"] == trimtab("kubeflow", "compile", file, "--registry", REGISTRY).stdout
    assert pipeline["namespace"] == experiment["namespace"] == "team"
    assert run["pipeline_version_reference"] == {key: version[key] for key in ("pipeline_id", "pipeline_version_id")}
    assert run["trigger"] == {"cron_schedule": {"cron": "0 30 3 * * 1"}}
    assert (run["no_catchup"], int(run["max_concurrency"]), run["status"]) == (True, 1, "ENABLED")
    assert (run["experiment_id"], run["service_account"]) == (experiment["experiment_id"], "runner")
    assert not run["runtime_config"]["parameters"], "a fixed run_id or as_of would be shared by every run"

    api.changes.clear()
    again = trimtab("kubeflow", "upload", file, *options, env=environment)
    assert (again.returncode, api.changes) == (0, [])
    assert "up to date" in again.stdout


def test_a_changed_file_replaces_the_recurring_run(api, send):
    send()
    send("@hourly", seed=1)
    assert crons(api) == ["0 0 * * * *"]
    send()
    (first, _), (run,) = api.stored["versions"], api.stored["recurringruns"]
    assert run["pipeline_version_reference"]["pipeline_version_id"] == first["pipeline_version_id"]


def test_removing_the_schedule_removes_only_our_recurring_run(api, send):
    send()
    theirs = {**api.stored["recurringruns"][0], "recurring_run_id": "theirs", "description": "Made by hand"}
    api.stored["recurringruns"].append(theirs)
    assert "no schedule" in send(None)
    assert api.stored["recurringruns"] == [theirs]


def test_a_disabled_recurring_run_stays_disabled(api, send):
    send()
    api.stored["recurringruns"][0]["status"] = "DISABLED"
    assert "stays disabled" in send(seed=1)
    assert [run["status"] for run in api.stored["recurringruns"]] == ["DISABLED"]


def test_a_refused_schedule_leaves_the_old_one(api, send):
    send()
    api.faults["POST", "recurringruns"] = 400, {"message": "End of range (99) above maximum (23)"}
    with pytest.raises(InputError, match=r"End of range \(99\).*schedule"):
        send("0 99 * * *")
    assert crons(api) == ["0 0 3 * * *"]


def test_an_interrupted_upload_is_finished_by_the_next(api, send):
    send()
    api.faults["DELETE", f"recurringruns/{api.stored['recurringruns'][0]['recurring_run_id']}"] = 500, {}
    with pytest.raises(StepFailed, match="Upload again"):
        send("@daily")
    send("@daily")
    assert crons(api) == ["0 0 0 * * *"]


def test_a_login_page_is_not_taken_for_an_empty_server(api, send):
    api.faults["GET", "pipelines"] = 200, "<html>Log in</html>"
    with pytest.raises(InputError, match="a web page"):
        send()
    assert not api.changes


def test_a_server_that_is_down_is_named(send):
    with socket.socket() as held:  # Bound and not listening, so nothing else can answer there.
        held.bind(("127.0.0.1", 0))
        host = f"http://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(StepFailed, match=f"Cannot reach Kubeflow at {host}"):
            send(host=host)


def test_a_host_with_a_password_is_refused_and_not_repeated(api, send):
    with pytest.raises(InputError, match="--host must be") as refusal:
        send(host=api.host.replace("//", "//me:hunter22@"))
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize(
    ("schedule", "cron"),
    [
        ("*/15  3 1 * *", "0 */15 3 1 * *"),
        ("@weekly", "0 0 0 * * 0"),
        ("@yearly", "0 0 0 1 1 *"),
        ("7 7 7 7 7", "0 7 7 7 7 0"),
        ("0 0 * * 1,5-7", "0 0 0 * * 1,0,5,6"),
        ("0 0 * * 1-7/2", "0 0 0 * * 0,1,3,5"),
        ("0 0 * * MON-FRI", "0 0 0 * * MON-FRI"),
    ],
)
def test_cron_gets_a_seconds_field(schedule, cron):
    assert kubeflow_cron(schedule) == cron
