"""From a Spark table to a validated Keras model in MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trimtab.errors import InputError, StepFailed, TrimtabError

if TYPE_CHECKING:
    from trimtab.dataset.mixture import mix_datasets
    from trimtab.dataset.reader import open_dataset
    from trimtab.dataset.sharding import shard_dataset
    from trimtab.ingest.writing import write_dataset
    from trimtab.prediction.entry import predict
    from trimtab.runners.local import run
    from trimtab.runners.parity import check_parity
    from trimtab.scans.entry import scan

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "StepFailed",
    "TrimtabError",
    "check_parity",
    "mix_datasets",
    "open_dataset",
    "predict",
    "run",
    "scan",
    "shard_dataset",
    "write_dataset",
]

# Imported on first use, so that reading a dataset needs no Spark and parsing a DAG stays quick.
_HOMES = {
    "check_parity": "trimtab.runners.parity",
    "mix_datasets": "trimtab.dataset.mixture",
    "open_dataset": "trimtab.dataset.reader",
    "predict": "trimtab.prediction.entry",
    "run": "trimtab.runners.local",
    "scan": "trimtab.scans.entry",
    "shard_dataset": "trimtab.dataset.sharding",
    "write_dataset": "trimtab.ingest.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trimtab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
