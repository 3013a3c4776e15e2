"""What `trimtab predict` is asked for."""

from collections.abc import Callable
from dataclasses import dataclass

from trimtab.prediction.scored_table import ScoredTable
from trimtab.spec.standalone import Prediction
from trimtab.store.location import Location


@dataclass(frozen=True)
class Request:
    model_uri: str
    settings: Prediction
    """Holds the source, and the settings of Spark and MLflow."""
    store: Location
    output: ScoredTable
    prefix: str
    say: Callable[[str], None]
    allow_out_of_range: bool = False
