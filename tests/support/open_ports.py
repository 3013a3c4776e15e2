"""Watches which network sockets a command's processes hold."""

import ipaddress
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watching_sockets():
    """Yields a mapping that fills with the TCP and UDP sockets, by process id, of all that is started meanwhile."""
    seen, done, earlier = {}, threading.Event(), set(psutil.Process().children(recursive=True))

    def watch():
        while not done.wait(0.2):
            for process in set(psutil.Process().children(recursive=True)) - earlier:
                with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # Both are said of one that is ending.
                    sockets = process.net_connections("inet")
                    seen.setdefault(process.pid, set()).update(sockets)

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield seen
        finally:
            done.set()
    watching.result()


def served_addresses(sockets):
    """The addresses on which any of these takes connections or datagrams."""
    open_ones = (one for one in sockets if one.status == psutil.CONN_LISTEN or one.type == socket.SOCK_DGRAM)
    addresses = (ipaddress.ip_address(one.laddr.ip) for one in open_ones if not one.raddr)
    return {getattr(address, "ipv4_mapped", None) or address for address in addresses}
