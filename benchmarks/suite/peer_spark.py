"""The Spark of a peer whose start is timed."""

from suite.race import ROOT


def session():
    """Its Java starts as Trimtab's does, so that the two differ only in their work."""
    from pyspark.sql import SparkSession

    options = f'-XX:+UseParallelGC "-XX:SharedArchiveFile={ROOT}/.venv/share/trimtab/spark-classes.jsa"'
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.memory": "3g"}
    builder = SparkSession.builder.master("local[2]").config("spark.driver.extraJavaOptions", options)
    return builder.config(map=settings).getOrCreate()
