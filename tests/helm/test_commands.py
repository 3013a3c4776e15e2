"""The rendered containers' own commands, run as processes on loopback, with folders in place of their volumes."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from helm.node import PASSWORD, Node
from remote.postgresql import running_postgresql
from support.projects import project, table, trimtab

ADMIN = "admin", PASSWORD
SEARCH = "/api/2.0/mlflow/experiments/search?max_results=9"
BUILDER = """
import keras
from nets.sizes import RATE

def build(inputs, outputs):
    model = keras.Model(inputs, keras.layers.Dense(outputs, activation="softmax")(inputs["x"]))
    model.compile(keras.optimizers.Adam(RATE), "sparse_categorical_crossentropy")
    return model
"""


def runs_account(release):
    return tuple(release.secret("ml-credentials")[f"MLFLOW_TRACKING_{key}"] for key in ("USERNAME", "PASSWORD"))


@pytest.fixture(scope="module")
def node(render, tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    with node.mlflow(render(credentials={"password": PASSWORD})):
        yield node


@pytest.fixture
def postgresql(tmp_path):
    """The URI of a new database, whose password needs escaping."""
    with running_postgresql(tmp_path / "postgresql.log", "p@ss%word") as uri:
        yield uri


def test_mlflow_lets_in_only_the_releases_account_under_its_own_names(node):
    assert node.get(SEARCH, Host="ml-mlflow.team.svc:5000").status_code == 200
    assert node.get(SEARCH, Host="else.example").status_code == 403
    assert node.get("/health", None, Host="10.1.2.3:5000").status_code == 200  # A probe names the pod's address.
    for path in (SEARCH, "/api/2.0/mlflow-artifacts/artifacts", "/"):
        assert [node.get(path, password).status_code for password in (None, "password1234")] == [401, 401]


def test_runs_cannot_administer_mlflow_or_delete_what_others_made(render, node):
    runs = runs_account(render(credentials={"password": PASSWORD}))
    experiment = node.call(ADMIN, "POST", "experiments/create", name="theirs").json()["experiment_id"]
    node.call(ADMIN, "POST", "registered-models/create", name="theirs").raise_for_status()
    for method, path, fields in (
        ("POST", "users/create", {"username": "more", "password": "a long password"}),
        ("PATCH", "users/update-admin", {"username": runs[0], "is_admin": True}),
        ("PATCH", "users/update-password", {"username": "admin", "password": "a long password"}),
        ("DELETE", "users/delete", {"username": "admin"}),
        ("POST", "experiments/delete", {"experiment_id": experiment}),
        ("DELETE", "registered-models/delete", {"name": "theirs"}),
    ):
        assert node.call(runs, method, path, **fields).status_code == 403, path
    for kind in ("experiments", "registered-models"):
        node.call(runs, "POST", f"{kind}/create", name="ours").raise_for_status()


@pytest.mark.parametrize(
    ("kind", "key", "said"),
    [
        ("experiments", "experiment", "may not write to the"),
        ("registered-models", "register_as", "may not add versions"),
    ],
)
def test_a_run_that_could_not_publish_under_anothers_name_is_refused_before_it_starts(node, tmp_path, kind, key, said):
    visitor = f"visitor-{key}", "a long password"
    node.call(ADMIN, "POST", "users/create", username=visitor[0], password=visitor[1]).raise_for_status()
    node.call(ADMIN, "POST", f"{kind}/create", name="closed").raise_for_status()
    file = project(tmp_path, table(5), tracking={"uri": node.uri, key: "closed"})
    done = trimtab(
        "run",
        file,
        env=os.environ | dict(zip(("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"), visitor, strict=True)),
    )
    assert done.returncode == 2 and said in done.stderr and not (tmp_path / ".trimtab").exists()


def test_helm_test_passes_and_says_what_is_wrong_where_it_does_not(render, node):
    def helm_test(**values):
        release = render(**{"credentials": {"password": PASSWORD}, **values})
        return node.run(release, release.containers("ml-test")["test"])

    passed = helm_test()
    assert passed.returncode == 0 and "refuses a request without credentials" in passed.stdout, passed.stderr
    assert "The runs' account cannot administer MLflow" in passed.stdout
    assert not list((node.folder / "store").glob(".helm-test*"))
    (node.folder / "store/file").touch()
    for values, said in (
        ({"credentials": {"password": "another password"}}, "the release's credentials"),
        ({"env": {"TRIMTAB_STORE": "/store/file"}}, "Cannot write to the store"),
    ):
        failed = helm_test(**values)
        assert failed.returncode == 1 and said in failed.stderr and "Traceback" not in failed.stderr


def test_the_pods_commands_take_a_pipeline_to_a_model_that_the_administrator_began(render, node, tmp_path):
    node.call(ADMIN, "POST", "experiments/create", name="test").raise_for_status()
    node.call(ADMIN, "POST", "registered-models/create", name="from-$(HOME)").raise_for_status()
    table(3000).to_csv(node.folder / "store/data/data.csv", index=False)
    file = project(tmp_path, features=["x"], models=[{"name": "own", "build": "models.py:build"}])
    code = {"models.py": BUILDER, "nets/sizes.py": "RATE = 0.02"}
    entry = {"file": file.read_text(), "code": code, "overrides": {"tracking": {"register_as": "from-$(HOME)"}}}
    status, report = node.job(render(credentials={"password": PASSWORD}, pipelines={"test-run": entry}), "first")
    assert status == 0, report
    model = node.get("/api/2.0/mlflow/registered-models/alias?name=from-$(HOME)&alias=champion").json()
    assert model["model_version"]["run_id"] == report["mlflow"]["run_id"]
    assert report["mlflow"]["promotion"]["outcome"] == "first"
    assert {"key": "trimtab.claims", "value": "none"} in model["model_version"]["tags"]
    assert list((node.folder / "mlflow/artifacts").rglob("weights.npz"))
    assert (node.folder / "store/runs/test/first/summary.json").is_file()


def test_a_mistake_in_the_first_step_is_the_pods_exit_status(render, node, tmp_path):
    entry = {"file": project(tmp_path, source="absent.csv").read_text()}
    status, report = node.job(render(credentials={"password": PASSWORD}, pipelines={"test-run": entry}), "second")
    assert (status, report["retry"]) == (2, False)
    assert "store/data/absent.csv" in report["message"]


def test_mlflow_on_postgresql_keeps_its_data_and_takes_a_new_password(render, postgresql, tmp_path):
    node, secrets = Node(tmp_path), {"postgres": {"uri": postgresql + "\n"}}
    mlflow = {"database": {"existingSecret": "postgres"}}
    first, second = (render(mlflow=mlflow, credentials={"password": one}) for one in (PASSWORD, "another password"))
    with node.mlflow(first, secrets):
        node.call(ADMIN, "POST", "experiments/create", name="kept").raise_for_status()
    log = (tmp_path / "mlflow.log").read_text()
    assert not any(secret in log for secret in (PASSWORD, runs_account(first)[1], "p@ss", "p%40ss"))
    with node.mlflow(second, secrets):
        assert node.get(SEARCH).status_code == 401
        assert "kept" in [one["name"] for one in node.get(SEARCH, "another password").json()["experiments"]]
        answers = [node.call(runs_account(one), "POST", "experiments/search", max_results=1) for one in (first, second)]
        assert [answer.status_code for answer in answers] == [401, 200]
    assert not list((tmp_path / "mlflow").glob("*.db"))


def test_a_restart_undoes_no_new_password_and_backs_up_before_another_version(render, tmp_path):
    node, release = Node(tmp_path), render(credentials={"password": PASSWORD})
    runs, change = runs_account(release), {"password": "changed in MLflow", "current_password": PASSWORD}
    with node.mlflow(release):
        node.call(ADMIN, "POST", "experiments/create", name="kept").raise_for_status()
        node.call(ADMIN, "PATCH", "users/update-admin", username=runs[0], is_admin=True).raise_for_status()
        refused = node.run(release, release.containers("ml-test")["test"])
        assert refused.returncode == 1 and "administers MLflow" in refused.stderr
        node.call(ADMIN, "PATCH", "users/update-password", username="admin", **change).raise_for_status()
    (tmp_path / "mlflow/mlflow.version").write_text("3.0.0")
    with node.mlflow(release):
        assert [node.get(SEARCH, password).status_code for password in change.values()] == [200, 401]
        assert node.call(runs, "GET", "users/get", username=runs[0]).json()["user"]["is_admin"] is False
    [backup] = (tmp_path / "mlflow").glob("*.before-*.db")
    with closing(sqlite3.connect(backup)) as database:
        assert ("kept",) in database.execute("SELECT name FROM experiments").fetchall()


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"MLFLOW_TRACKING_PASSWORD": ""}, "needs MLFLOW_TRACKING_USERNAME, and an MLFLOW_TRACKING_PASSWORD"),
        ({"MLFLOW_AUTH_ADMIN_USERNAME": ""}, "RELEASE-mlflow-admin needs a username"),
        ({"MLFLOW_TRACKING_USERNAME": "admin"}, "Runs would know the administrator's account"),
    ],
)
def test_mlflow_does_not_start_without_two_accounts(render, tmp_path, variables, said):
    release = render()
    process = Node(tmp_path).process(release, release.containers("ml-mlflow")["mlflow"])
    process["env"] |= variables
    done = subprocess.run(**process, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and said in done.stderr
