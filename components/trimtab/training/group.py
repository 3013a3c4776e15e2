"""The workers' one way of talking: a sum over all of them."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from trimtab.serving import Array
from trimtab.workers.protocol import Place
from trimtab.workers.ring import PeerLost, Ring

PEER_LOST = (PeerLost, tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
"""What a sum, or in a pod any operation, may raise once another worker has died. That one's end is to be reported."""


class Group:
    def __init__(self, index: int = 0, size: int = 1, add: Callable[[Array], Array] = lambda values: values) -> None:
        """With no arguments, it is a worker that is alone."""
        self.index, self.size, self._add = index, size, add

    @classmethod
    def join(cls, place: Place) -> Self:
        """Call it before any other use of TensorFlow. Only pods with peers start a server."""
        if len(place.addresses) > 1:
            return cls(place.index, len(place.addresses), Collectives(place.addresses, place.index).sum)
        if place.local_workers > 1:
            return cls(place.index, place.local_workers, Ring.inherited(place.index, place.local_workers).sum)
        return cls()

    def sum(self, values: Array) -> Array:
        """Every worker calls this in the same order with the same shape of floats, and gets the same bits."""
        return self._add(values)

    def sum_sparse(self, values: Array) -> Array:
        """As `sum`, but only the values that are not 0 travel, where those are few."""
        places = np.flatnonzero(values)
        most = max(1, int(self.gather([len(places)]).max()))
        if 2 * most * self.size >= len(values):
            return self.sum(values)
        entries = np.pad([places, values[places]], [(0, 0), (0, most - len(places))])
        all_places, all_values = self.gather(entries.ravel()).reshape(self.size, 2, most).swapaxes(0, 1)
        return np.bincount(all_places.ravel().astype(np.int64), all_values.ravel(), len(values))

    def any(self, is_true: bool = False) -> bool:
        """Also waits until every worker has come this far."""
        return bool(self.sum(np.array([is_true], np.float32))[0])

    def gather(self, numbers: Sequence[float] | Array) -> Array:
        """Each worker's numbers, as (workers, numbers)."""
        table = np.zeros((self.size, len(numbers)))
        table[self.index] = numbers
        return self.sum(table)

    def gather_rows(self, rows: Array) -> Array:
        """Each worker's (rows, n), one after another."""
        counts = self.gather([len(rows)])[:, 0].astype(np.int64)
        return self.sum(np.pad(rows, [(counts[: self.index].sum(), counts[self.index + 1 :].sum()), (0, 0)]))

    def gather_text(self, text: str) -> list[str]:
        longest = int(self.gather([len(text.encode())]).max())
        codes = np.frombuffer(text.encode().ljust(longest + 1), np.uint8)
        return [row.astype(np.uint8).tobytes().decode().rstrip() for row in self.gather(codes)]


class Collectives:
    """Starts TensorFlow's server, which listens on every address and runs any graph that it is sent.

    So it is only for pods, which a network policy can fence.
    """

    def __init__(self, addresses: Sequence[str], index: int) -> None:
        """Waits for the other workers. Call it before any other use of TensorFlow."""
        gpus = len(tf.config.get_visible_devices("GPU"))
        cluster = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(addresses)}),
            task_type="worker",
            task_id=index,
            num_accelerators={"GPU": gpus},
            rpc_layer="grpc",
        )
        ways = tf.distribute.experimental.CommunicationImplementation
        options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if gpus else ways.RING)
        strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster, options)

        # Models stay outside the strategy's scope, where Keras cannot train them. Only buffers go through it.
        def add(values: tf.Tensor) -> tf.Tensor:
            return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))

        self._sum = tf.function(lambda values: strategy.run(add, args=(values,)), autograph=False)

    def sum(self, values: Array) -> Array:
        with tf.device(None):  # The strategy places the sum itself.
            total: Array = self._sum(values).numpy()
        return total
