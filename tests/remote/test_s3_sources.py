"""Sources on a real S3 server, read by a Spark that has no connector for it."""

import shutil

import pytest
from deltalake import write_deltalake

from support import lake_tables as lake
from support.projects import AS_OF, project, table, table_in
from trimtab import InputError, write_dataset
from trimtab.ingest.sources.reading import read_rows
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.store.source_files import source_fingerprint


@pytest.fixture
def read(s3, spark, tmp_path):
    """Spark starts after the server, so that it has the keys."""
    return lambda source: read_rows(spark, load_pipeline(project(tmp_path, source=source)), AS_OF, print).rows


def put(name, content):
    Location.of(f"s3://bucket/{name}").write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_partition_folders_are_read_within_the_window_and_fingerprinted(read, tmp_path, kind):
    content = getattr(table(10), f"to_{kind}")(index=False)
    for day in (26, 27, 28):
        put(f"{kind}/day=2026-02-{day}/rows.{kind}", content if day > 26 else b"\xff not a table")
    sql = "SELECT x, day(day) FROM source WHERE day >= :start AND day < :end"
    rows = read({"path": f"s3a://bucket/{kind}/", "window": "2d", "sql": sql}).collect()
    assert sorted(map(tuple, rows)) == sorted((x, day) for x in table(10)["x"] for day in (27, 28))

    pipeline = load_pipeline(tmp_path / "pipeline.yaml")
    before = source_fingerprint(pipeline, AS_OF)
    put(f"{kind}/day=2026-02-25/rows.{kind}", content)
    assert source_fingerprint(pipeline, AS_OF) == before
    put(f"{kind}/day=2026-02-28/more.{kind}", content)
    assert source_fingerprint(pipeline, AS_OF) != before


def test_globs_single_files_images_and_petastorm_are_read(read, spark):
    for name in ("a1", "a2", "b1"):
        put(f"some/{name}.parquet", table(10).to_parquet())
    put("some/c.jsonl", table(7).to_json(orient="records", lines=True))
    put("pets/cats/1.png", b"bytes")
    write_dataset(spark.sql("SELECT array(1, 2) AS pair"), "s3://bucket/stored")
    assert read("s3://bucket/some/a?.parquet").count() == 20
    assert read("s3://bucket/some/c.jsonl").count() == 7
    assert tuple(read("s3://bucket/pets").first()) == (b"bytes", "cats", "cats/1.png")
    assert read("s3://bucket/stored").first().pair == [1, 2]


def test_a_missing_or_damaged_source_is_named(read):
    put("damaged/rows.parquet", table(10).to_parquet()[:-9])
    with pytest.raises(InputError, match=r"s3://bucket/damagd does not exist\. Did you mean 'damaged'"):
        read("s3://bucket/damagd")
    with pytest.raises(InputError, match=r"Cannot read s3://bucket/damaged/rows\.parquet: "):
        read("s3://bucket/damaged")


def test_delta_and_iceberg_tables_give_their_current_rows(read, tmp_path):
    lake.delta_table(tmp_path / "lake/changes")
    lake.iceberg_table(tmp_path)
    write_deltalake(tmp_path / "lake/vectors", lake.orders(range(40)))
    lake.delete_by_vector(tmp_path / "lake/vectors", 1, next(tmp_path.glob("lake/vectors/*.parquet")).name, range(5))
    Location.of(tmp_path / "lake").copy_to(Location("s3://bucket/lake"))
    shutil.rmtree(tmp_path / "lake")
    current, undeleted = lake.current_orders(), lake.orders(range(5, 40)).to_pylist()
    for uri, expected in [
        ("s3://bucket/lake/changes", current),
        ("s3a://bucket/lake/orders", current),
        ("s3a://bucket/lake/vectors", undeleted),
    ]:
        assert table_in(uri).sort_by("id").to_pylist() == read(uri).toArrow().sort_by("id").to_pylist() == expected
