"""A run's data as MLflow's dataset panel shows it: where the rows came from, and the columns that were used."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, ViewType
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from trimtab.runs.results import Summary
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import Column
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.json_values import digest
from trimtab.tracking.recorder import Recorder

_TYPES = {
    "integer": DataType.long,
    "float": DataType.double,
    "float32": DataType.float,
    "boolean": DataType.boolean,
    "date": DataType.datetime,
    "timestamp": DataType.datetime,
    "bytes": DataType.binary,
}
_MOST_COLUMNS = 2000
"""MLflow refuses a schema of over a megabyte."""


def log_dataset(recorder: Recorder, pipeline: Pipeline, summary: Summary, content: str, encoding: Encoding) -> Dataset:
    """`content` is the digest of the splits."""
    data, versions = summary["dataset"], summary["dataset"].get("table_versions", {})
    kind, place = _source(pipeline, recorder.settings["source"])
    # The panel shows the source of only a few types, and the profile of all.
    profile = ({} if kind in ("local", "s3") else place) | {f"{name} rows": rows for name, rows in data["rows"].items()}
    profile |= {f"{key} {read['format']} version": read["version"] for key, read in versions.items()}
    source, columns = json.dumps(place), [encoding.label, *(c for c in encoding.columns if c is not encoding.label)]
    schema = json.dumps({"mlflow_colspec": Schema(list(map(_column, columns[:_MOST_COLUMNS]))).to_dict()})
    name = _name(recorder, summary["name"], content, source, profile)
    dataset = Dataset(name, content, kind, source, schema, json.dumps(profile))
    recorder.client.log_inputs(recorder.run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "train")])])
    return dataset


def _source(pipeline: Pipeline, settings: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """MLflow's type of source, and the source. `settings` is the pipeline's `source`, with secrets hidden."""
    scrub = Scrubber(pipeline.model_dump())
    if path := settings.get("path"):
        uri = scrub(pipeline.resolve_source(path))
        scheme = uri.partition("://")[0] if "://" in uri else "local"
        return {"file": "local", "s3a": "s3"}.get(scheme, scheme), {"uri": uri}
    options = {key.lower(): value for key, value in settings["options"].items()}
    place = {"uri": options.get("url"), "table": settings.get("table") or options.get("dbtable")}
    kind = "jdbc" if pipeline.source.is_jdbc else "table"
    return kind, {key: scrub(str(value)) for key, value in place.items() if value}


def _column(column: Column) -> ColSpec:
    kind: DataType | Array = _TYPES.get(column.value_type, DataType.string)
    for _ in column.shape if column.value_type != "bytes" else ():
        kind = Array(kind)
    return ColSpec(kind, column.source_name or column.name)


def _name(recorder: Recorder, name: str, content: str, source: str, profile: Mapping[str, Any]) -> str:
    """MLflow keeps the first source and profile of a name and digest, so other ones need another name."""
    condition = f"dataset.name = '{name}' AND dataset.digest = '{content}'"
    found = recorder.client.search_runs([recorder.experiment_id], condition, ViewType.ALL, max_results=1)
    inputs = recorder.client.get_run(found[0].info.run_id).inputs if found else None
    known = [entry.dataset for entry in inputs.dataset_inputs] if inputs else []
    own = [source, json.dumps(profile)]
    is_taken = any(dataset.digest == content and [dataset.source, dataset.profile] != own for dataset in known)
    return f"{name}-{digest(own)[:8]}" if is_taken else name
