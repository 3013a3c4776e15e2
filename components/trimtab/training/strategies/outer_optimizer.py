"""The end of a round of local SGD: the replicas' changes are added and applied on the device, a bucket at a time.

Weights that are not trained, such as BatchNorm's statistics, are averaged plainly, and frozen ones do not travel. An
embedding's row is averaged over the replicas that had a gradient for it, so a rare id learns as it would in memory.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import tensorflow as tf

from trimtab.training.graphs import Graph
from trimtab.training.group import Group
from trimtab.training.strategies.rule import Rule
from trimtab.training.strategies.tallies import Tallies
from trimtab.training.weights import Bucket, Weights


class RoundSum:
    """What the replicas have changed, each weighted by its rows, or a short shard would count as a full one."""

    def __init__(self, buckets: Sequence[Bucket]) -> None:
        self.buckets, self.tallies, nothing = buckets, Tallies(), _number(0)
        self.changes: list[Any] = [nothing] * len(buckets)
        self.counts: list[Any] = [nothing] * len(buckets)
        """For each row of a bucket: the rows fed to the replicas that had a gradient for it, and that moved it.

        A bucket of trained weights needs none.
        """

    def add(self, start: Weights, end: Weights, touched: Sequence[Any], rows: int, loss_sum: float) -> None:
        """Uses up `end`. `touched` has a column for each bucket of an embedding, and else None."""
        weight, known = _number(rows), self.tallies
        for index, bucket in enumerate(self.buckets):
            change = self.changes[index], start[index], end[index], weight
            if bucket.role == "trained":
                self.changes[index] = _run(_added, *change)
            else:
                marks = weight if touched[index] is None else touched[index]
                self.changes[index], self.counts[index] = _run(_added_by_row, *change, self.counts[index], marks)
            end[index] = None
        self.tallies = Tallies(known.rows + rows, known.loss_sum + loss_sum, known.replicas + 1)

    def add_counts(self, group: Group) -> None:
        """Every worker calls it, before `summed`."""
        counted = [index for index, bucket in enumerate(self.buckets) if bucket.role != "trained"]
        if counted and group.size > 1:
            sizes = [self.buckets[index].shape[0] for index in counted]
            own = [tf.broadcast_to(self.counts[index], [size, 2]) for index, size in zip(counted, sizes, strict=True)]
            for index, counts in zip(counted, tf.split(group.sum_tensor(tf.concat(own, 0)), sizes), strict=True):
                self.counts[index] = counts

    def summed(self, index: int, group: Group, bits: int) -> tf.Tensor | None:
        """Takes a bucket's change out, added over all workers. Only rows that moved travel; None if there is none."""
        bucket, change, self.changes[index] = self.buckets[index], self.changes[index], None
        places = None if bucket.role == "trained" else _run(_moved_rows, self.counts[index])
        if places is not None and not places.shape[0]:
            return None
        if group.size == 1:
            return change
        if change.shape != bucket.shape:  # None of this worker's shards had rows left.
            change = tf.zeros(bucket.shape)
        is_sparse = places is not None and places.shape[0] < bucket.shape[0]
        values = tf.gather_nd(change, places) if is_sparse else change
        # bfloat16 has the range of float32, so nothing needs scaling. Statistics are few, and stay exact.
        if bits == 16 and bucket.is_trained:
            values = tf.cast(group.sum_tensor(tf.cast(values, tf.bfloat16)), tf.float32)
        else:
            values = group.sum_tensor(values)
        return tf.scatter_nd(places, values, bucket.shape) if is_sparse else values


