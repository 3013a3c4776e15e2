"""What an upgrade makes of the Secrets that it finds, which Helm can look up only in a real cluster."""

import base64

import pytest
import yaml

from cluster.release import CHART

ADMINISTRATOR = {"username": "admin", "password": "the password of old"}


@pytest.fixture(scope="module")
def upgrade(namespace):
    """Renders an upgrade of the release `old`, whose one Secret holds the administrator, as release 0.3.0 left it."""
    keys = {f"MLFLOW_TRACKING_{key.upper()}": text for key, text in ADMINISTRATOR.items()}
    namespace.create("v1", "Secret", "old-credentials", stringData=keys)
    command = "template", "old", CHART, "--is-upgrade", "--dry-run=server", "--set=image.registry=localhost"
    return lambda *options: namespace.run("helm", *command, *options, check=False)


def test_the_administrator_keeps_its_password_and_the_runs_get_another_account(upgrade):
    done = upgrade()
    assert done.returncode == 0, done.stderr
    secrets = {
        found["metadata"]["name"]: {key: base64.b64decode(text).decode() for key, text in found["data"].items()}
        for found in yaml.safe_load_all(done.stdout)
        if found and found["kind"] == "Secret"
    }
    assert secrets["old-mlflow-admin"] == ADMINISTRATOR
    assert secrets["old-credentials"]["MLFLOW_TRACKING_USERNAME"] == "trimtab-runs"
    assert ADMINISTRATOR["password"] not in secrets["old-credentials"].values()


def test_an_upgrade_that_would_leave_mlflow_without_its_administrator_is_refused(namespace, upgrade):
    assert "The Secret old-mlflow-admin is missing" in upgrade("--set=credentials.create=false").stderr
    namespace.create("v1", "Secret", "old-mlflow-admin", stringData=ADMINISTRATOR)
    done = upgrade("--set=credentials.create=false")
    namespace.kubectl("delete", "secret", "old-mlflow-admin")
    assert done.returncode == 0, done.stderr
