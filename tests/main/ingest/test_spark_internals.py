"""These fail when a new pyspark moves something that it does not publish."""

import re
from datetime import UTC, datetime

import psutil
import pyarrow as pa
import pytest
from pyspark.errors import PySparkException
from pyspark.sql import types as T

from support.projects import ROOT
from trimtab.ingest.spark import internals

PRIVATE = re.compile(
    r"\._(j(vm|df|sc|sparkSession|c)|gateway)\b|pyspark\.sql\.(pandas|classic)|\.pythonExec|\"_origin\""
)


def test_no_other_module_reaches_into_pyspark():
    users = [file.name for file in (ROOT / "components/trimtab").rglob("*.py") if PRIVATE.search(file.read_text())]
    assert users == ["internals.py"]


def test_schemas_are_converted_as_spark_converts_its_rows(spark):
    frame = spark.createDataFrame([(datetime(2026, 1, 1, tzinfo=UTC), [0.5])], "at timestamp, values array<double>")
    schema = internals.to_arrow_schema(frame.schema)
    assert schema == frame.toArrow().schema
    assert internals.from_arrow_schema(schema) == frame.schema
    assert internals.from_arrow_type(pa.int16()) == T.ShortType()
    with pytest.raises(TypeError):
        internals.from_arrow_type(pa.month_day_nano_interval())


def test_the_jvm_answers(spark):
    assert psutil.Process(internals.java_process(spark).pid).name() == "java"
    assert internals.has_file_system(spark, "file") and not internals.has_file_system(spark, "nothing")
    assert internals.quoted_for_database(spark, "jdbc:mysql://db/shop", "order") == "`order`"
    with pytest.raises(PySparkException) as raised:
        spark.sql("SELECT nothing")
    assert internals.java_causes(raised.value)[0][0].endswith("AnalysisException")


def test_a_plan_can_be_changed_and_run(spark):
    plan = internals.analysed_plan(spark.sql("SELECT id AS a, id + 1 AS b FROM range(2)"))
    shorter = plan.copy(internals.scala_sequence(spark, [plan.projectList().last()]), plan.child())
    assert internals.frame_of_plan(spark, shorter).toArrow().to_pydict() == {"b": [1, 2]}


def test_the_workers_python_can_be_chosen_for_a_while(spark):
    with internals.worker_python(spark, "/no/such/python"), pytest.raises(Exception, match="/no/such/python"):
        spark.range(1, numPartitions=1).mapInArrow(lambda batches: batches, "id long").collect()
    assert spark.range(1).mapInArrow(lambda batches: batches, "id long").count() == 1
