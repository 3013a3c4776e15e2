"""Peak memory of a whole run on Spark ML vectors a million wide: `python benchmarks/sparse_memory.py`."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from runs import peaks
from trimtab.cli.made_up import baskets

LIMIT_BYTES = 2e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--width", type=int, default=1_000_000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--models", nargs="+", default=["linear", "mlp"])
    options, fits = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as name:
        file, output = Path(name, "pipeline.yaml"), Path(name, "summary.json")
        [content] = baskets(options.rows, options.width).values()
        Path(name, "baskets.parquet").write_bytes(content)
        for build in options.models:
            settings = {"models": [{"name": build, "build": build}], "train": {"epochs": options.epochs}}
            pipeline = {"name": build, "source": "baskets.parquet", "label": "total", "task": "regression", **settings}
            file.write_text(yaml.safe_dump(pipeline))
            with output.open("wb") as sink:
                run = subprocess.Popen([sys.executable, "-m", "trimtab", "run", file, "--json"], stdout=sink)
                largest, together = peaks(run)
            status = json.loads(output.read_bytes())["status"]
            print(f"{build}: {status}; largest process {largest / 1e9:.2f} GB, all together {together / 1e9:.2f} GB")
            fits &= status == "passed" and together < LIMIT_BYTES
    sys.exit(0 if fits else 1)


if __name__ == "__main__":
    main()
