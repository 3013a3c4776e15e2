"""Ties workers in pods to the train step through the run folder, so that a killed step leaves no GPU held."""

import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from trimtab.store.location import Location

_POLL_SECONDS = 1.0
SILENCE_SECONDS = 90.0
_FILE = "heartbeat.json"
_DNS_SECONDS = 120


@contextmanager
def beating(folder: Location, start: int, all_running: threading.Event) -> Iterator[None]:
    """Keeps the train step's heartbeat going. `start` numbers the group that it wants."""
    done = threading.Event()

    def beat() -> None:
        for count in itertools.count():
            with suppress(OSError):  # One missed beat is harmless.
                (folder / _FILE).write_json({"beat": count, "start": start, "all_running": all_running.is_set()})
            if done.wait(folder.beat_seconds):
                return

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(10)


def follow(folder: Location, start: int) -> threading.Event:
    """In a worker: ends the process once the beats stop. The event is set when every pod of the group runs.

    Counts changes and not times, so the nodes' clocks need not agree.
    """
    all_running = threading.Event()

    def watch() -> None:
        last, heard = None, time.monotonic()
        while time.monotonic() - heard < SILENCE_SECONDS:
            with suppress(OSError):
                beat = (folder / _FILE).read_json()
                if beat and beat["start"] > start:  # Its node was cut off, and has come back.
                    print("A later group has replaced this worker's, so it stops.", flush=True)
                    os._exit(1)
                if beat and beat["start"] == start and beat != last:
                    last, heard = beat, time.monotonic()
                    if beat["all_running"]:
                        all_running.set()
            time.sleep(_POLL_SECONDS)
        print(f"The train step has been silent for {SILENCE_SECONDS:g} s, so this worker stops.", flush=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return all_running


def wait_for_names(addresses: Sequence[str]) -> list[tuple[str, int]]:
    """Returns each one's IP address and port. A new pod's name takes a moment to reach the cluster's DNS."""
    deadline, found = time.monotonic() + _DNS_SECONDS, list[tuple[str, int]]()
    while len(found) < len(addresses):
        host, _, port = addresses[len(found)].rpartition(":")
        try:
            found.append((str(socket.getaddrinfo(host, None)[0][4][0]), int(port)))
        except socket.gaierror as error:
            if time.monotonic() > deadline:
                raise OSError(f"{host} does not resolve ({error}). Check the cluster's DNS.") from None
            time.sleep(1)
    return found
