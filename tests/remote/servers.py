"""Real servers on loopback, each stopped with all that it started."""

import itertools
import os
import select
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
_PORTS = range(20_000, 30_000)  # Below those that the system gives to any program that asks for one.
_claims = []


def conda_tool(package, binary):
    """The program's path. It is installed if it is not on the PATH."""
    done = subprocess.run([ROOT / "scripts/conda-tool.sh", package, binary], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def free_ports(count):
    """They stay free for as long as a server takes to start: no other suite gets them while this process lives."""
    return list(itertools.islice(filter(_claim, _PORTS), count))


def _claim(port):
    """The claim is the UDP port of that number, which is in no server's way."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    return True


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
        # A child may still hold the port, and answer for the next server there.
        while any(_is_alive_in(process.pid, pid) for pid in psutil.pids()):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            time.sleep(0.05)


def _is_alive_in(group, pid):
    with suppress(OSError, psutil.Error):
        if os.getpgid(pid) == group:
            member = psutil.Process(pid)
            return member.status() != psutil.STATUS_ZOMBIE or member.num_threads() > 1
    return False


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
