"""A pipeline on a Delta table that has deletes and updates."""

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from in_process import run_step
from support.projects import project, table
from trimtab.preflight.source import describe
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import ENCODING_FILE, current_manifests, summarise
from trimtab.serving.encoder import Encoding
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location


def test_a_run_fits_the_current_rows_and_records_their_version(spark, tmp_path):
    frame = table(300).assign(store=["007", "07", "7"] * 100)
    write_deltalake(tmp_path / "t", pa.Table.from_pandas(frame), partition_by="store")
    DeltaTable(tmp_path / "t").delete("colour = 'red'")
    DeltaTable(tmp_path / "t").update({"colour": "'teal'"}, predicate="colour = 'blue'")
    pipeline = load_pipeline(project(tmp_path, source="t", features={"colour": "category", "store": "category"}))
    run = RunFolder.open(pipeline, Location.of(tmp_path / "store"), "one")
    run_step(run, "materialize", spark)

    data = summarise(run, current_manifests(run))["dataset"]
    assert data["rows"]["source"] == (frame["colour"] != "red").sum()
    assert data["table_versions"] == {"source": {"format": "delta", "version": "2"}}
    encoding = Encoding.from_json((Location(data["uri"]).parent / ENCODING_FILE).read_json())
    assert [sorted(column.values) for column in encoding.features] == [["green", "teal"], ["007", "07", "7"]]
    assert describe(spark, pipeline)["files"] == ["source: Delta table, version 2"]
