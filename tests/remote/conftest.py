import json
import subprocess

import pyarrow.fs as pafs
import pytest

from remote.servers import free_ports, listens, server
from support import ROOT


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    tool = [ROOT / "scripts/conda-tool.sh", "seaweedfs", "weed"]
    weed = subprocess.run(tool, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    identity = {"name": "test", "credentials": [{"accessKey": "test-access", "secretKey": "test-secret"}]}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{**identity, "actions": ["Admin", "Read", "Write", "List"]}]})
    )
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        ROOT / weed,
        "server",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        "-s3",
        "-s3.config=s3.json",
    ]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", *(f"-{k}={v}" for k, v in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with server(command, folder / "log", lambda: listens(ports["s3.port"])), pytest.MonkeyPatch.context() as patch:
        keys = {"AWS_ACCESS_KEY_ID": "test-access", "AWS_SECRET_ACCESS_KEY": "test-secret"}
        for name, value in {**keys, "AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"}.items():
            patch.setenv(name, value)
        pafs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True).create_dir(
            "bucket"
        )
        yield
