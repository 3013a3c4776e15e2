"""Which model is to be loaded, and how far it is trusted. It needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.store.location import Location


@dataclass(frozen=True)
class ModelRequest:
    target: str
    store: Location
    """Whose MLflow database is asked, unless MLFLOW_TRACKING_URI is set."""
    data: str | None = None
    columns: Sequence[str] | None = None
    code: str | None = None
    trust: bool = False
