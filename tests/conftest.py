import fcntl
import gc
import os
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

from trimtab.process.launching import collect_garbage_less_often

for name in [name for name in os.environ if name.startswith(("MLFLOW_", "TRIMTAB_", "AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    KERAS_BACKEND="tensorflow",
    PYSPARK_PYTHON=sys.executable,
    SPARK_LOCAL_IP="127.0.0.1",
    TF_CPP_MIN_LOG_LEVEL="2",
)
pytest.register_assert_rewrite("support")
settings.register_profile(
    "untimed", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("untimed")
collect_garbage_less_often()


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Training collects garbage after each wave, and would look through every library's objects each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def no_mlflow_settings_left():
    """Steps set them for their whole process. A later file's commands would then report to this file's database."""
    yield
    if mlflow := sys.modules.get("mlflow"):
        mlflow.set_tracking_uri(None)
    for name in [name for name in os.environ if name.startswith("MLFLOW_") and name != "MLFLOW_DISABLE_TELEMETRY"]:
        del os.environ[name]


@pytest.fixture(scope="session")
def spark():
    """The session that the materialize step would start, shared so that each test does not pay for a JVM."""
    from trimtab.ingest.spark.session import spark_session
    from trimtab.spec.pipeline import Pipeline

    master = os.environ.get("TEST_SPARK_MASTER", "local[2]")  # Such as sc://127.0.0.1:15002, for a server of your own.
    pipeline = Pipeline(name="tests", source=__file__, label="y", task="regression", spark={"master": master})
    with spark_session(pipeline) as session:
        yield session


@pytest.fixture(scope="session")
def todays_run(tmp_path_factory):
    """The stored runs' project as this code runs it, once for all test processes."""
    from support.projects import run_json
    from support.stored_run import RELEASE_0_3

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "todays-run"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.copytree(RELEASE_0_3 / "project", folder / "project")
            run_json(folder / "project/pipeline.yaml", "--store", folder / "store", "--run-id", "first")
    return folder
