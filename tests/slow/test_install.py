"""Trimtab as users install it, on the `pretrained` example with real weights from the Hugging Face hub."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from support.projects import ROOT, trimtab
from support.served_models import check_answers, served, write_model_of_every_kind
from trimtab.serving.recipe import load_weights

UV = ROOT / ".tools" / "bin" / "uv"
PREDICT = """
import importlib.util, json, pathlib, sys
import mlflow.pyfunc, pandas as pd
assert not importlib.util.find_spec("trimtab")
images = [pathlib.Path(name).read_bytes() for name in sys.argv[2:]]
print(json.dumps(list(mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.DataFrame({"image": images}))["prediction"])))
"""


def call(*command, cwd):
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)


def files_of_a_bare_install(origin, target):
    call(UV, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--target", target, origin, cwd=ROOT)
    return {file.relative_to(target): file.read_bytes() for file in target.glob("trimtab/**/*") if file.is_file()}


def assert_it_is_the_hubs_backbone_tuned(model):
    """Its first kernel has moved a little in the second phase. The statistics after it stayed frozen."""
    [asset] = model.glob("data/network/builders/*/model.safetensors")
    hub, (kernel, _, _, mean, *_) = load_file(asset), load_weights((model / "data/network/weights.npz").read_bytes())
    first = hub["conv1.weight"].transpose(2, 3, 1, 0)
    assert 1e-4 < np.linalg.norm(kernel - first) / np.linalg.norm(first) < 0.1
    assert np.array_equal(mean, hub["bn1.running_mean"])


def accuracy_with_no_network_and_no_cache(python, model, files, home):
    home.mkdir()
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", python, "-I", "-c", PREDICT, model, *files],
        env={"HOME": str(home), "PATH": os.defpath, "MLFLOW_DISABLE_TELEMETRY": "true"},
        cwd=home,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return np.mean(np.array(json.loads(done.stdout)) == [file.parent.name for file in files])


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
    assert trimtab("init", "project", "--example", "pretrained", **installed).returncode == 0
    done = trimtab("run", "project/pipeline.yaml", "--json", **installed)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert {check["passed"] for check in summary["checks"]} == {True}, summary["checks"]
    mlflow.set_tracking_uri(summary["mlflow"]["tracking_uri"])
    tuned = Path(mlflow.artifacts.download_artifacts("models:/pretrained/1", dst_path=str(tmp_path / "tuned")))
    assert_it_is_the_hubs_backbone_tuned(tuned)

    shutil.move(tmp_path / "project/data/shapes", tmp_path)
    files, store = sorted(tmp_path.glob("shapes/*/00*")), ("--store", "project/.trimtab")
    pd.DataFrame({"image": [file.read_bytes() for file in files]}).to_parquet(tmp_path / "rows.parquet")
    done = trimtab("predict", "models:/pretrained@champion", "rows.parquet", "scored", *store, "--json", **installed)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == len(pd.read_parquet(tmp_path / "scored")) == len(files)
    shutil.rmtree(tmp_path / "project")

    def keep_only_what_it_requires(model):
        call(UV, "pip", "install", *options, "--exact", "--requirements", model / "requirements.txt", cwd=tmp_path)
        packages = [folder.name for folder in tmp_path.glob("env/lib/*/site-packages/*")]
        assert "keras" in packages and not [name for name in packages if name.startswith(("trimtab", "pyspark"))]

    keep_only_what_it_requires(tuned)
    assert accuracy_with_no_network_and_no_cache(tmp_path / "env/bin/python", tuned, files, tmp_path / "home") > 0.9
    keep_only_what_it_requires(model := write_model_of_every_kind(tmp_path / "model"))
    with served(model, tmp_path / "env", environment) as ask:
        check_answers(ask, model)
    shutil.rmtree(tmp_path / "env")
