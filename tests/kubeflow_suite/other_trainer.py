"""Someone else's trainer: logistic regression, averaged over the plan's shards. Arguments: dataset, plan, model."""

import json
import sys
from pathlib import Path

sys.modules["trimtab"] = None  # Importing it now fails.

import numpy as np  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

dataset, plan, model = map(Path, sys.argv[1:])


def read(piece):
    group = pq.ParquetFile(dataset / "train" / piece["file"]).read_row_group(piece["row_group"])
    return group.slice(piece["start"], piece["stop"] - piece["start"])


def arrays(table):
    return np.column_stack([table["x"], table["noise"], np.ones(len(table))]), table["y"].to_numpy()


def fit(features, labels):
    weights = np.zeros(3)
    for _ in range(200):
        weights -= features.T @ (1 / (1 + np.exp(-features @ weights)) - labels) / len(labels)
    return weights


shards = [pa.concat_tables(map(read, pieces)) for pieces in json.loads((plan / "plan.json").read_text())["shards"]]
weights = np.mean([fit(*arrays(shard)) for shard in shards], axis=0)
features, labels = arrays(pq.read_table(dataset / "test"))
accuracy = np.mean((features @ weights > 0) == labels)
model.write_text(json.dumps({"accuracy": accuracy, "row_ids": [shard["_row_id"].to_pylist() for shard in shards]}))
