"""The `pretrained` example, with real weights from the Hugging Face hub."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import mlflow
import numpy as np
from safetensors.numpy import load_file

from support.projects import ROOT, run_json, trimtab
from trimtab.serving.recipe import load_weights

UV = ROOT / ".tools" / "bin" / "uv"
PREDICT = """
import importlib.util, json, pathlib, sys
import mlflow.pyfunc, pandas as pd
assert not importlib.util.find_spec("trimtab")
images = [pathlib.Path(name).read_bytes() for name in sys.argv[2:]]
print(json.dumps(list(mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.DataFrame({"image": images}))["prediction"])))
"""


def test_the_fine_tuned_backbone_predicts_with_no_network_no_cache_and_no_trimtab(tmp_path):
    project = tmp_path / "project"
    assert trimtab("init", project, "--example", "pretrained").returncode == 0
    summary, _ = run_json(project / "pipeline.yaml")
    assert {check["passed"] for check in summary["checks"]} == {True}, summary["checks"]
    uris = summary["mlflow"]["model_uri"], summary["mlflow"]["tracking_uri"]
    mlflow.set_tracking_uri(uris[1])
    model = Path(mlflow.artifacts.download_artifacts(uris[0], dst_path=str(tmp_path / "model")))

    # Its first kernel is the hub's, moved a little by the second phase. The statistics after it stayed frozen.
    [asset] = model.glob("data/network/builders/*/model.safetensors")
    hub, (kernel, _, _, mean, *_) = load_file(asset), load_weights((model / "data/network/weights.npz").read_bytes())
    first = hub["conv1.weight"].transpose(2, 3, 1, 0)
    assert 1e-4 < np.linalg.norm(kernel - first) / np.linalg.norm(first) < 0.1
    assert np.array_equal(mean, hub["bn1.running_mean"])

    shutil.move(project / "data/shapes", tmp_path)
    shutil.rmtree(project)
    subprocess.run([UV, "venv", "--quiet", "--python", ROOT / ".venv/bin/python", "env"], cwd=tmp_path, check=True)
    pins = "--constraint", ROOT / "requirements/dev.txt", "--requirements", model / "requirements.txt"
    subprocess.run([UV, "pip", "install", "--quiet", "--python", "env", *pins], cwd=tmp_path, check=True)
    (home := tmp_path / "home").mkdir()
    files = sorted(tmp_path.glob("shapes/*/00*"))
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", tmp_path / "env/bin/python", "-I", "-c", PREDICT, model, *files],
        env={"HOME": str(home), "PATH": os.defpath, "MLFLOW_DISABLE_TELEMETRY": "true"},
        cwd=home,
        capture_output=True,
        text=True,
    )
    shutil.rmtree(tmp_path / "env")
    assert done.returncode == 0, done.stderr
    assert np.mean(np.array(json.loads(done.stdout)) == [file.parent.name for file in files]) > 0.9
