"""Processes that start as forks of the server."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from trimtab.process.launching import Child, fork_server, python_command
from trimtab.store.location import Location

PROBE = """
import json, os, sys, time
import numpy as np
from trimtab.process.launching import exit_with_parent

exit_with_parent()
print(json.dumps({
    "was_imported": "colorsys" in sys.modules, "colour": os.environ.get("COLOUR"), "draw": np.random.random(),
    "pid": os.getpid(), "parent": os.getppid(), "leads": os.getpgrp() == os.getpid(),
}))
open(sys.argv[2], "w").write(str(os.getppid()))
time.sleep(60) if sys.argv[1] == "wait" else sys.exit(int(sys.argv[1]))
"""
SAVER = """
import os, pathlib, time

pathlib.Path("started").write_text(str(os.getppid()))
while not os.path.exists("saved"):
    time.sleep(0.02)
"""
PARENT = """
from trimtab.store.location import Location
from trimtab.process.launching import Child, fork_server, python_command

with fork_server([], Location.of("imports.log")) as forks:
    Child(python_command("saver"), Location.of("saver.log"), str, forks=forks).stop(60)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "probe.py").write_text(PROBE)
    (tmp_path / "broken.py").write_text("raise OSError('no such library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with fork_server(["numpy.random"], Location.of(tmp_path / "imports.log")) as forks:

        def start(name, ending, libraries=("colorsys",)):
            command, log = python_command("probe", ending, str(tmp_path / name)), Location.of(tmp_path / f"{name}.log")
            return Child(command, log, str, {"COLOUR": name}, forks=forks, libraries=libraries)

        yield start


def ended(child):
    child.stop(60)
    return child.poll(), json.loads(child.log.read_bytes())


def server_of(file):
    while not (file.exists() and file.read_text()):
        time.sleep(0.02)
    return psutil.Process(int(file.read_text()))


def test_forks_have_the_libraries_and_their_own_environment_status_and_random_numbers(start):
    first = start("red", "0", ["numpy.random", "colorsys"])
    (one, red), (other, blue) = ended(first), ended(start("blue", "3"))
    assert (one, other) == (0, 3)
    assert (red["colour"], blue["colour"]) == ("red", "blue")
    assert red["was_imported"] and red["leads"] and red["parent"] == blue["parent"] != os.getpid()
    assert red["draw"] != blue["draw"]


def test_a_killed_fork_is_reported_as_killed(start, tmp_path):
    child = start("red", "wait")
    server_of(tmp_path / "red")
    assert child.poll() is None
    child.signal(signal.SIGTERM)
    assert ended(child)[0] == -signal.SIGTERM


def test_without_the_server_its_forks_end_and_later_processes_start_plainly(start, tmp_path):
    child = start("red", "wait")
    server_of(tmp_path / "red").kill()
    assert ended(child)[0] == -signal.SIGKILL
    status, said = ended(start("blue", "0"))
    assert status == 0 and said["parent"] == os.getpid()


def test_the_server_outlives_a_killed_parent_for_as_long_as_a_fork_is_saving(tmp_path):
    (tmp_path / "saver.py").write_text(SAVER)
    parent = subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path, env={**os.environ, "PYTHONPATH": "."})
    server = server_of(tmp_path / "started")
    parent.kill()
    parent.wait()
    time.sleep(1)  # A server that left with its parent would be gone by now.
    try:
        assert is_alive(server)
    finally:
        (tmp_path / "saved").touch()
    deadline = time.monotonic() + 60
    while is_alive(server):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_library_that_fails_to_import_is_left_to_a_plain_process(start):
    status, said = ended(start("red", "0", ["broken"]))
    assert status == 0 and said["parent"] == os.getpid()
