"""Each image, as the node runs it."""

import json

import pytest

from support.projects import ROOT
from trimtab import __version__

LOOK_AROUND = """
import importlib.metadata, importlib.util, json, os, pwd, re, subprocess, sys

def printed(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout.strip()

traced = printed("python", "-v", "-c", "import trimtab.cli.main, pydantic, yaml")
print(json.dumps({
    "user": [os.getuid(), os.getgid(), pwd.getpwuid(os.getuid()).pw_dir, os.environ["HOME"]],
    "packages": [f"{re.sub('[_.]', '-', d.name.lower())}=={d.version}" for d in importlib.metadata.distributions()],
    "pip": printed("pip", "--no-cache-dir", "check"),
    "version": printed("trimtab", "--version"),
    "from_bytecode": [line.endswith(".pyc'") for line in traced.splitlines() if "code object from" in line],
}))
"""


def pins(name):
    return (ROOT / "requirements" / f"{name}.txt").read_text().splitlines()


@pytest.mark.parametrize("kind", ["light", "spark", "tensorflow"])
def test_an_image_holds_its_pins_compiled_and_runs_as_its_own_user(namespace, kind):
    seen = json.loads(namespace.run_pod(f"look-{kind}", kind, command=["python", "-c", LOOK_AROUND]))
    assert seen["user"] == [10001, 10001, "/tmp", "/tmp"]
    packages = {pin for pin in seen["packages"] if not pin.startswith(("pip==", "setuptools=="))}
    assert packages == {*pins(f"image-{kind}"), f"trimtab=={__version__}"}
    assert seen["pip"] == "No broken requirements found."
    assert seen["version"] == f"trimtab {__version__}"
    assert set(seen["from_bytecode"]) == {True}


def test_the_light_image_holds_what_the_mlflow_server_needs(namespace):
    script = "import boto3, flask_wtf, sqlalchemy; print(sqlalchemy.create_engine('postgresql://').name)"
    assert namespace.run_pod("server-packages", "light", command=["python", "-c", script]).strip() == "postgresql"


@pytest.mark.parametrize("kind", ["light", "spark", "tensorflow", "tensorflow-cuda", "petastorm"])
def test_an_image_pins_the_versions_that_the_other_suites_run(kind):
    tested = {line.split()[0] for line in pins("petastorm" if kind == "petastorm" else "dev")}
    names = {pin.partition("==")[0] for pin in tested}
    shared = {pin for pin in pins(f"image-{kind}") if pin.partition("==")[0] in names}
    assert shared and shared <= tested, "Run `make image-requirements`."
