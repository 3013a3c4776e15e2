import json
import shutil
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.manifest import DataFileContent
from pyiceberg.types import LongType

from support import lake_tables as lake
from support.projects import AS_OF, project, table_in
from trimtab import InputError, open_dataset, shard_dataset
from trimtab.dataset.reader import describe_location
from trimtab.ingest.sources.reading import read_rows, versions_of
from trimtab.preflight.checks import check_sources
from trimtab.spec.loading import load_pipeline
from trimtab.store.source_files import find_files, source_fingerprint


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def rows_in(*uris):
    return by_id(table_in(*uris).to_pylist())


def pipeline_of(folder, source):
    return load_pipeline(project(folder, source=source))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Each format's folder and version."""
    folder = tmp_path_factory.mktemp("lake [ü]")
    delta, iceberg = lake.delta_table(tmp_path_factory.mktemp("delta")), lake.iceberg_table(folder)
    shutil.copytree(delta.table_uri.removeprefix("file://"), folder / "delta")
    return {
        "delta": (folder / "delta", "3"),
        "iceberg": (folder / "lake/orders", str(iceberg.current_snapshot().snapshot_id)),
    }


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_table_gives_its_current_rows_and_its_version_everywhere(spark, tables, tmp_path, kind):
    (folder, version), expected = tables[kind], lake.current_orders()
    assert sum(pq.read_metadata(file).num_rows for file in folder.rglob("*.parquet")) > 40
    assert rows_in(folder) == expected
    assert rows_in(*shard_dataset(folder, 3, tmp_path / "shards")["datasets"]) == expected
    assert rows_in(shutil.copytree(folder, tmp_path / "moved")) == expected
    assert describe_location(str(folder)).items() >= {"format": kind, "version": version, "rows": 35}.items()
    for named in (None, "parquet", kind):
        read = read_rows(spark, pipeline_of(tmp_path, {"path": str(folder), "format": named}), AS_OF, print)
        assert versions_of(read.tables) == {"source": {"format": kind, "version": version}}
    assert by_id(read.rows.toArrow().to_pylist()) == expected


def test_a_part_of_a_table_gives_only_its_current_rows(tables, tmp_path):
    folder = tables["delta"][0]
    assert rows_in(folder / "store=007") == [row for row in lake.current_orders() if row["store"] == "007"]
    current = find_files(pipeline_of(tmp_path, str(folder)), "source")
    globbed = find_files(pipeline_of(tmp_path, f"{folder}/*/*.parquet"), "source")
    assert globbed.keys() == current.keys()
    replaced = next(file for file in folder.rglob("*.parquet") if str(file) not in map(str, current))
    with pytest.raises(InputError, match="has none of that table's current rows"):
        open_dataset(replaced)
    with pytest.raises(InputError, match="holds a table with a log of its own"):
        open_dataset(folder.parent)
    with pytest.raises(InputError, match=r"source\.path: .* holds a table with a log of its own"):
        check_sources(pipeline_of(tmp_path, str(folder.parent)))


def test_a_run_goes_stale_with_a_new_version_unless_it_pins_one(tmp_path):
    table = lake.delta_table(tmp_path / "t")
    latest, pinned = (pipeline_of(tmp_path, {"path": "t", "options": options}) for options in ({}, {"versionAsOf": 0}))
    before = source_fingerprint(latest), source_fingerprint(pinned)
    table.create_checkpoint()
    assert source_fingerprint(latest) == before[0]
    table.delete("id = 39")
    assert source_fingerprint(latest) != before[0] and source_fingerprint(pinned) == before[1]
    assert sum(pq.read_metadata(file.path).num_rows for file in find_files(pinned, "source")) == 20
    for options, message in [
        ({"versionAsOf": 99}, "no such version"),
        ({"timestampAsOf": "2001-01-01"}, "no such version"),
        ({"readChangeFeed": True}, "option readchangefeed cannot be used"),
    ]:
        with pytest.raises(InputError, match=message):
            check_sources(pipeline_of(tmp_path, {"path": "t", "options": options}))


def test_a_window_leaves_a_tables_other_partitions_unopened(tmp_path):
    write_deltalake(
        tmp_path / "t", pa.table({"id": [1, 2], "day": [date(2026, 2, 1), date(2026, 2, 28)]}), partition_by="day"
    )
    source = {"path": "t", "window": "3d", "sql": "SELECT * FROM source WHERE day >= :start"}
    assert [file.parent.name for file in find_files(pipeline_of(tmp_path, source), "source", AS_OF)] == [
        "day=2026-02-28"
    ]


def test_delta_keeps_the_types_of_its_log_through_added_columns_and_partitions(tmp_path):
    at, far = datetime(2026, 1, 2, 3, 4, 5, 6, UTC), datetime(9999, 12, 31, tzinfo=UTC)
    first = {"id": 1, "at": at, "on": True, "price": Decimal("1.50"), "until": far, "parts": {"a": 1}}
    second = {**first, "id": 2, "on": None, "parts": {"a": 2, "b": ["x"]}, "later": 0.5}
    write_deltalake(tmp_path, pa.Table.from_pylist([first]), partition_by=["at", "on", "price"])
    more = pa.Table.from_pylist([second, {**second, "id": 3, "on": False}])
    write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    assert rows_in(tmp_path) == [{**first, "parts": {"a": 1, "b": None}, "later": None}, *more.to_pylist()]


