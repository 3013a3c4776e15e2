"""Finds the `tokenizer.json` that a text feature names, in the project or on the Hugging Face Hub."""

import re
import tempfile

from trimtab.errors import InputError, StepFailed, brief
from trimtab.serving.kinds.text import compiled_tokenizer
from trimtab.spec.pipeline import Pipeline
from trimtab.store.assets import HUB, Asset, find_assets
from trimtab.store.location import Location

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(@[\w.-]+)?")


def tokenizer_paths(pipeline: Pipeline) -> dict[str, str]:
    """Each tokenizer as an asset's path, by its key in the pipeline file."""
    paths = {}
    for name, feature in (pipeline.features or {}).items():
        key, named = f"features.{name}.tokenizer", feature.tokenizer
        if named and not (named.endswith(".json") or _HUB_NAME.fullmatch(named)):
            raise InputError(
                f"{key}: '{named}' is neither a .json file nor a model's name with its owner, such as "
                "google-bert/bert-base-uncased."
            )
        if named:
            paths[key] = named if named.endswith(".json") else f"{HUB}{named}/tokenizer.json"
    return paths


def tokenizer_assets(pipeline: Pipeline) -> dict[str, Asset]:
    """By their keys in the pipeline file. Nothing is fetched."""
    return {
        key: next(iter(find_assets(pipeline, key, path).values())) for key, path in tokenizer_paths(pipeline).items()
    }


def read_tokenizer(pipeline: Pipeline, feature: str) -> str:
    """The content of the feature's `tokenizer.json`, which the library has accepted."""
    key = f"features.{feature}.tokenizer"
    asset = tokenizer_assets(pipeline)[key]
    with tempfile.TemporaryDirectory(prefix="trimtab-") as folder:
        try:
            asset.copy_to(file := Location(folder) / "tokenizer.json")
        except (InputError, StepFailed) as error:
            raise type(error)(str(error).replace("assets:", f"{key}:", 1)) from None
        try:
            compiled_tokenizer(content := file.read_bytes().decode())
        except ValueError as error:
            raise InputError(
                f"{key}: {asset.source} is no tokenizer.json of the tokenizers library: {brief(error, 200)}. "
                "Write one with Tokenizer.save, or with save_pretrained of transformers."
            ) from None
    return content
