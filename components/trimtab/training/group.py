"""The workers' one way of talking: a sum over all of them."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Self

import numpy as np
import tensorflow as tf

from trimtab.serving import Array
from trimtab.workers.protocol import Place
from trimtab.workers.ring import PeerLost, Ring

PEER_LOST = (
    PeerLost,
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)
"""What a sum, or in a pod any operation, may raise once another worker has died. That one's end is to be reported."""

_GROUP_KEY, _TYPES = 1000, 32
_NO_PROXY = "no_grpc_proxy"


class Group:
    def __init__(self, index: int = 0, size: int = 1, link: "Ring | Collectives | None" = None) -> None:
        """With no arguments, it is a worker that is alone."""
        self.index, self.size, self._link = index, size, link
        self._failure: Exception | None = None

    @classmethod
    def join(cls, place: Place) -> Self:
        """Call it before any other use of TensorFlow. Only pods with peers start a server."""
        if len(place.addresses) > 1:
            return cls(place.index, len(place.addresses), Collectives(place.addresses, place.index))
        if place.local_workers > 1:
            return cls(place.index, place.local_workers, Ring.inherited(place.index, place.local_workers))
        return cls()

    def sum(self, values: Array) -> Array:
        """Every worker calls this in the same order with the same shape of floats, and gets the same bits."""
        if self._failure:
            raise self._failure
        return self._link.sum(values) if self._link else values

    def sum_tensor(self, values: tf.Tensor) -> tf.Tensor:
        """As `sum`, also inside a graph. Between pods, the values stay on their devices."""
        if self._link is None:
            return values
        if isinstance(self._link, Collectives):
            return self._link.sum_tensor(values)
        if tf.executing_eagerly():
            return tf.identity(self.sum(values.numpy()))
        return tf.ensure_shape(tf.numpy_function(self._sum_for_graph, [values], values.dtype), values.shape)

    def _sum_for_graph(self, values: Array) -> Array:
        """A graph would hide the error's type. So it runs on with its own values, and the next `sum` raises."""
        try:
            return self.sum(values)
        except Exception as error:
            self._failure = error
            return values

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
        direct = os.environ.get(_NO_PROXY) or os.environ.get("no_proxy") or "localhost"
        os.environ[_NO_PROXY] = ",".join([direct, *(address.rpartition(":")[0] for address in addresses)])
        gpus = len(tf.config.get_visible_devices("GPU"))
        cluster = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(addresses)}),
            task_type="worker",
            task_id=index,
            num_accelerators={"GPU": gpus},
            rpc_layer="grpc",
        )
        # The strategy only starts the server: Keras cannot train in its scope, and its sums take one shape each.
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster)
        [self._device] = self._strategy.extended.worker_devices
        self._size, self._way = len(addresses), "nccl" if gpus else "ring"
        with tf.device(self._device):
            self._order = tf.Variable(0.0)
        self._traced = cache(lambda dtype: tf.function(self._sum, [tf.TensorSpec([None], dtype)], autograph=False))

    def sum(self, values: Array) -> Array:
        total: Array = self.sum_tensor(tf.convert_to_tensor(values)).numpy()
        return total

    def sum_tensor(self, values: tf.Tensor) -> tf.Tensor:
        add = self._traced(values.dtype) if tf.executing_eagerly() else self._sum
        return tf.ensure_shape(tf.reshape(add(tf.reshape(values, [-1])), tf.shape(values)), values.shape)

    def _sum(self, values: tf.Tensor) -> tf.Tensor:
        """TensorFlow ties a sum's key to the first shape and type that it is used with."""
        key = (tf.size(values, tf.int64) * _TYPES + values.dtype.as_datatype_enum) % tf.int32.max
        with tf.device(self._device):
            return tf.raw_ops.CollectiveReduceV2(
                input=values,
                group_size=self._size,
                group_key=_GROUP_KEY,
                instance_key=tf.cast(key, tf.int32),
                ordering_token=[self._order.handle],
                merge_op="Add",
                final_op="Id",
                communication_hint=self._way,
            )
