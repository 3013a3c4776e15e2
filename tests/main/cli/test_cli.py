import os
import subprocess
import sys

import pytest

from support.projects import project, table, trimtab
from trimtab.process.progress import printable


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trian": {}}, "pipeline.yaml, line 6: unknown key 'trian'. Did you mean 'train'?"),
        ({"source": {"path": "date.csv"}}, "date.csv does not exist. Did you mean 'data.csv'?"),
        ({"source": {"path": "empty.csv"}}, "empty.csv is empty. Point it at files with rows"),
        ({"source": {"path": "."}}, "Set source.format"),
        ({"models": [{"name": "m", "build": "mpl"}]}, "Model 'm': build: 'mpl' is no built-in model"),
        ({"models": [{"name": "m", "params": {"unit": 1}}]}, "mlp has no argument 'unit'. Did you mean 'units'?"),
        ({"models": [{"name": "m", "build": "models.py:biuld"}]}, "no function 'biuld'. Did you mean 'build'?"),
        ({"models": [{"name": "m", "build": "broken.py:build"}]}, "broken.py, line 2: "),
        ({"models": [{"name": "m", "build": "no.such:build"}]}, "there is no module 'no.such'"),
        ({"tracking": {"uri": "./mlruns"}}, "Use http://HOST or sqlite:///FILE"),
        ({"train": {"device": "gpu"}}, "train.device is gpu, but TensorFlow sees no GPU."),
    ],
)
def test_a_mistake_is_exit_2_before_anything_starts(tmp_path, settings, message):
    file = project(tmp_path, table(20), **settings)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "models.py").write_text("def build(inputs, outputs): ...")
    (tmp_path / "broken.py").write_text("x = 1\ndef build(:")
    done = trimtab("run", file, "--json", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / ".trimtab").exists()


def test_no_java_is_exit_2_with_how_to_get_it(tmp_path):
    done = trimtab("check", project(tmp_path, table(20)), env={**os.environ, "JAVA_HOME": str(tmp_path)})
    assert done.returncode == 2 and "openjdk-17" in done.stderr


def test_init_writes_a_project_that_check_accepts_and_never_overwrites(tmp_path):
    assert trimtab("init", tmp_path).returncode == 0
    done = trimtab("check", tmp_path / "pipeline.yaml")
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["weekly_hours", "double", "number"] in lines
    built = lines[lines.index(["built", "weights", "trainable"]) + 1 :]
    counts = {line[0]: int(line[1].replace(",", "")) for line in built if len(line) == 3 and line[1][0].isdigit()}
    assert list(counts) == ["mlp-1", "own"] and min(counts.values()) > 0
    (tmp_path / "models.py").write_text("mine")
    assert trimtab("init", tmp_path).returncode == 2
    assert (tmp_path / "models.py").read_text() == "mine"


def test_help_and_the_runner_load_no_heavy_library():
    code = "import sys, trimtab.cli.main, trimtab.runners.local; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "keras", "pyspark", "mlflow"} & set(loaded)


def test_control_characters_in_data_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\n"
