"""A real S3 server on loopback, and a proxy before it that delays and counts requests."""

import json
import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from remote.servers import conda_tool, free_ports, listens, server

BUCKET = "bucket"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


def variables(port: int) -> dict[str, str]:
    """For a client of the server or the proxy at that port."""
    return {
        "AWS_ACCESS_KEY_ID": "test-access",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweedfs(folder: Path) -> Iterator[int]:
    """Gives the port of a server with one empty bucket, which keeps its files in `folder`."""
    import pyarrow.fs as pafs

    weed = conda_tool("seaweedfs", "weed")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    client = variables(ports["s3.port"])
    key, secret = client["AWS_ACCESS_KEY_ID"], client["AWS_SECRET_ACCESS_KEY"]
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}]}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{**identity, "actions": ["Admin", "Read", "Write", "List"]}]})
    )
    command = [weed, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with server(command, folder / "log", lambda: listens(ports["s3.port"])):
        place = {"endpoint_override": client["AWS_ENDPOINT_URL"], "region": client["AWS_REGION"]}
        pafs.S3FileSystem(access_key=key, secret_key=secret, allow_bucket_creation=True, **place).create_dir(BUCKET)
        yield ports["s3.port"]


@dataclass
class Proxy:
    port: int
    delay_seconds: float
    requests: list[str] = field(default_factory=list)
    """Such as `GET /bucket/name`, in the order of their arrival."""


@contextmanager
def delaying(target_port: int, delay_seconds: float) -> Iterator[Proxy]:
    """Holds each request back for so long. Requests on different connections wait side by side, as on a network."""

    def relay(source: socket.socket, target: socket.socket, is_inbound: bool) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                # A client awaits each answer, so a request starts what it sends next.
                if is_inbound and (request := _REQUEST.match(data)):
                    proxy.requests.append(b" ".join(request.groups()).decode())
                    time.sleep(proxy.delay_seconds)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", target_port)) as target:
                threading.Thread(target=relay, args=(target, self.request, False), daemon=True).start()
                relay(self.request, target, True)

    class Listener(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Listener(("127.0.0.1", 0), Handler) as listener:
        proxy = Proxy(listener.server_address[1], delay_seconds)
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            listener.shutdown()
