"""A real PostgreSQL on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from remote.servers import ROOT, conda_tool, free_ports, server


@contextmanager
def running_postgresql(log, password):
    """Gives the URI of a new database."""
    programs, [port] = Path(conda_tool("postgresql", "initdb")).resolve().parent, free_ports(1)
    address = ["-h", "127.0.0.1", "-p", str(port)]
    with tempfile.TemporaryDirectory() as folder:
        owner = {"cwd": folder, "user": "nobody" if os.getuid() == 0 else None}  # PostgreSQL refuses root.
        Path(folder, "password").write_text(password)
        if owner["user"]:
            shutil.chown(folder, owner["user"])
            if programs.is_relative_to(ROOT):  # Other users may be shut out of the checkout.
                programs = shutil.copytree(programs.parent, Path(folder, "postgresql"), symlinks=True) / "bin"
        options = ["--pgdata=db", "--username=ml", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        subprocess.run([programs / "initdb", *options, "--no-sync"], check=True, **owner)
        with server(
            [programs / "postgres", "-D", "db", *address, "-k", "", "-F"],
            log,
            lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0,
            stop=signal.SIGINT,  # Its children are in process groups of their own, and this has it end them.
            **owner,
        ):
            yield f"postgresql://ml:{quote(password, safe='')}@127.0.0.1:{port}/postgres"
