"""A clock for parity's budget that only training steps move, so that a verdict does not depend on the machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from trimtab.parity import budget
from trimtab.parity.pace import Pace
from trimtab.training.trainee import Trainee


@contextmanager
def seconds_are_steps() -> Iterator[SimpleNamespace]:
    """Each step of a fit or of an experiment takes a second."""
    clock, end_call, train = SimpleNamespace(now=0), Pace.on_train_batch_end, Trainee.train

    def after_call(pace, batch, logs=None):
        clock.now += pace.model.steps_per_execution - max(0, batch + 1 - pace.params["steps"])
        end_call(pace, batch, logs)

    def on_block(trainee, key, shard, tensors, steps, is_full):
        clock.now += steps
        return train(trainee, key, shard, tensors, steps, is_full)

    with (
        mock.patch.object(budget, "now", lambda: clock.now),
        mock.patch.object(Pace, "on_train_batch_end", after_call),
        mock.patch.object(Trainee, "train", on_block),
    ):
        yield clock
