"""A table in a Hive metastore, which only a Spark session of its own can open."""

import subprocess
import sys

from support.projects import project, trimtab

SAVE = """
from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.host", "127.0.0.1").enableHiveSupport().getOrCreate()
spark.sql("SELECT id * 1.5D AS amount, id % 2 AS y FROM range(50)").write.saveAsTable("orders")
spark.stop()
"""


def test_check_reads_a_saved_table_with_no_setting_for_the_catalog(tmp_path):
    # Both sessions keep Derby's metastore in their working folder.
    subprocess.run([sys.executable, "-c", SAVE], cwd=tmp_path, check=True, timeout=300)
    done = trimtab("check", project(tmp_path, source={"table": "orders"}), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "amount double number" in " ".join(done.stdout.split())
