"""The Asset that gets one event for each registered version of a model."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset, AssetAlias, Context


def model_asset(name: str) -> Asset:
    """`name` is the model's in the registry: `tracking.register_as`, or else the pipeline's name."""
    return Asset(name=f"models/{quote(name)}", uri=f"mlflow://models/{quote(name)}")


def model_alias(name: str) -> AssetAlias:
    """Publish's outlet. An Asset there would get an event whenever the task passes, also when it is only run again."""
    return AssetAlias(name=f"trimtab/{quote(name)}")


def announce_version(context: Context, name: str, mlflow: Mapping[str, Any]) -> bool:
    """Adds an event for the version in `mlflow`, unless it has one. Airflow keeps it only if the task then passes."""
    if mlflow.get("registered_version") is None:
        return False
    alias = model_alias(name)
    # With the MLflow run, since another registry counts its versions from 1 again.
    identity = {key: mlflow[key] for key in ("run_id", "registered_version")}
    if any(identity.items() <= (event.extra or {}).items() for event in context["inlet_events"][alias]):
        return False
    extra = {**identity, "model_uri": mlflow["model_uri"], "promoted": mlflow["promoted"]}
    context["outlet_events"][alias].add(model_asset(name), extra=extra)
    return True
