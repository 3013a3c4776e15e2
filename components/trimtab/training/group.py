"""The workers' one way of talking: a sum over all of them, through TensorFlow's collectives."""

from collections.abc import Sequence

import tensorflow as tf

from trimtab.serving.columns import Array

PEER_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
"""What any operation may raise once another worker has died. That worker's end is the one to report."""


class Group:
    def __init__(self, addresses: Sequence[str], index: int) -> None:
        """Waits for the other workers. Call it before any other use of TensorFlow."""
        self.index, self.size = index, max(1, len(addresses))
        if self.size == 1:
            return
        cluster = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(addresses)}),
            task_type="worker",
            task_id=index,
            num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
            rpc_layer="grpc",
        )
        strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster)

        # Models stay outside the strategy's scope, where Keras cannot train them. Only this buffer goes through it.
        def add(values: tf.Tensor) -> tf.Tensor:
            return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))

        self._sum = tf.function(lambda values: strategy.run(add, args=(values,)), autograph=False)

    def sum(self, values: Array) -> Array:
        """Every worker calls this in the same order with the same shape, and gets the same bits."""
        if self.size == 1:
            return values
        total: Array = self._sum(values).numpy()
        return total
