"""Real servers on loopback, each stopped with all that it started."""

import os
import select
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def conda_tool(package, binary):
    """The program's path. It is installed if it is not on the PATH."""
    done = subprocess.run([ROOT / "scripts/conda-tool.sh", package, binary], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(command, log, is_ready, stop=signal.SIGKILL, **options):
    with log.open("w") as output:
        options = {"cwd": log.parent, "stdout": output, "stderr": output, "start_new_session": True, **options}
        process = subprocess.Popen(list(map(str, command)), **options)
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()[-3000:]
            if is_ready():
                break
            time.sleep(0.5)
        else:
            raise TimeoutError(log.read_text()[-3000:])
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


@contextmanager
def forwarding(port, target_port):
    """For the while, a port of this machine leads to another. Then its open connections are cut too."""
    is_over = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", target_port)) as target, suppress(OSError):
                other = {self.request: target, target: self.request}
                while not is_over.is_set():
                    for source in select.select(other, [], [], 0.1)[0]:
                        if not (data := source.recv(1 << 16)):
                            return
                        other[source].sendall(data)

    class Forwarder(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

    with Forwarder(("127.0.0.1", port), Handler) as forwarder:
        threading.Thread(target=forwarder.serve_forever).start()
        try:
            yield
        finally:
            time.sleep(1)  # For the answer to the last request.
            is_over.set()
            forwarder.shutdown()
