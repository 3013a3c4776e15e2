"""Chooses what reads a split for training."""

import os
import sys

from trimtab.dataset.metadata import METADATA_FILE
from trimtab.dataset.reader import Dataset, open_dataset
from trimtab.errors import InputError
from trimtab.store.location import Location

PYTHON_VARIABLE = "TRIMTAB_PETASTORM_PYTHON"
GET_PETASTORM = (
    "The library needs an older PyArrow, so install Trimtab with its `petastorm` extra in an environment of its own, "
    f"and set {PYTHON_VARIABLE} to that environment's Python; on Kubernetes, set kubernetes.workers.image to the "
    "trimtab-petastorm image. Or set train.reader to arrow, which reads the same rows in the same order."
)


def open_split(location: Location) -> Dataset:
    """A dataset of a run. Without its metadata it would pass for plain Parquet, unchecked and undecoded."""
    if not (location / METADATA_FILE).is_file():
        raise InputError(f"{location / METADATA_FILE} is missing. Restore it, or use a new run id.")
    return open_dataset(location)


def open_for_training(location: Location, reader: str) -> Dataset:
    """`reader` is `train.reader`."""
    data = open_split(location)
    if reader != "petastorm":
        return data
    try:
        from trimtab.dataset.petastorm_reader import PetastormDataset
    except (ImportError, AttributeError) as error:  # The second is how it fails beside NumPy 2.
        raise InputError(f"train.reader is petastorm, which does not import here: {error}. {GET_PETASTORM}") from None
    return PetastormDataset(data.root, data.layout)


def worker_python(reader: str) -> str:
    """The interpreter for workers on this machine."""
    chosen = os.environ.get(PYTHON_VARIABLE) if reader == "petastorm" else None
    return os.path.expanduser(chosen) if chosen else sys.executable
