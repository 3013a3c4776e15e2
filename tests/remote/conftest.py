import pytest

from suite.s3 import seaweedfs, variables


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The server's port."""
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        for name, value in variables(port).items():
            patch.setenv(name, value)
        yield port
