"""Lets one run at a time read and move an alias, which MLflow cannot set on a condition."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

_CLAIM = "trimtab.claims"
_POLL_SECONDS, _ABANDONED_SECONDS = 0.2, 120.0


@contextmanager
def alias_turn(client: MlflowClient, version: ModelVersion, alias: str) -> Iterator[None]:
    """A run tags its version, and goes ahead only if it then finds no other's tag. The later version gives way."""
    name, own = version.name, int(version.version)
    first_seen: dict[str, float] = {}

    def withdraw(number: int) -> None:
        with suppress(MlflowException):  # A claim that stays is taken for an abandoned one.
            # An account that may edit the model but not manage it, as the chart's, cannot delete a tag.
            client.set_model_version_tag(name, str(number), _CLAIM, "none")
            client.delete_model_version_tag(name, str(number), _CLAIM)

    def rivals() -> list[int]:
        """Leaves out, and withdraws, the claims of runs that were killed during their turn."""
        found = client.search_model_versions(f"tags.`{_CLAIM}` LIKE '{alias} %'")
        live = []
        for one in found:
            number, claim = int(one.version), one.tags.get(_CLAIM, "")
            if one.name == name and number != own and claim.startswith(f"{alias} "):
                if time.monotonic() - first_seen.setdefault(claim, time.monotonic()) < _ABANDONED_SECONDS:
                    live.append(number)
                else:
                    withdraw(number)
        return live

    try:
        while True:
            client.set_model_version_tag(name, str(own), _CLAIM, f"{alias} {uuid.uuid4().hex}")
            if not (others := rivals()):
                break
            if min(others) < own:
                withdraw(own)
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        withdraw(own)
