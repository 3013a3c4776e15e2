"""Adds arrays among workers in pods, through TensorFlow's collectives."""

from collections.abc import Sequence

import tensorflow as tf

from trimtab.serving.columns import Array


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
