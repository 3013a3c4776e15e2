"""An MLflow that could not take the model is refused before Spark starts. Stand-ins answer as such servers do."""

import http.server
import json
import os
import threading

import pytest

import trimtab
from support.projects import project, table
from trimtab.doctor import tracking
from trimtab.tracking.fitness import require_fit

ON_GCS = {"lifecycle_stage": "active", "artifact_location": "gs://bucket/1"}


@pytest.fixture
def server(monkeypatch):
    """Gives its URI, and a mapping from a part of a path to the status or the JSON that it answers with."""
    statuses = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            status = next((status for part, status in statuses.items() if part in self.path), 200)
            status, answer = (200, status) if isinstance(status, dict) else (status, {})
            body = json.dumps(answer).encode() if status == 200 else b"<html>Not Found</html>"
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}", statuses
        served.shutdown()


def test_a_server_without_logged_models_stops_a_run_before_it_has_a_folder_and_fails_the_doctor(server, tmp_path):
    uri, statuses = server
    statuses["logged-models"] = 404
    with pytest.raises(trimtab.InputError, match="came with MLflow 3"):
        trimtab.run(project(tmp_path, table(5), tracking={"uri": uri}))
    assert not (tmp_path / ".trimtab/runs").exists()
    assert tracking.check(uri).details["cause"] == "unsupported"


@pytest.mark.parametrize(
    ("answers", "said"),
    [
        ({"alias": 404}, "no model registry with aliases"),
        ({"/": 401}, "refuses this run's credentials"),
        ({"get-by-name": {"experiment": {"lifecycle_stage": "deleted"}}}, "'test' is deleted"),
        (
            {"get-by-name": {"experiment": ON_GCS}},
            "google-cloud",
        ),
    ],
)
def test_what_would_first_fail_in_publish_stops_a_run_before_it_starts(server, tmp_path, answers, said):
    uri, statuses = server
    statuses |= answers
    with pytest.raises(trimtab.InputError, match=said):
        trimtab.run(project(tmp_path, table(5), tracking={"uri": uri}))
    assert not (tmp_path / ".trimtab/runs").exists()


@pytest.mark.parametrize("answers", [{}, {"/": 404}, {"/": 503}, {"logged-models": 403}])
def test_a_server_that_is_fit_or_merely_away_passes_and_later_calls_wait_as_before(server, answers):
    uri, statuses = server
    statuses |= answers
    before = dict(os.environ)
    require_fit(uri)
    assert {key: value for key, value in os.environ.items() if "HTTP_REQUEST" in key}.items() <= before.items()


@pytest.mark.parametrize(
    ("uri", "said"),
    [
        ("databricks", "Unity Catalog"),
        ("arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/x", "sagemaker-mlflow"),
        ("azureml://mlflow.invalid/x", "azureml-mlflow"),
    ],
)
def test_a_hosted_mlflow_that_cannot_work_is_refused_without_being_asked(uri, said):
    with pytest.raises(trimtab.InputError, match=said):
        require_fit(uri)
