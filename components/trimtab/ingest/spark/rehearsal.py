"""A program that materializes a small table, and has Java archive the classes that this loaded."""

import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.errors import TrimtabError
from trimtab.ingest.materialize import materialize
from trimtab.ingest.spark.internals import java_process
from trimtab.ingest.spark.java_options import path_option
from trimtab.ingest.spark.session import spark_session
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

_ROWS = 200
_SQL = "SELECT * FROM source LEFT JOIN other USING (id) WHERE id >= :first"


def _rehearse(archive: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="trimtab-") as name:
        folder, ids = Path(name), range(_ROWS)
        lines = [f'{i},{i / 7},"{"abc"[i % 3]}",2026-01-{1 + i % 28:02d}T10:00:00Z,{i % 2}\n' for i in ids]
        (folder / "rows.csv").write_text("".join(["id,x,word,time,y\n", *lines]))
        pq.write_table(pa.table({"id": ids, "pair": [[i, 0.5] for i in ids]}), folder / "other.parquet")
        source = {"path": str(folder / "rows.csv"), "views": {"other": str(folder / "other.parquet")}}
        options = path_option("-XX:ArchiveClassesAtExit", archive)
        pipeline = Pipeline.model_validate(
            {
                "name": "precompile",
                "source": {**source, "sql": _SQL, "params": {"first": 0}},
                "label": "y",
                "task": "classification",
                "spark": {"master": "local[2]", "conf": {"spark.driver.extraJavaOptions": options}},
            }
        )
        with spark_session(pipeline) as spark:
            java = java_process(spark)
            output = Location.of(folder)
            materialize(spark, pipeline, datetime.now(UTC), output / "datasets", output / "raw", print)
    assert java and java.stdin
    java.stdin.close()  # Spark's sign to end, upon which Java writes the archive.
    sys.exit(java.wait())


if __name__ == "__main__":
    try:
        _rehearse(Path(sys.argv[1]))
    except TrimtabError as error:
        sys.exit(str(error))
