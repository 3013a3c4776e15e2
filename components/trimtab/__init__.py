"""From a Spark table to a validated Keras model in MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trimtab.errors import InputError, Rejected, StepFailed, TrimtabError

if TYPE_CHECKING:
    from trimtab.dataset.mixture import mix_datasets
    from trimtab.dataset.reader import open_dataset
    from trimtab.dataset.sharding import shard_dataset
    from trimtab.notebook.datasets import write_dataset
    from trimtab.notebook.fitted import Fitted
    from trimtab.notebook.fitting import fit
    from trimtab.notebook.spark_ml import Estimator, Model
    from trimtab.prediction.entry import predict
    from trimtab.runners.local import run
    from trimtab.runners.parity import check_parity
    from trimtab.scans.entry import scan

__version__ = "0.3.0"
__all__ = [
    "Estimator",
    "Fitted",
    "InputError",
    "Model",
    "Rejected",
    "StepFailed",
    "TrimtabError",
    "check_parity",
    "fit",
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
    "Estimator": "trimtab.notebook.spark_ml",
    "Fitted": "trimtab.notebook.fitted",
    "Model": "trimtab.notebook.spark_ml",
    "check_parity": "trimtab.runners.parity",
    "fit": "trimtab.notebook.fitting",
    "mix_datasets": "trimtab.dataset.mixture",
    "open_dataset": "trimtab.dataset.reader",
    "predict": "trimtab.prediction.entry",
    "run": "trimtab.runners.local",
    "scan": "trimtab.scans.entry",
    "shard_dataset": "trimtab.dataset.sharding",
    "write_dataset": "trimtab.notebook.datasets",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trimtab' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        if error.name not in ("pyspark", "py4j"):
            raise
        raise InputError(f"trimtab.{name} needs PySpark. Install Trimtab's `spark` and `train` extras.") from None
