"""Writes the complete model folder: an MLflow pyfunc model that loads where Trimtab is not installed."""

import importlib.metadata
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, Object, Property, Schema

from trimtab import serving
from trimtab.serving import Encoding, ImageColumn, Recipe, TokensColumn, columns
from trimtab.serving.encoder import Thresholds
from trimtab.serving.labels import PROBABILITY
from trimtab.serving.model import DESCRIPTION_FILE
from trimtab.serving.network import Network
from trimtab.serving.stored_network import store_network
from trimtab.serving.unscaled import keeping_copies
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.json_values import digest
from trimtab.store.location import Location

NETWORK_FOLDER = "data/network"
"""What `ServedModel` reads, inside the model folder."""

_SERVING_IMPORTS = ("keras", "mlflow", "numpy", "pandas", "pyarrow", "tensorflow")
_LABEL_TYPES = {"integer": "long", "float": "double", "float32": "float", "boolean": "boolean"}
"""Other classes are stated as text, dates too, since `spark_udf` cannot return a time beside the probabilities."""
_distributions = cache(importlib.metadata.packages_distributions)


def write_model_folder(
    target: Location,
    recipe: Recipe,
    encoding: Encoding,
    weights: Sequence[columns.Array],
    code: Path,
    imports: list[str],
    fits_label: bool = True,
    threshold: Thresholds = None,
) -> None:
    """`code` holds the builders' folders; `imports` names what this builder needs from other packages."""
    root = Path(serving.__file__).parent
    sources = {file.relative_to(root).as_posix(): file.read_text() for file in sorted(root.rglob("*.py"))}
    has_images = any(isinstance(feature, ImageColumn) for feature in encoding.features)
    has_tokens = any(isinstance(feature, TokensColumn) for feature in encoding.features)
    # Named for its content, so models of different releases can be loaded side by side.
    package = f"trimtab_serving_{digest(sources)[:8]}"
    with tempfile.TemporaryDirectory(prefix="trimtab-") as name:
        scratch = Location(name)
        for file, text in sources.items():
            (scratch / package / file).write_bytes(text.encode())
        data = scratch / "network"
        network = Network.build(recipe, encoding, code)
        own = keeping_copies(encoding, network.unscaled_features)
        description = {"recipe": asdict(recipe), "encoding": own.to_json(), "threshold": threshold}
        description["network"] = store_network(network, weights, imports, Path(data.path))
        (data / DESCRIPTION_FILE).write_json({"format": 1, **description})
        if recipe.code:
            (Location.of(code) / recipe.code).copy_to(data / CODE_FOLDER / recipe.code)
        mlflow.pyfunc.save_model(
            (scratch / "model").path,
            loader_module=f"{package}.model",
            data_path=data.path,
            code_paths=[(scratch / package).path],
            signature=_signature(encoding, fits_label),
            pip_requirements=_pinned(
                [*_SERVING_IMPORTS, *imports, *["PIL"] * has_images, *["tokenizers"] * has_tokens]
            ),
            metadata={"features": {f.name: f"{f.kind} of {f.value_type}" for f in encoding.features}},
        )
        (scratch / "model").copy_to(target)


def _signature(encoding: Encoding, fits_label: bool) -> ModelSignature:
    # Any type: pandas turns an integer column into floats when a value is missing, and MLflow accepts only one of
    # the two for a typed column. The encoder checks the values.
    inputs = [ColSpec(AnyType(), feature.name, required=not feature.source_name) for feature in encoding.features]
    # MLflow drops the columns that are not named here, so a feature with two spellings is listed under both. The
    # second ones come last, since `spark_udf` names its arguments by their place.
    inputs += [ColSpec(AnyType(), f.source_name, required=False) for f in encoding.features if f.source_name]
    types = {view.prefix + name: kind for view in encoding.views for name, kind in _output_types(view).items()}
    if not fits_label:
        outputs = [ColSpec(AnyType(), "prediction")]
    elif any(label.shape for label in encoding.labels):
        # `spark_udf` can return a column of arrays only as the field of a struct.
        outputs = [ColSpec(Object([Property(name, kind) for name, kind in types.items()]))]
    else:
        outputs = [ColSpec(kind, name) for name, kind in types.items()]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)))


def _output_types(view: Encoding) -> dict[str, Any]:
    """Of the columns that the served model gives for one label."""
    label, double = view.label, ColSpec("double").type
    kind = ColSpec(_LABEL_TYPES.get(label.value_type, "string")).type if label.values else double
    for _ in label.shape:
        kind = Array(kind)
    return {"prediction": kind, **{PROBABILITY + key: double for key in label.values}}


def _pinned(modules: Iterable[str]) -> list[str]:
    by_module = _distributions()
    # Where several distributions share a module, such as mlflow and mlflow-skinny, the one of its name has the rest.
    names = {name for m in modules for name in ([m] if m in by_module.get(m, []) else by_module.get(m, []))}
    return [f"{name}=={importlib.metadata.version(name)}" for name in sorted(names)]
