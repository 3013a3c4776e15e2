import pytest

from suite.s3 import seaweedfs, variables


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The server's port."""
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        for name, value in variables(port).items():
            patch.setenv(name, value)
        yield port


@pytest.fixture(scope="session")
def spark(s3, spark):
    """Executors get the environment that Java started with. Without the server's address, they would ask AWS."""
    endpoint = spark._jvm.System.getenv("AWS_ENDPOINT_URL")
    assert endpoint == variables(s3)["AWS_ENDPOINT_URL"], "Spark started before S3. Run tests/remote by itself."
    return spark
