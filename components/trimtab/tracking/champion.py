"""Finds the model at the alias, and the data that it was trained on."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trimtab.errors import InputError, StepFailed, TrimtabError
from trimtab.runs.run_folder import run_location
from trimtab.runs.summary import SUMMARY_FILE
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.spec.pipeline import Pipeline, Settings
from trimtab.store.location import Location
from trimtab.store.query import Query
from trimtab.tracking.server import connect, is_new_database, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion


@dataclass(frozen=True)
class Champion:
    client: "MlflowClient"
    version: "ModelVersion"

    @property
    def number(self) -> int:
        return int(self.version.version)

    @property
    def uri(self) -> str:
        return f"models:/{self.version.name}/{self.number}"

    def download(self, scratch: Path) -> Path | None:
        """None if the artifact store answers that it has no such files. Any other failure ends the step."""
        from mlflow.artifacts import download_artifacts, list_artifacts

        with self._fetching("files"):
            if not _if_it_exists(lambda: list_artifacts(self.uri)):
                return None
            return Path(download_artifacts(self.uri, dst_path=str(scratch)))

    def check_server(self) -> None:
        """Raises if MLflow does not answer now, which tells an outage from a model that is broken."""
        self.client.get_registered_model(self.version.name)

    def inputs(self) -> tuple[list[str], Query | None]:
        """The names of its columns, and its query if it carries one. Its weights are not fetched."""
        from mlflow.artifacts import load_dict
        from mlflow.models import Model

        model = Model.load(self.uri)
        schema, flavor = model.get_input_schema(), model.flavors.get("python_function") or {}
        names = [str(name) for name in schema.input_names()] if schema and schema.has_input_names() else []
        if not flavor.get("loader_module", "").startswith("trimtab_serving_"):
            return names, None
        stored = load_dict(f"{self.uri}/{flavor['data']}/model.json")["encoding"].get("query")
        return names, Query.from_json(stored) if stored else None

    def logged_source(self) -> dict[str, str] | None:
        """The `source.*` params of its run, without that prefix. None if it has no run of Trimtab's."""
        if "trimtab.run_id" not in self.version.tags or not (run_id := self.version.run_id):
            return None
        params = _if_it_exists(lambda: self.client.get_run(run_id).data.params) or {}
        return {key.removeprefix("source."): text for key, text in params.items() if key.startswith("source.")} or None

    def download_summary(self, scratch: Path) -> Path | None:
        """The summary of its run, if Trimtab made it. Fails as `download` does."""
        if "trimtab.run_id" not in self.version.tags or not (run_id := self.version.run_id):
            return None
        with self._fetching("run summary"):
            files = _if_it_exists(lambda: self.client.list_artifacts(run_id)) or []
            if SUMMARY_FILE not in [file.path for file in files]:
                return None
            return Path(self.client.download_artifacts(run_id, SUMMARY_FILE, str(scratch)))

    @contextmanager
    def _fetching(self, what: str) -> Iterator[None]:
        failed = f"MLflow did not give the {what} of the current model, {self.uri}"
        try:
            yield
        except ImportError as error:
            raise InputError(f"{failed}: {error}. Install that package, which its artifact store needs.") from error
        except Exception as error:  # Each kind of artifact store has a client with errors of its own.
            raise worded(error, failed, "Check the MLflow server and its artifact store") from error


def _if_it_exists(ask: Callable[[], Any]) -> Any:
    """None if MLflow says that it does not. A listing's error tells that from an outage, and a download's does not."""
    from mlflow.exceptions import MlflowException

    try:
        return ask()
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def materialized_of(summary_file: Path, store: Location) -> Location | None:
    """A run's materialize folder, if it is still there."""
    summary = json.loads(summary_file.read_bytes())
    stated = Location(summary["dataset"]["uri"]).parent
    # The store may have moved, or be mounted elsewhere.
    here = run_location(store, summary["name"], summary["run_id"]) / "materialize" / stated.name
    return next((folder for folder in (here, stated) if (folder / DATASETS_FOLDER).exists()), None)


def find_champion(pipeline: Pipeline, store: Location) -> Champion | None:
    uri = tracking_uri(pipeline, store)
    if is_new_database(uri):
        return None
    client = connect(uri)
    version = version_at(client, pipeline.model_name, pipeline.promote.alias)
    return Champion(client, version) if version else None


def find_version(uri: str, pipeline: Settings, store: Location) -> Champion | None:
    """The registered version that a URI such as `models:/NAME@ALIAS` or `models:/NAME/3` names."""
    if not (found := re.fullmatch(r"models:/([^/]+?)(?:@([\w-]+)|/(\d+))", uri)):
        return None
    client, (name, alias, number) = connect(tracking_uri(pipeline, store)), found.groups()
    version = version_at(client, name, alias) if alias else client.get_model_version(name, number)
    return Champion(client, version) if version else None


def version_at(client: "MlflowClient", name: str, alias: str) -> "ModelVersion | None":
    number = _if_it_exists(lambda: client.get_registered_model(name).aliases.get(alias))
    return None if number is None else client.get_model_version(name, str(number))


def worded(error: Exception, what: str, advice: str = "Check the tracking URI") -> TrimtabError:
    """The error that ends a step, for one of MLflow's."""
    refused = getattr(error, "error_code", "") in ("UNAUTHENTICATED", "PERMISSION_DENIED")
    advice = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD" if refused else advice
    return (InputError if refused else StepFailed)(
        f"{what}: {str(error)[:400]} {advice}, then run again with the same --run-id: finished steps are kept."
    )