class OuterOptimizer:
    """Applies the mean change with Nesterov momentum. Rate 1 and momentum 0 give the plain average."""

    def __init__(self, rule: Rule, buckets: Sequence[Bucket]) -> None:
        self._rule, self._buckets = rule, buckets
        self.velocity: list[tf.Tensor | None] = [None] * len(buckets)
        """None stands for zeros."""

    def go_on_from(self, velocity: Weights) -> None:
        pairs = zip(self._buckets, velocity, strict=True)
        self.velocity = [one if bucket.has_momentum and tf.reduce_any(one != 0) else None for bucket, one in pairs]

    def step(self, weights: Weights, total: RoundSum, group: Group, smoothed: Weights, count: int) -> bool:
        """Replaces each bucket of `weights`, and returns whether all are finite.

        With a `count`, `smoothed` becomes the running mean of that many of the replicas' means.
        """
        rule, checks = self._rule, []
        nothing, one, rows, replicas = map(_number, (0, 1, total.tallies.rows, total.tallies.replicas))
        rate, momentum, counted = map(_number, (rule.rate, rule.momentum, count))
        total.add_counts(group)
        for index, bucket in enumerate(self._buckets):
            start, velocity, summed = weights[index], self.velocity[index], total.summed(index, group, rule.bits)
            if summed is None and velocity is None:
                if count:
                    smoothed[index] = start
                continue
            summed, velocity = (nothing if values is None else values for values in (summed, velocity))
            divisor, share = rows, one
            if bucket.has_rows:
                sharing = replicas if bucket.has_momentum else one
                start, summed, share = _run(_by_row, start, summed, total.counts[index], rows, sharing)
                divisor = one
            settings = (rate, momentum) if bucket.has_momentum else (one, nothing)
            weights[index], velocity, finite = _run(_nesterov, start, velocity, summed, divisor, *settings)
            self.velocity[index] = velocity if bucket.has_momentum and rule.momentum else None
            checks.append(finite)
            if count:
                earlier = smoothed[index] if count > 1 else start
                smoothed[index] = _run(_smoothed, earlier, start, summed, divisor, share, counted)
        return all(map(bool, checks))


def add_to_mean(mean: Weights, newest: Weights, count: int) -> None:
    """Replaces each bucket of `mean`."""
    nothing, one = _number(0), _number(1)
    for index, values in enumerate(newest):
        mean[index] = _run(_smoothed, mean[index], values, nothing, one, one, _number(count))


def rebased(weights: Weights, start: Weights, base: Weights) -> Weights:
    return [_run(_added, *buckets, _number(1)) for buckets in zip(base, start, weights, strict=True)]


def _added(total: Any, start: Any, end: Any, rows: Any) -> Any:
    return total + (end - start) * rows


def _added_by_row(total: Any, start: Any, end: Any, rows: Any, counts: Any, touched: Any) -> Any:
    moved = tf.reduce_any(end != start, axis=1, keepdims=True)
    marks = tf.cast(tf.concat([moved & (touched > 0), moved], axis=1), tf.float32)
    return _added(total, start, end, rows), counts + marks * rows


def _moved_rows(counts: Any) -> Any:
    return tf.where(counts[:, 1] > 0)


def _by_row(start: Any, summed: Any, counts: Any, rows: Any, replicas: Any) -> Any:
    """Splits each row's mean change. Returns `start` with one part added, the other part, and that one's share.

    Momentum makes up for a mean over many replicas. So it is for the second part, which is all of a row that every
    replica touched, and nothing of a row that one did. A row that had no gradient in this round may still move by
    an optimizer's own momentum or decay, and is then averaged over the replicas that moved it.
    """
    fed = tf.where(counts[:, :1] > 0, counts[:, :1], counts[:, 1:])
    share = tf.clip_by_value(tf.math.divide_no_nan(fed / rows * replicas - 1, replicas - 1), 0, 1)
    own, shared = (tf.math.divide_no_nan(part, fed) for part in (1 - share, share))
    return start + summed * own, summed * shared, share


def _nesterov(weights: Any, velocity: Any, summed: Any, divisor: Any, rate: Any, momentum: Any) -> Any:
    change = summed / divisor
    velocity = momentum * velocity + change
    weights += rate * (momentum * velocity + change)
    return weights, velocity, tf.reduce_all(tf.math.is_finite(weights))


def _smoothed(mean: Any, start: Any, summed: Any, divisor: Any, share: Any, count: Any) -> Any:
    """A row with no `share` has no noise of other replicas to smooth, and takes its newest value."""
    return mean + (start + summed / divisor - mean) * (share / count + (1 - share))


def _number(value: float) -> tf.Tensor:
    return tf.constant([[value]], tf.float32)


def _run(function: Callable[..., Any], *matrices: tf.Tensor) -> Any:
    return _graph(function, len(matrices)).plain(*matrices)


@cache
def _graph(function: Callable[..., Any], arguments: int) -> Graph:
    """It takes matrices of any shape, so a process traces it once for all models."""
    return Graph(function, [tf.TensorSpec([None, None])] * arguments)
