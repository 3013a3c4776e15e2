"""Starts Spark as the materialize step does, and sends Arrow batches through a Python worker."""

from trimtab.doctor.findings import findings, sound
from trimtab.ingest.spark.session import spark_session
from trimtab.runs.context import Outcome
from trimtab.spec.pipeline import Standalone


def run(_: None) -> Outcome:
    with spark_session(Standalone()) as spark:
        spark.range(3, numPartitions=1).mapInArrow(lambda batches: batches, "id long").collect()
        return findings(sound("spark", f"Spark {spark.version} starts here, and runs Python on Arrow batches."))
