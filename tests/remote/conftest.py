import os
import sys
from pathlib import Path

import pytest

from remote.servers import free_ports, listens, server
from suite.s3 import seaweedfs, variables


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The server's port."""
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        for name, value in variables(port).items():
            patch.setenv(name, value)
        yield port


@pytest.fixture(scope="session")
def tracking_uri(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("mlflow"), free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["PATH"] = str(Path(sys.executable).parent)  # Or the server would look for a Docker daemon.
    command += ["--backend-store-uri", "sqlite:///db"]
    with server(command, folder / "log", lambda: listens(port), env=environment):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def spark(s3, spark):
    """Executors get the environment that Java started with. Without the server's address, they would ask AWS."""
    endpoint = spark._jvm.System.getenv("AWS_ENDPOINT_URL")
    assert endpoint == variables(s3)["AWS_ENDPOINT_URL"], "Spark started before S3. Run tests/remote by itself."
    return spark
