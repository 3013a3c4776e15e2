"""The settings of the commands that take no pipeline file."""

from trimtab.spec.data import Feature
from trimtab.spec.pipeline import Pipeline, Tracking
from trimtab.spec.section import Document
from trimtab.spec.source import Source, Spark


class Standalone(Document):
    """Which Spark and which MLflow a command uses."""

    name: str = "doctor"
    spark: Spark = Spark()
    tracking: Tracking = Tracking()


class Prediction(Standalone):
    """What `trimtab predict` reads."""

    name: str = "predict"
    source: Source
    features: dict[str, Feature] | None = None
    """The kind that the model takes each column as."""


Settings = Pipeline | Standalone
SourceSettings = Pipeline | Prediction
