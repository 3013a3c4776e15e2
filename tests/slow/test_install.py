import json
import os
import shutil
import subprocess
import sys

from support import ROOT, trimtab

UV = ROOT / ".tools" / "bin" / "uv"


def call(*command, cwd):
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)


def files_of_a_bare_install(origin, target):
    call(UV, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--target", target, origin, cwd=ROOT)
    return {file.relative_to(target): file.read_bytes() for file in target.glob("trimtab/**/*") if file.is_file()}


def test_init_and_run_work_when_installed_from_a_wheel_and_git_installs_the_same(tmp_path):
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
    shutil.rmtree(tmp_path / "env")
