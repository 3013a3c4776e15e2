"""The part of `trimtab check` that needs Spark: the source's columns, and what each would be used as."""

from datetime import UTC, datetime

from trimtab.errors import InputError
from trimtab.ingest.selection import select_columns
from trimtab.ingest.session import spark_session, worded_errors
from trimtab.ingest.sources import read_source
from trimtab.spec.pipeline import Pipeline
from trimtab.steps.context import Outcome


def run(pipeline: Pipeline) -> Outcome:
    with spark_session(pipeline) as spark:
        rows, _ = read_source(spark, pipeline, datetime.now(UTC))
        used = {column.index: column for column in select_columns(pipeline, rows.schema)}
        with worded_errors("source"):
            if not pipeline.source.window and rows.isEmpty():
                raise InputError("source: it has no rows. Check source.path, and any filter in source.sql.")
        columns = []
        for index, (name, spark_type) in enumerate(rows.dtypes):
            column = used.get(index)
            use = "not used" if not column else f"label ({column.kind})" if column.is_label else column.kind
            columns.append([name, spark_type, use])
    return Outcome({"columns": columns})
