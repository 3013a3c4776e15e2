"""Faults of a stream. Each takes an epoch's batches, as dicts, and yields them spoilt."""

import numpy as np


def dropped_last_batch(batches):
    batches = list(batches)
    yield from (batch for batch in batches if len(batch["y"]) == len(batches[0]["y"]))


def repeated_rows(batches):
    """The count stays right."""
    first = None
    for batch in batches:
        first = first or batch
        yield {name: np.resize(first[name][:20], values.shape) for name, values in batch.items()}


def shifted_labels(batches):
    return (batch | {"y": np.roll(batch["y"], 1)} for batch in batches)


def reused_buffer(batches):
    """Each batch is right at first, and its features are overwritten when the next is read."""
    buffer = np.zeros((10_000, 4), np.float32)
    for batch in batches:
        buffer[: len(batch["x"])] = batch["x"]
        yield batch | {"x": buffer[: len(batch["x"])]}


def collected_buffer(batches):
    """Every batch was written to one buffer before the first is read."""
    batches = list(batches)
    return [batches[-2]] * len(batches)


def altered_rows(batches):
    return (batch | {"x": -batch["x"]} for batch in batches)


def changed_type(batches):
    return (batch | {"x": batch["x"].astype(np.int32).astype(np.float32)} for batch in batches)


def half_precision(batches):
    return (batch | {"age": batch["age"].astype(np.float16).astype(np.float32)} for batch in batches)


def one_batch_twice(batches):
    for index, batch in enumerate(batches):
        yield from [batch] * (1 + (index == 40))


def lost_file(batches):
    return (batch for index, batch in enumerate(batches) if index >= 10)


def columns_out_of_step(batches):
    return (batch | {"age": batch["age"][::-1]} for batch in batches)
