import json
import os
import shutil
import subprocess
import sys

import pandas as pd

from support.projects import ROOT, trimtab
from support.served_models import check_answers, served, write_model_of_every_kind

UV = ROOT / ".tools" / "bin" / "uv"


def call(*command, cwd):
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)


def files_of_a_bare_install(origin, target):
    call(UV, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--target", target, origin, cwd=ROOT)
    return {file.relative_to(target): file.read_bytes() for file in target.glob("trimtab/**/*") if file.is_file()}


def test_a_wheel_runs_and_predicts_git_installs_the_same_and_a_model_is_served_without_either(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "components", source / "components", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    call(UV, "build", "--quiet", "--out-dir", tmp_path, cwd=source)
    origin = next(tmp_path.glob("*.whl")).as_uri()
    call("git", "init", "--quiet", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=source)
    from_git = files_of_a_bare_install(f"git+{source.as_uri()}", tmp_path / "from-git")
    assert from_git == files_of_a_bare_install(origin, tmp_path / "from-wheel") != {}

    call(UV, "venv", "--quiet", "--python", ROOT / ".venv/bin/python", "env", cwd=tmp_path)
    pins = ROOT / "requirements" / "dev.txt"
    options = "--quiet", "--python", "env", "--constraint", pins
    call(UV, "pip", "install", *options, f"trimtab[all] @ {origin}", cwd=tmp_path)
    shutil.rmtree(source)

    unset = "PYSPARK_PYTHON", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    installed = {"program": tmp_path / "env/bin/trimtab", "cwd": tmp_path, "env": environment}
    assert trimtab("init", "project", **installed).returncode == 0
    done = trimtab("run", "project/pipeline.yaml", "--json", **installed)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["mlflow"]["model_uri"] == "models:/churn/1"

    [data] = (tmp_path / "project").rglob("data/*.csv")
    store = "--store", "project/.trimtab"
    done = trimtab("predict", "models:/churn@champion", data, "scored", *store, "--json", **installed)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == len(pd.read_parquet(tmp_path / "scored")) == len(pd.read_csv(data))

    model = write_model_of_every_kind(tmp_path / "model")
    call(UV, "pip", "install", *options, "--exact", "--requirements", model / "requirements.txt", cwd=tmp_path)
    assert not [*tmp_path.glob("env/lib/*/site-packages/trimtab*"), *tmp_path.glob("env/lib/*/site-packages/pyspark")]
    with served(model, tmp_path / "env", environment) as ask:
        check_answers(ask, model)
    shutil.rmtree(tmp_path / "env")
