"""A worker's peak memory for a search of 32 models beside one of 8, on 2 workers. Exits with 1 above 1.25 times."""

import argparse
import sys
import tempfile
from pathlib import Path

import fashion_mnist
import runs

TARGET = 1.25
PIPELINE = """
name: waves
source: images.parquet
label: label
task: classification
features: {image: {kind: tensor, shape: [28, 28]}}
models: [{name: m, random: {learning_rate: {low: 0.0003, high: 0.003, log: true}}}]
train: {strategy: average, workers: 2, epochs: 1}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="KEY=VALUE")
    settings, peaks = [f"--set={setting}" for setting in parser.parse_args().settings], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fashion_mnist.write_parquet(*fashion_mnist.load(), folder / "images.parquet")
        (folder / "pipeline.yaml").write_text(PIPELINE)
        runs.prepare(folder)
        for count in (8, 32):
            # Under another name, or the first eight would come from their checkpoints.
            search = f"--set=models.0.trials={count}", f"--set=models.0.name=of-{count}"
            _, manifest = runs.step("train", folder, *search, *settings)
            result = manifest["result"]
            if [model["status"] for model in result["models"]] != ["trained"] * count:
                sys.exit(f"Not all of {count} models were trained.")
            peaks.append(max(result["peak_memory_bytes"].values()))
            print(f"{count:3} models: {peaks[-1] / 1e6:6,.0f} MB at the peak, {manifest['seconds']:.0f} s", flush=True)
    print(f"32 models take {peaks[1] / peaks[0]:.2f} times the memory of 8; the target is at most {TARGET}.")
    sys.exit(peaks[1] / peaks[0] > TARGET)


if __name__ == "__main__":
    main()
