"""Chooses what reads a split for training."""

from trimtab.dataset.reader import Dataset, open_dataset
from trimtab.store.location import Location


def open_for_training(location: Location, reader: str) -> Dataset:
    """`reader` is `train.reader`."""
    return open_dataset(location)
