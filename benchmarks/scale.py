"""16.5 million rows of 40 floats, from Spark to a trained model, beside a tenth of them.

Each size is one whole run of one epoch, without the parity check, which samples. The time that is judged is that of the
steps up to and including train: the later ones cost much the same at any size, and would flatter the ratio.
Exits with 1 on a miss. The full size needs about 15 GB in the temporary folder.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import trimtab

WIDTH, CLASSES = 40, 10
MOST_BYTES, MOST_GROWTH, MOST_TIMES = 1.5e9, 0.2, 12
FILE_ROWS, GROUP_ROWS = 1_000_000, 100_000
STEPS = ("materialize", "shard", "scan-data", "train")
PIPELINE = """
name: scale
source: frames
label: phone
task: classification
models: [{name: mlp}]
train: {epochs: 1, batch_size: 256}
parity: {enabled: false}
"""


@dataclass(frozen=True)
class Result:
    rows: int
    distinct_ids: int
    train_rows: int
    fed_rows: list[int]
    accuracy: float
    peak_bytes: int
    seconds: dict[str, float]


def write_frames(folder: Path, rows: int) -> None:
    """Noise around a centre for each class."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.5, (CLASSES, WIDTH)).astype(np.float32)
    folder.mkdir()
    for start in range(0, rows, FILE_ROWS):
        phones = random.integers(0, CLASSES, min(FILE_ROWS, rows - start))
        values = random.standard_normal((len(phones), WIDTH), np.float32) + centres[phones]
        table = pa.table({"frame": pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH), "phone": phones})
        pq.write_table(table, folder / f"{start:010d}.parquet", GROUP_ROWS, use_dictionary=False)


def measure(rows: int) -> Result:
    with tempfile.TemporaryDirectory(prefix="trimtab-scale-") as name:
        folder = Path(name)
        write_frames(folder / "frames", rows)
        (folder / "pipeline.yaml").write_text(PIPELINE)
        tracking = {"tracking.uri": f"sqlite:///{folder}/mlflow.db"}
        summary = trimtab.run(folder / "pipeline.yaml", store=folder, overrides=tracking)
        if summary["status"] != "passed":
            sys.exit(summary["message"])
        ids = [
            batch["_row_id"].copy()
            for split in ("train", "validation", "test")
            for batch in trimtab.open_dataset(f"{summary['dataset']['uri']}/{split}").batches(
                GROUP_ROWS, ["_row_id"], shuffle=False
            )
        ]
        trained = json.loads(max(Path(summary["folder"]).glob("train/*/manifest.json")).read_text())["result"]
        [model] = summary["models"]
        return Result(
            rows,
            len(np.unique(np.concatenate(ids))),
            summary["dataset"]["rows"]["train"],
            model["rows_per_epoch"],
            model["validation"]["accuracy"],
            max(trained["peak_memory_bytes"].values()),
            {step: summary["seconds"][step] for step in STEPS},
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_500_000, help="of the larger run")
    rows = parser.parse_args().rows
    tenth, full = results = measure(rows // 10), measure(rows)

    names = ["rows", "distinct ids", "train rows", "rows fed", "accuracy", "worker MB", *(f"{s} s" for s in STEPS)]
    print(*(f"{name:>13}" for name in names))
    for result in results:
        counts = (result.rows, result.distinct_ids, result.train_rows, *result.fed_rows)
        print(
            *(f"{count:13,}" for count in counts), f"{result.accuracy:13.3f} {result.peak_bytes / 1e6:13,.0f}", end=" "
        )
        print(*(f"{seconds:13.1f}" for seconds in result.seconds.values()))

    peak, growth = max(tenth.peak_bytes, full.peak_bytes), full.peak_bytes / tenth.peak_bytes - 1
    times = sum(full.seconds.values()) / sum(tenth.seconds.values())
    claims = {
        "every row is stored once, and every training row fed once": all(
            result.distinct_ids == result.rows and result.fed_rows == [result.train_rows] for result in results
        ),
        f"a worker's peak is {peak / 1e9:.2f} GB; the limit is {MOST_BYTES / 1e9:g}": peak < MOST_BYTES,
        f"that is {growth:+.1%} on the tenth's; the limit is {MOST_GROWTH:.0%}": growth <= MOST_GROWTH,
        f"the time is {times:.1f} times the tenth's; the limit is {MOST_TIMES}": times <= MOST_TIMES,
    }
    for claim, holds in claims.items():
        print("met   " if holds else "MISSED", claim)
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
