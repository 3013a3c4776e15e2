"""One fork server for a test process, so that each run and each worker does not import TensorFlow anew."""

import atexit
import os
from contextlib import ExitStack, nullcontext
from functools import cache
from unittest import mock

from trimtab.process.forking import BASE, TENSORFLOW
from trimtab.process.launching import fork_server
from trimtab.store.location import Location


@cache
def shared_forks():
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(fork_server((*BASE, *TENSORFLOW, "trimtab.training.loop"), Location.of(os.devnull)))


def runs_on_shared_forks():
    """For runs that start in this process. A context manager, or a decorator."""
    return mock.patch("trimtab.runners.local._forks", lambda *_: nullcontext(shared_forks()))
