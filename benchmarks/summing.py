"""Times the sum of two local workers beside the sum of two pods, in the same two processes and in turns.

TensorFlow's server binds every address, so it all runs in a network namespace that has only a loopback device.
"""

import os
import statistics
import sys
import time
from multiprocessing import get_context

import numpy as np
import psutil

from trimtab.training.group import Collectives
from trimtab.workers.ring import Ring, ring_files

SUMS_A_TURN = {101_770: 50, 25_000_000: 1}
"""By the number of weights. The first is the 784-128-10 network's."""
TURNS = 9


def work(index: int, files: dict[str, int]) -> None:
    ways = {"sockets": Ring(index, 2, files).sum, "gRPC": Collectives(["127.0.0.1:2222", "127.0.0.1:2223"], index).sum}
    for weights, sums in SUMS_A_TURN.items():
        values = np.random.default_rng(index).random(weights, np.float32)
        if not np.array_equal(*(add(values) for add in ways.values())):
            sys.exit("The two sums differ.")
        seconds, sent = {name: [] for name in ways}, loopback_bytes()
        for turn in range(TURNS):
            for name in sorted(ways, reverse=turn % 2):
                ways["sockets"](np.zeros(1))  # Both start together.
                started = time.perf_counter()
                for _ in range(sums):
                    ways[name](values)
                seconds[name].append((time.perf_counter() - started) / sums)
        ways["sockets"](np.zeros(1))
        ours, theirs = map(statistics.median, seconds.values())
        if index == 0:
            print(
                f"{values.nbytes:,} bytes: sockets {ours * 1000:.2f} ms, gRPC {theirs * 1000:.2f} ms, "
                f"{theirs / ours:.1f} times. gRPC sent {(loopback_bytes() - sent) // (2 * TURNS * sums):,} a worker.",
                flush=True,
            )
    ways["sockets"](np.zeros(1))
    os._exit(0)


def loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main() -> None:
    if sys.argv[1:] != ["--inside"]:
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, __file__, "--inside"]
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        os.execvpe("unshare", ["unshare", "--map-root-user", "--net", *inside], environment)
    with ring_files(2) as ring:
        workers = [get_context("fork").Process(target=work, args=place) for place in enumerate(ring)]
        for worker in workers:
            worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
