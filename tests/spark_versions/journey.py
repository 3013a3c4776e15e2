"""`journey.py MASTER SOURCES`: what a team does with one Spark. It leaves its results in the working folder."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from pyspark.ml import PipelineModel
from pyspark.ml.functions import array_to_vector
from pyspark.sql import SparkSession

import trimtab
from trimtab.ingest.materialize import materialize
from trimtab.ingest.spark.session import spark_session
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location

AS_OF = datetime(2026, 3, 1, tzinfo=UTC)
master, sources = sys.argv[1], Path(sys.argv[2])
here, is_connect = Location.of("."), master.startswith("sc://")
pipelines = {file.stem: load_pipeline(file, {"spark.master": master}) for file in sorted(sources.glob("*.yaml"))}
with spark_session(pipelines["csv"]) as own:
    rows, url = own.read.parquet(f"file://{sources}/test.parquet"), pipelines["jdbc"].source.options["url"]
    rows.select("x", "count", "y").write.jdbc(f"{url};create=true", "ROWS_")
    for name, pipeline in pipelines.items():
        encoding, _ = materialize(own, pipeline, AS_OF, here / name, here / name / "raw", print)
        (here / f"{name}.json").write_json(encoding.to_json())

builder = SparkSession.builder.remote(master) if is_connect else SparkSession.builder.master(master)
spark = (
    builder.config("spark.sql.session.timeZone", "Asia/Tokyo").config("spark.sql.shuffle.partitions", 4).getOrCreate()
)
frame = spark.read.parquet(f"file://{sources}/frame.parquet")
frame = frame.withColumn("pair", array_to_vector("pair"))
trimtab.write_dataset(frame, "written")
drawn = spark.sql("SELECT id, rand() AS draw FROM range(5000) WHERE rand() < 0.5")
trimtab.write_dataset(drawn, "drawn")

features = {"x": "number", "pair": "tensor", "seen": "time", "shop": "category"}
settings = {"label": "y", "task": "classification", "features": features}
settings |= {"train": {"epochs": 3, "batch_size": 32}, "parity": {"seconds": 3600}}
trained = trimtab.Estimator("linear", name="journey", **settings).fit(frame)
PipelineModel([trained]).save(f"file://{here}/model")
PipelineModel.load(f"file://{here}/model").transform(frame).drop("pair").write.parquet(f"file://{here}/scored")
if is_connect:  # Any other would start a second Java, and `make test-lowest` does this on Spark 3.5.
    rows = f"{sources}/frame.parquet"
    trimtab.predict("models:/journey/1", rows, "predicted", store=".trimtab", overrides={"spark.master": master})
found = {
    "views": spark.catalog.listTables(),
    "version": spark.version,
    "zone": spark.conf.get("spark.sql.session.timeZone"),
    "summary": trained.summary,
}
Path("found.json").write_text(json.dumps(found))