def test_delta_leaves_out_the_rows_of_a_deletion_vector(spark, tmp_path):
    folder, deleted = tmp_path / "t", {0, 3, *range(10, 20), 28}
    write_deltalake(folder, lake.orders(range(30)))
    [file] = folder.glob("*.parquet")
    pq.write_table(lake.orders(range(30)), file, row_group_size=10)
    lake.delete_by_vector(folder, 1, file.name, deleted)
    expected = lake.orders([i for i in range(30) if i not in deleted]).to_pylist()
    assert by_id(pa.table(DeltaTable(folder).scan()).to_pylist()) == expected
    assert rows_in(folder) == rows_in(*shard_dataset(folder, 4, tmp_path / "shards")["datasets"]) == expected
    assert read_rows(spark, pipeline_of(tmp_path, "t"), AS_OF, print).rows.toArrow().to_pylist() == expected
    next(folder.glob("deletion_vector*")).unlink()
    with pytest.raises(InputError, match="Cannot read the Delta table"):
        open_dataset(folder)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_finds_renamed_columns_and_not_dropped_ones(tmp_path, mode):
    def column(name, number):
        marks = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
        return {"name": name, "type": "long", "nullable": True, "metadata": marks}

    stored = pa.schema([pa.field(f"col-{i}", pa.int64(), metadata={"PARQUET:field_id": str(i)}) for i in (1, 2)])
    pq.write_table(pa.table([[1], [2]], schema=stored), tmp_path / "a.parquet")
    columns = [column("id", 1), column("col-2", 3), column("the day", 4)]
    settings = {"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": ["the day"]}
    settings["schemaString"] = json.dumps({"type": "struct", "fields": columns})
    settings["configuration"] = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "4"}
    file = {
        "path": "a.parquet",
        "partitionValues": {"col-4": "9"},
        "size": 1,
        "modificationTime": 0,
        "dataChange": True,
    }
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    lake.commit(tmp_path, 0, {"protocol": protocol}, {"metaData": settings}, {"add": file})
    assert rows_in(tmp_path) == [{"id": 1, "col-2": None, "the day": 9}]


def test_iceberg_follows_renamed_columns_and_delete_files_and_refuses_equality_deletes(tmp_path):
    table, folder = lake.iceberg_table(tmp_path), tmp_path / "lake/orders"
    first = table.metadata_location
    with table.update_schema() as schema:
        schema.rename_column("x", "price")
    with table.update_schema() as schema:
        schema.add_column("x", LongType())
    one, other = [task.file for task in table.scan().plan_files() if task.file.record_count == 5][:2]
    pq.write_table(pa.table({"file_path": [one.file_path] * 2, "pos": [0, 3]}), folder / "data/deletes.parquet")
    lake.add_delete_file(table, folder / "data/deletes.parquet", one.partition)
    blob = lake.framed(lake.bitmap_bytes([1]))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    entry |= {"length": len(blob), "properties": {"referenced-data-file": other.file_path, "cardinality": "1"}}
    footer = json.dumps({"blobs": [entry]}).encode()
    (folder / "v.puffin").write_bytes(b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    lake.add_delete_file(table, folder / "v.puffin", other.partition)

    found = rows_in(folder)
    assert found == by_id(table.scan().to_arrow().to_pylist())
    assert len(found) == 32 and found[0] == {"id": 5, "price": 2.5, "store": "7", "x": None}
    assert rows_in(first) == lake.current_orders()
    lake.add_delete_file(table, folder / "data/deletes.parquet", one.partition, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(InputError, match="it has equality deletes"):
        open_dataset(folder)


def test_iceberg_reads_a_chosen_snapshot_and_never_guesses_between_rival_metadata(tables, tmp_path):
    folder = shutil.copytree(tables["iceberg"][0], tmp_path / "t")
    newest = max(folder.glob("metadata/*.metadata.json"))
    oldest = json.loads(newest.read_text())["snapshots"][0]["snapshot-id"]
    files = find_files(pipeline_of(tmp_path, {"path": "t", "options": {"snapshot-id": oldest}}), "source")
    assert [pq.read_table(file.path)["id"].to_pylist() for file in files] == [list(range(20))]
    shutil.copy(newest, newest.with_name(newest.name[:6] + "failed.metadata.json"))
    with pytest.raises(InputError, match="Only its catalog knows"):
        open_dataset(folder)
    assert len(find_files(pipeline_of(tmp_path, str(newest)), "source")) > 1


def test_what_cannot_be_read_rightly_is_refused(spark, tmp_path, monkeypatch):
    write_deltalake(tmp_path / "newer", lake.orders([1]))
    features = {"readerFeatures": ["unheardOf"], "writerFeatures": ["unheardOf"]}
    lake.commit(tmp_path / "newer", 1, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    (tmp_path / "hudi/.hoodie").mkdir(parents=True)
    pq.write_table(lake.orders([1]), tmp_path / "hudi/a.parquet")
    for name, kind, message in [("newer", "delta", "Delta table .*unheardOf"), ("hudi", "hudi", "Hudi table")]:
        with pytest.raises(InputError, match=message):
            open_dataset(tmp_path / name)
        with pytest.raises(InputError, match=message):
            check_sources(pipeline_of(tmp_path, name))
        check_sources(named := pipeline_of(tmp_path, {"path": name, "format": kind}))  # Spark may have the jar.
        with pytest.raises(InputError, match=message):
            read_rows(spark, named, AS_OF, print)
    monkeypatch.setattr("trimtab.store.source_files.find_files", lambda *_: None)  # As on HDFS.
    with pytest.raises(InputError, match=r"would give its deleted rows too\. Set format: delta"):
        read_rows(spark, pipeline_of(tmp_path, {"path": "newer", "format": "parquet"}), AS_OF, print)
