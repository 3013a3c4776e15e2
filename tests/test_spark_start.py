import shlex

import pytest

from support import project
from trimtab.ingest import java_options, session, text_lines
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location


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


@pytest.mark.parametrize(
    ("text", "is_plain"),
    [
        (b"\xef\xbb\xbfa,b\r\n\xc3\xa9,2\r\n", True),
        (b"a,b\n1,2", True),
        (b"a,b\n\n1,2\n", False),
        (b"a,b\r\r1,2\r", False),
        (b"\xef\xbb\xbf\na,b\n", False),
        (b"a,b\n \t\n", False),
        ("a,b\n\u2028\n".encode(), False),
        (b'a,b\n"1\n2",3\n', False),
        (b"a,b\ncaf\xe9,2\n", False),
    ],
)
def test_the_driver_counts_lines_as_spark_does_or_leaves_them_to_it(spark, tmp_path, monkeypatch, text, is_plain):
    path = tmp_path / "a.csv"
    path.write_bytes(text)
    files = text_lines.TextFiles(spark, str(path), [Location.of(path)], {})
    assert files._are_small_and_plain('"') == is_plain
    if is_plain:
        by_driver = files.census(",", '"')
        monkeypatch.setattr(text_lines, "_DRIVER_BYTES", 0)
        assert files.census(",", '"') == by_driver
