"""Trimtab works with the lowest version of each dependency that pyproject.toml allows."""

import json
import os
import subprocess
import tomllib
from importlib.metadata import distributions

import pandas as pd
import pyarrow as pa
import pytest
import yaml
from deltalake import write_deltalake
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from support.projects import ROOT, trimtab

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {"all": ["spark", "train", "examples"], "airflow": ["airflow"], "kubeflow": ["kubeflow"]}


def environment(extra):
    return ROOT / ".venvs" / f"lowest-{extra}"


def output_of(extra, *arguments, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYSPARK_PYTHON"}
    done = trimtab(*arguments, program=environment(extra) / "bin/trimtab", cwd=cwd, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("extra", EXTRAS)
def test_what_is_installed_is_the_declared_bound(extra):
    """Otherwise another package has raised it, and the bound itself is never run."""
    lines = [line for name in EXTRAS[extra] for line in PROJECT["optional-dependencies"][name]]
    bounds = {}
    for one in map(Requirement, lines + PROJECT["dependencies"] * (extra == "all")):
        [bound] = [Version(part.version).release for part in one.specifier if part.operator == ">="]
        bounds[canonicalize_name(one.name)] = max(bound, bounds.get(canonicalize_name(one.name), ()))
    found = distributions(path=[str(environment(extra) / "lib/python3.11/site-packages")])
    installed = {canonicalize_name(one.name): Version(one.version).release for one in found}
    assert {name: installed[name][: len(bound)] for name, bound in bounds.items()} == bounds


def test_a_table_becomes_a_promoted_model_that_predicts(tmp_path):
    output_of("all", "init", ".", cwd=tmp_path)
    rows, file = pd.read_csv(tmp_path / "data/customers.csv"), tmp_path / "pipeline.yaml"
    document = yaml.safe_load(file.read_text())
    drawn = {
        "name": "drawn",
        "build": "tabular",
        "random": {"learning_rate": {"low": 0.003, "high": 0.01}},
        "trials": 1,
    }
    rows[:5000].to_csv(tmp_path / "data/customers.csv", index=False)
    file.write_text(yaml.safe_dump({**document, "models": [document["models"][-1], drawn]}))
    summary = json.loads(output_of("all", "run", "pipeline.yaml", "--json", cwd=tmp_path))
    assert summary["mlflow"]["promoted"] and all(check["passed"] for check in summary["checks"])

    write_deltalake(tmp_path / "lake", pa.Table.from_pandas(rows))
    output_of("all", "predict", "models:/churn@champion", "lake", "scored", "--store", ".trimtab", cwd=tmp_path)
    scored = pd.read_parquet(tmp_path / "scored")
    assert len(scored) == len(rows)
    assert (scored["prediction"] == scored["left"]).mean() > rows["left"].value_counts(normalize=True).max()


def test_images_are_decoded_and_learnt(tmp_path):
    output_of("all", "init", ".", "--example", "images", cwd=tmp_path)
    assert json.loads(output_of("all", "run", "pipeline.yaml", "--json", cwd=tmp_path))["mlflow"]["promoted"]


def test_airflow_parses_the_example_dags(tmp_path):
    program = (
        "from airflow.dag_processing.dagbag import DagBag; b = DagBag('dags'); print(len(b.dags), b.import_errors)"
    )
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "OTEL_"))}
    variables |= {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300"}
    variables["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"
    command = [environment("airflow") / "bin/python", "-c", program]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=600)
    assert done.stdout.splitlines()[-1:] == ["4 {}"], done.stderr


def test_kubeflow_compiles_the_pipeline(tmp_path):
    example = ROOT / "components/trimtab/examples/table/pipeline.yaml"
    output_of(
        "kubeflow", "kubeflow", "compile", example, "--registry", "localhost", "--output", "out.yaml", cwd=tmp_path
    )
    made, kept = (
        next(yaml.safe_load_all(file.read_text()))
        for file in (tmp_path / "out.yaml", ROOT / "components/kubeflow/pipeline.yaml")
    )
    assert made["components"].keys() == kept["components"].keys()
