import os
import sys

import pytest

for name in [name for name in os.environ if name.startswith(("MLFLOW_", "TRIMTAB_", "AWS_"))]:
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


@pytest.fixture(scope="session")
def spark():
    """The session that the materialize step would start, shared so that each test does not pay for a JVM."""
    from trimtab.ingest.session import spark_session
    from trimtab.spec.pipeline import Pipeline

    pipeline = Pipeline(name="tests", source=__file__, label="y", task="regression", spark={"master": "local[2]"})
    with spark_session(pipeline) as session:
        yield session
