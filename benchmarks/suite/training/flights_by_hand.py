"""The flights example as a careful engineer would script it, with no checks: Spark, Petastorm, `fit` and MLflow.

Run in Petastorm's environment, in the example's folder. Prints the labelled rows and the best validation loss.
"""

import json
from pathlib import Path

import numpy as np
import yaml

EPOCHS, BATCH_SIZE, STEPS_A_CALL = 5, 64, 64
MODELS = [([], 0.003), ([64], 0.001), ([64], 0.003)]
"""The example's, as hidden units and a learning rate."""


def write_splits(pipeline: dict, folder: Path) -> tuple[dict[str, int], dict[str, int]]:
    """Returns each split's rows, and each category's count of values."""
    from pyspark.sql import SparkSession
    from pyspark.sql import functions as F

    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.memory": "3g"}
    spark = SparkSession.builder.master("local[2]").config(map=settings | {"spark.sql.shuffle.partitions": 2})
    spark, source = spark.getOrCreate(), pipeline["source"]
    for view, path in {"source": source["path"], **source["views"]}.items():
        spark.read.csv(path, header=True, inferSchema=True, nullValue="NA", samplingRatio=0.05).createTempView(view)
    rows = spark.sql(source["sql"], source["params"]).dropna(subset="late").withColumn("draw", F.rand(0)).cache()
    split = F.when(F.col("draw") < 0.8, "train").when(F.col("draw") < 0.9, "validation").otherwise("test")
    kinds = pipeline["features"]
    numbers, categories = ([name for name in kinds if kinds[name] == kind] for kind in ("number", "category"))
    figures = [F.array(F.mean(name), F.std(name)).alias(name) for name in numbers]
    figures += [F.array_sort(F.collect_set(name)).alias(name) for name in categories]
    [fitted] = rows.where(split == "train").agg(*figures).collect()
    columns = [F.coalesce((F.col(n) - fitted[n][0]) / fitted[n][1], F.lit(0)).cast("float").alias(n) for n in numbers]
    columns += [F.array_position(F.lit(fitted[name]), F.col(name)).cast("int").alias(name) for name in categories]
    encoded = rows.select(*columns, F.col("late").cast("int"), split.alias("split"), "draw")
    shuffled = encoded.repartition(2, "draw").sortWithinPartitions("split", "draw").drop("draw")
    shuffled.write.option("parquet.block.size", 1 << 20).partitionBy("split").parquet(str(folder))
    counts = dict(rows.groupBy(split).count().collect())
    spark.stop()
    return counts, {name: len(fitted[name]) + 1 for name in categories}


def stream(folder: Path, numbers: list[str], sizes: dict[str, int]):
    """Petastorm reads each row group once; later epochs and models take them from memory."""
    import tensorflow as tf
    from petastorm import make_batch_reader
    from petastorm.tf_utils import make_petastorm_dataset

    def batches(group):
        group = group._asdict()
        fed = {name: group[name] for name in sizes} | {"numbers": tf.stack([group[name] for name in numbers], 1)}
        return tf.data.Dataset.from_tensor_slices((fed, group["late"])).batch(BATCH_SIZE, drop_remainder=True)

    with make_batch_reader(f"file://{folder}", workers_count=2) as reader:
        data = make_petastorm_dataset(reader).flat_map(batches).cache()
        count = int(data.reduce(0, lambda seen, _: seen + 1))
    return data.apply(tf.data.experimental.assert_cardinality(count)).shuffle(count).prefetch(tf.data.AUTOTUNE)


def build(numbers: int, sizes: dict[str, int], units: list[int], learning_rate: float):
    import keras

    inputs = {name: keras.Input((), dtype="int32", name=name) for name in sizes}
    parts = [keras.layers.Embedding(size, 8 if units else 1)(inputs[name]) for name, size in sizes.items()]
    inputs["numbers"] = keras.Input((numbers,), name="numbers")
    hidden = keras.layers.Concatenate()([*parts, inputs["numbers"]])
    for width in units:
        hidden = keras.layers.Dense(width, "relu")(hidden)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    optimizer = keras.optimizers.Adam(learning_rate)
    model.compile(optimizer, "binary_crossentropy", jit_compile=True, steps_per_execution=STEPS_A_CALL)
    return model


def main() -> None:
    import mlflow

    pipeline, folder = yaml.safe_load(Path("pipeline.yaml").read_text()), Path("splits").absolute()
    counts, sizes = write_splits(pipeline, folder)
    numbers = [name for name in pipeline["features"] if name not in sizes]
    train, validation = (stream(folder / f"split={name}", numbers, sizes) for name in ("train", "validation"))
    models, losses = [build(len(numbers), sizes, *one) for one in MODELS], []
    for model in models:
        model.fit(train, epochs=EPOCHS, verbose=0)
        losses.append(model.evaluate(validation, verbose=0))
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run():
        mlflow.log_metric("validation_loss", min(losses))
        # As a graph, since Keras cannot write its own format with the NumPy that Petastorm needs.
        models[np.argmin(losses)].export("model", verbose=False)
        mlflow.log_artifacts("model", "model")
        mlflow.MlflowClient().create_registered_model("flights")
        mlflow.MlflowClient().create_model_version("flights", mlflow.get_artifact_uri("model"))
    print(json.dumps({"rows": sum(counts.values()), "loss": min(losses)}))


if __name__ == "__main__":
    main()
