"""The sum among workers of one machine. Threads stand for workers, except where one must die."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trimtab.errors import StepFailed
from trimtab.workers.ring import PeerLost, Ring, ring_files


def sums(arrays):
    with ring_files(len(arrays)) as ring, ThreadPoolExecutor(len(arrays)) as threads:
        rings = [Ring(index, len(arrays), files) for index, files in enumerate(ring)]
        return list(threads.map(Ring.sum, rings, arrays))


@settings(max_examples=40)
@given(st.integers(2, 5), st.lists(st.integers(0, 7), max_size=2), st.sampled_from([np.float32, np.float64]))
@example(3, [2_000_003], np.float32)  # More than the sockets hold.
def test_every_worker_gets_the_same_bits_of_the_sum_each_time(workers, shape, dtype):
    arrays = np.random.default_rng(0).normal(size=(workers, *shape)).astype(dtype)
    given = [np.array(array).T for array in arrays]
    first, *others = sums(given) + sums(given)
    assert (first.shape, first.dtype) == (given[0].shape, dtype)
    np.testing.assert_allclose(first.T, arrays.sum(axis=0, dtype=np.float64), 0, 20 * np.finfo(dtype).eps)
    assert all(other.tobytes() == first.tobytes() for other in others)
    assert all(np.array_equal(after.T, before) for after, before in zip(given, arrays, strict=True))


@pytest.mark.filterwarnings("error")
def test_values_that_are_not_finite_reach_every_worker():
    for total in sums([np.float32([3e38, np.inf, np.nan]), np.float32([3e38, -np.inf, 1])]):
        np.testing.assert_array_equal(total, [np.inf, np.nan, np.nan])


def test_arrays_of_different_sizes_are_refused():
    with pytest.raises(StepFailed, match="has 4 values of 8 bytes to add, and worker 1 has 6 of 8"):
        sums([np.zeros(4), np.zeros(6)])


def test_a_stopped_peer_is_waited_for_and_a_killed_one_is_missed():
    with ring_files(2) as (ours, theirs):
        ours = {name: os.dup(file) for name, file in ours.items()}
        peer = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, pass_fds=[*theirs.values()])
    with peer, ThreadPoolExecutor(1) as thread:
        try:
            peer.send_signal(signal.SIGSTOP)
            total = thread.submit(Ring(0, 2, ours).sum, np.ones(3))
            with pytest.raises(TimeoutError):
                total.result(0.2)
        finally:
            peer.kill()
        with pytest.raises(PeerLost, match="worker 1 has ended"):
            total.result()
    for file in ours.values():
        os.close(file)
