import shlex

import pytest

from support.projects import project
from trimtab.ingest.spark import java_options, session
from trimtab.spec.loading import load_pipeline


@pytest.mark.parametrize(
    ("name", "megabytes", "is_short"), [("a.csv", 40, True), ("a.csv", 70, False), ("a.parquet", 9, False)]
)
def test_only_a_short_job_goes_without_the_optimising_compiler(tmp_path, name, megabytes, is_short):
    with open(tmp_path / name, "wb") as file:
        file.truncate(megabytes << 20)
    settings = session._local_defaults(load_pipeline(project(tmp_path, source={"path": name})))
    assert ("TieredStopAtLevel" in settings["spark.driver.defaultJavaOptions"]) == is_short


def test_the_archive_is_named_only_where_it_exists(tmp_path, monkeypatch):
    archive = tmp_path / 'my "own" classes.jsa'
    monkeypatch.setattr(java_options, "CLASS_ARCHIVE", archive)
    assert "Archive" not in java_options.java_options(True)
    archive.touch()
    assert f"-XX:SharedArchiveFile={archive}" in shlex.split(java_options.java_options(True))


def test_workers_have_the_installed_pyspark_and_the_libraries_before_their_first_task(spark):
    def look(_):
        import sys

        return sys.modules["pyspark"].__file__, "trimtab.ingest.materialize" in sys.modules

    import pyspark

    assert spark.sparkContext.parallelize([0], 1).map(look).collect() == [(pyspark.__file__, True)]


def test_a_pods_role_reaches_the_s3a_connector_unless_it_has_keys_of_its_own(tmp_path, monkeypatch):
    def provider(**conf):
        return session._role_defaults(load_pipeline(project(tmp_path, spark={"conf": conf})))

    assert not provider()
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    assert provider()["spark.hadoop.fs.s3a.aws.credentials.provider"].endswith(".DefaultCredentialsProvider")
    assert not provider(**{"spark.hadoop.fs.s3a.access.key": "${env:KEY}"})
