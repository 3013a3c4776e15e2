"""`trimtab scan` on a dataset or a model that belongs to no run. Only `model` and `loading` need TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.errors import InputError
from trimtab.store.location import Location

MLFLOW_SCHEMES = ("models:", "runs:", "mlflow-artifacts:")
MLMODEL, SAVED_MODEL = "MLmodel", "saved_model.pb"
_MAGIC = {b"PK\x03\x04": ".keras", b"\x89HDF": ".h5"}


@dataclass(frozen=True)
class ModelRequest:
    target: str
    store: Location
    """Whose MLflow database is asked, unless MLFLOW_TRACKING_URI is set."""
    data: str | None = None
    columns: Sequence[str] | None = None
    code: str | None = None
    trust: bool = False


def is_model(target: str) -> bool:
    """By its content, since an orchestrator's artifact has no file name's ending."""
    if target.startswith(MLFLOW_SCHEMES):
        return True
    location = Location.of(target)
    if not location.exists():
        raise InputError(
            f"There is nothing at {location}. Give a dataset, a .keras file, an MLflow model's folder, "
            "or a URI such as models:/NAME/1."
        )
    if location.info().is_file:
        return model_suffix(location) is not None
    return any((location / name).exists() for name in (MLMODEL, SAVED_MODEL, "model.weights.h5"))


def model_suffix(file: Location) -> str | None:
    with file.open_read() as source:
        return _MAGIC.get(source.read(4)) or next((s for s in _MAGIC.values() if file.name.endswith(s)), None)
