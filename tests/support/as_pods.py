"""Runs a job's workers as Kubernetes would, through TensorFlow's collectives, and prints their exit statuses.

TensorFlow's server binds every address, so they run in a network namespace that has only a loopback device.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading

from trimtab.store.location import Location
from trimtab.training import worker
from trimtab.training.job import Job
from trimtab.workers.kubernetes import heartbeat
from trimtab.workers.protocol import Place

_SET_FLAGS, _UP = 0x8914, 1


def run_as_pods(folder, start):
    """Returns each worker's exit status, and all that they logged."""
    all_running = threading.Event()
    all_running.set()
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-P", __file__, folder.uri, str(start)]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment["grpc_proxy"] = "http://127.0.0.1:3128"  # Nothing listens there, so the workers must bypass it.
    with heartbeat.beating(folder, start, all_running):
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def main():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    import trimtab.training.loop  # noqa: F401  Once for all workers.

    addresses = [f"127.0.0.1:{2222 + index}" for index in range(Job.load(Location.of(sys.argv[1])).workers)]
    pids = []
    for index in range(len(addresses)):
        if not (pid := os.fork()):
            os.environ.update(Place(index, addresses, threads=1, start=int(sys.argv[2]), in_pod=True).environment())
            worker.main()
        pids.append(pid)
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
