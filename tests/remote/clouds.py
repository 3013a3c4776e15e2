"""Emulators of Google Cloud Storage and of Azure's blobs, on loopback, each with one empty bucket."""

import base64
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pyarrow.fs as pafs

from remote.servers import ROOT, free_ports, listens, server

AZURITE = "azurite@3.37.0"
AZURE_KEY = base64.b64encode(b"test-secret of the account").decode()
# It would serve nobody else while Arrow holds a download open.
_WITH_THREADS = """
import http.server, runpy
http.server.HTTPServer = http.server.ThreadingHTTPServer
runpy.run_module("gcp_storage_emulator", run_name="__main__")
"""
# Node answers an empty PUT with "100 Continue" and the result at once. Azure's client may miss the result, and wait.
_WITHOUT_NEEDLESS_CONTINUE = """
const response = require("http").ServerResponse.prototype, writeContinue = response.writeContinue;
response.writeContinue = function (...given) {
  if (this.req.headers["content-length"] !== "0") writeContinue.apply(this, given);
};
"""
ROOTS = {"gcs": "gs://bucket", "azure": "abfss://bucket@account.dfs.core.windows.net"}


@contextmanager
def gcs(folder):
    """Gives the variables for a client, as does the next."""
    [port] = free_ports(1)
    command = [sys.executable, "-c", _WITH_THREADS, "start", "--host=127.0.0.1", f"--port={port}"]
    with server([*command, "--in-memory", "--default-bucket=bucket"], folder / "log", lambda: listens(port)):
        yield {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}


@contextmanager
def azure(folder):
    home, [port] = ROOT / ".tools" / AZURITE, free_ports(1)
    if not (program := home / "node_modules/.bin/azurite-blob").exists():
        assert shutil.which("npm"), "Azure's emulator needs Node.js and npm."
        options = "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"
        subprocess.run(["npm", "install", "--prefix", home, *options, AZURITE], check=True)
    command = [program, "--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence", "--disableTelemetry"]
    (preload := folder / "preload.js").write_text(_WITHOUT_NEEDLESS_CONTINUE)
    environment = os.environ | {"AZURITE_ACCOUNTS": f"account:{AZURE_KEY}", "NODE_OPTIONS": f'--require "{preload}"'}
    with server(
        [*command, "--skipApiVersionCheck", "--silent"], folder / "log", lambda: listens(port), env=environment
    ):
        place = {f"{service}_storage_authority": f"127.0.0.1:{port}" for service in ("blob", "dfs")}
        place |= {f"{service}_storage_scheme": "http" for service in ("blob", "dfs")}
        pafs.AzureFileSystem("account", account_key=AZURE_KEY, **place).create_dir("bucket")
        yield {"AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/account", "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY}
