"""Makes Java's archive of Spark's classes, from those that a small materialize step loads."""

import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trimtab.errors import InputError, TrimtabError
from trimtab.ingest.java_options import CLASS_ARCHIVE, path_option
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

_ROWS = 200
_SQL = "SELECT * FROM source LEFT JOIN other USING (id) WHERE id >= :first"


def precompile() -> Path:
    """Replaces the archive, and returns its path. Runs that are under way keep the one that they have open."""
    try:
        CLASS_ARCHIVE.parent.mkdir(parents=True, exist_ok=True)
        # Java cannot make an archive while it uses one.
        CLASS_ARCHIVE.unlink(missing_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=CLASS_ARCHIVE.parent)
    except OSError as error:
        raise InputError(
            f"Cannot write {CLASS_ARCHIVE}: {error.strerror}. Run this as the user who installed Trimtab."
        ) from None
    with scratch as folder:
        made = Path(folder, CLASS_ARCHIVE.name)
        command = [sys.executable, "-m", __name__, str(made)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if done.returncode or not made.exists():
            last = "\n".join(done.stdout.strip().splitlines()[-5:])
            raise InputError(f"Java made no archive of Spark's classes. Runs work without one. It ended with:\n{last}")
        os.replace(made, CLASS_ARCHIVE)
    return CLASS_ARCHIVE


def _rehearse(archive: Path) -> None:
    from trimtab.ingest.materialize import materialize
    from trimtab.ingest.session import spark_session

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
            java = spark.sparkContext._gateway.proc  # type: ignore[union-attr]
            output = Location.of(folder)
            materialize(spark, pipeline, datetime.now(UTC), output / "datasets", output / "raw", print)
    java.stdin.close()  # Spark's sign to end, upon which Java writes the archive.
    sys.exit(java.wait())


if __name__ == "__main__":
    try:
        _rehearse(Path(sys.argv[1]))
    except TrimtabError as error:
        sys.exit(str(error))
