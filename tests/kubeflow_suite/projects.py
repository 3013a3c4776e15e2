"""Small projects, and the real command. `support.projects` imports Spark, which the Kubeflow environment lacks."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from kfp import compiler

REGISTRY = "registry.example.com/team"


def trimtab(*arguments, env=None, program=None):
    command = [program or Path(sys.executable).with_name("trimtab"), *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, timeout=300)


def compiled(definition):
    with tempfile.TemporaryDirectory() as folder:
        compiler.Compiler().compile(definition, f"{folder}/pipeline.yaml")
        return Path(folder, "pipeline.yaml").read_text()


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, rows))
    return pd.DataFrame({"x": x, "noise": noise, "y": np.where(3 * x + random.logistic(size=rows) > 0, "yes", "no")})


def project(folder, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    document = {"name": "test", "source": {"path": "data.csv"}, "label": "y", "task": "classification", **settings}
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return folder / "pipeline.yaml"
