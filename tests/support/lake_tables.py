"""Delta and Iceberg tables with deletes and updates, written by the formats' own libraries wherever they can."""

import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.table.snapshots import SnapshotSummaryCollector
from pyroaring import BitMap

STORES = ["007", "7", "a b/ü%", None]
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def orders(ids):
    return pa.table({"id": ids, "x": [i / 2 for i in ids], "store": [STORES[i % 4] for i in ids]})


def current_orders():
    """What `delta_table` and `iceberg_table` hold in the end."""
    rows = orders(range(5, 40)).to_pylist()
    return [row | {"x": -1.0} if 10 <= row["id"] < 13 else row for row in rows]


def delta_table(folder):
    write_deltalake(folder, orders(range(20)), partition_by="store")
    write_deltalake(folder, orders(range(20, 40)), mode="append")
    table = DeltaTable(folder)
    table.delete("id < 5")
    table.update(new_values={"x": -1.0}, predicate="id >= 10 AND id < 13")
    return table


def iceberg_table(folder):
    """The table is at `folder/lake/orders`. Its first files were written before it had partitions."""
    catalog = SqlCatalog("test", uri="sqlite://", warehouse=str(folder))
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.orders", orders([0]).schema)
    table.append(orders(range(20)))
    with table.update_spec() as spec:
        spec.add_identity("store")
    table.append(orders(range(20, 40)))
    table.delete("id < 5")
    table.overwrite(orders([10, 11, 12]).set_column(1, "x", [[-1.0] * 3]), "id >= 10 AND id < 13")
    return table


def commit(folder, version, *actions):
    (folder / "_delta_log").mkdir(exist_ok=True)
    (folder / f"_delta_log/{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def bitmap_bytes(positions):
    """The 64-bit Roaring bitmap that the deletion vectors of both formats hold, after their common magic number."""
    return struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()


def framed(content):
    return struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content))


def delete_by_vector(folder, version, path, positions):
    """Commits a deletion vector as Delta's protocol describes it, since the library writes none."""
    name, content = uuid.UUID(int=version), bitmap_bytes(positions)
    (folder / f"deletion_vector_{name}.bin").write_bytes(b"\1" + framed(content))
    text = "".join(
        _Z85[word // 85**power % 85] for word in struct.unpack(">4I", name.bytes) for power in range(5)[::-1]
    )
    vector = {"storageType": "u", "pathOrInlineDv": text, "offset": 1}
    vector |= {"sizeInBytes": len(content), "cardinality": len(positions)}
    file = {"path": path, "partitionValues": {}, "size": (folder / path).stat().st_size, "dataChange": True}
    stats = json.dumps({"numRecords": pq.read_metadata(folder / path).num_rows})
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit(
        folder,
        version,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": file},
        {"add": {**file, "modificationTime": 0, "stats": stats, "deletionVector": vector}},
    )


def add_delete_file(table, file, partition, content=DataFileContent.POSITION_DELETES):
    """Commits a delete file as Spark and Flink do. The library writes none, so its manifest is relabelled."""
    deletes = DataFile.from_args(
        content=content,
        file_path=str(file),
        file_format=FileFormat(file.suffix[1:].upper()),
        partition=partition,
        record_count=1,
        file_size_in_bytes=file.stat().st_size,
    )
    deletes.spec_id = table.spec().spec_id
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        patch.setattr(SnapshotSummaryCollector, "add_file", lambda *_, **__: None)
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            append.append_data_file(deletes)
