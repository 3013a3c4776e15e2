"""`trimtab scan`: the data scan or the model scan, on something that no run of this machine need have made."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.errors import InputError
from trimtab.models.locating import is_model
from trimtab.preflight.machine import check_installed
from trimtab.process.isolation import call_aside
from trimtab.scans.any_dataset import scan_location
from trimtab.spec.pipeline import Standalone
from trimtab.store.location import Location

PathText = str | os.PathLike[str]


def scan(
    target: PathText,
    *,
    columns: Sequence[str] | None = None,
    allow_nulls: bool = False,
    data: PathText | None = None,
    code: PathText | None = None,
    trust: bool = False,
    store: PathText | None = None,
) -> dict[str, Any]:
    """Scans a dataset, a Keras file or an MLflow model, and returns the result whether it passed or was rejected.

    The arguments are those of `trimtab scan`. A model is loaded in a process of its own. Raises `InputError` where
    the command would exit with 2, and `StepFailed` where it would exit with 1.
    """
    target, columns = os.fspath(target), [columns] if isinstance(columns, str) else list(columns or ()) or None
    data, code = (os.fspath(path) if path else None for path in (data, code))
    kind = "model" if is_model(target) else "dataset"
    if kind == "dataset":
        if data or code or trust:
            raise InputError(f"--data, --code and --trust are for a model, and {target} is none. Remove them.")
        verdict = scan_location(Location.of(target), columns, allow_nulls)
    else:
        if allow_nulls or (columns and not data):
            raise InputError(f"{target} is a model: --allow-nulls is for a dataset, and --column needs --data.")
        check_installed("tensorflow")
        home = Location.of(store or Standalone().default_store)
        found = call_aside("trimtab.scans.any_model", ModelRequest(target, home, data, columns, code, trust), print)
        assert found.verdict
        verdict = found.verdict
    return verdict.as_result({"target": target, "kind": kind})


@dataclass(frozen=True)
class ModelRequest:
    """Which model is to be loaded, and how far it is trusted."""

    target: str
    store: Location
    """Whose MLflow database is asked, unless MLFLOW_TRACKING_URI is set."""
    data: str | None = None
    columns: Sequence[str] | None = None
    code: str | None = None
    trust: bool = False
