"""How soon `average` and `sync` reach in-memory accuracy on two hosts, over a link of limited rate and over loopback.

The hosts are network namespaces inside one that has no other device, and their workers talk as pods do. The model is
the 784-128-10 network on Fashion-MNIST. The aim is the best validation accuracy of one worker in 3 epochs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

import fashion_mnist
from support.jobs import TrainingJob
from support.projects import write_files
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.workers.kubernetes import heartbeat
from trimtab.workers.protocol import Place

HOSTS, LEAST_RATIO, HELD_OUT = ("10.9.0.1", "10.9.0.2"), 3, 10_000
WAYS = {
    "average": {"strategy": "average"},
    "average, overlapped, in 16 bits": {"strategy": "average", "averaging": {"overlap": True, "bits": 16}},
    "sync, 64 rows a step": {"strategy": "sync", "split_batch": True},
    "sync, 128 rows a step": {"strategy": "sync"},
}
ENCODING = Encoding(
    [column_of("x", "tensor", shape=[28, 28], stored_as="uint8", divisor=255)],
    column_of("y", "class", values=list("0123456789"), stored_as="int32"),
)


def second_host(rate: str) -> tuple[subprocess.Popen, list[str]]:
    """The process that holds its namespace, and the words that run a command there."""
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read _"], stdin=-1, stdout=-1)
    holder.stdout.readline()
    there = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    subprocess.run(f"ip link add end0 type veth peer name end1 netns {holder.pid}".split(), check=True)
    for index, prefix in enumerate(([], there)):
        for command in (
            f"ip address add {HOSTS[index]}/24 dev end{index}",
            "ip link set lo up",
            f"ip link set end{index} up",
            f"tc qdisc add dev end{index} root tbf rate {rate} burst 64kb latency 50ms",
        ):
            subprocess.run([*prefix, *command.split()], check=True)
    return holder, there


def history(job: TrainingJob, addresses: list[str], prefixes: list[list[str]]) -> list[dict]:
    job._next_start()
    (all_running := threading.Event()).set()
    with heartbeat.beating(job.folder, job.start, all_running), tempfile.TemporaryFile("w+") as log:
        workers = []
        for index, prefix in enumerate(prefixes):
            place = Place(index, addresses, threads=1, start=job.start, in_pod=True)
            command = [*prefix, sys.executable, "-m", "trimtab.training.worker", job.folder.uri]
            workers.append(subprocess.Popen(command, env=os.environ | place.environment(), stdout=log, stderr=log))
        if max(abs(worker.wait()) for worker in workers):
            log.seek(0)
            sys.exit(log.read())
    return job.models()["m"]["history"]


def seconds_until(aim: float, epochs: list[dict]) -> tuple[float, str]:
    """Those of training, without building and validating."""
    seconds = 0.0
    for entry in epochs:
        seconds += sum(entry["seconds_in"][part] for part in ("input", "graph", "averaging"))
        if entry["validation"]["accuracy"] >= aim:
            return seconds, f"{seconds:.1f} s, in epoch {entry['epoch']}"
    return seconds, f"not in {len(epochs)} epochs, which took {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="1gbit", help="Of the link, as tc writes it.")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--inside"]
        os.execvpe("unshare", command, environment)
    holder, there = second_host(options.rate)
    images, labels = fashion_mnist.load()
    with holder, tempfile.TemporaryDirectory() as scratch:

        def job(name: str, workers: int, **settings: object) -> TrainingJob:
            for split, rows in (("validation", slice(HELD_OUT)), ("train", slice(HELD_OUT, None))):
                columns = {
                    "_row_id": np.arange(len(labels))[rows],
                    "x": images[rows],
                    "y": labels[rows].astype("int32"),
                }
                write_files(Path(scratch, name, "data", split), columns, [len(columns["y"])], 5000)
            return TrainingJob(Path(scratch, name), columns, {"m": ("mlp", {})}, ENCODING, workers, workers, **settings)

        alone = history(job("alone", 1, epochs=3), [f"{HOSTS[0]}:2222"], [[]])
        aim, ratios = max(entry["validation"]["accuracy"] for entry in alone), []
        print(f"One worker reaches {aim:.4f} after {seconds_until(aim, alone)[1]}.")
        links = {options.rate: (HOSTS, [[], there]), "loopback": (["127.0.0.1"] * 2, [[], []])}
        for link, (hosts, prefixes) in links.items():
            addresses, times = [f"{host}:{2222 + index}" for index, host in enumerate(hosts)], []
            for way, settings in WAYS.items():
                epochs = history(job(f"{link} {way}", 2, epochs=4, **settings), addresses, prefixes)
                times.append(seconds_until(aim, epochs))
                print(f"{link}, {way}: {times[-1][1]}", flush=True)
            ratios.append(min(times[2:])[0] / times[0][0] * ("not" not in times[0][1]))
            print(f"{link}: average is there {ratios[-1]:.1f} times as soon.", flush=True)
    sys.exit(ratios[0] < LEAST_RATIO)


if __name__ == "__main__":
    main()
