"""A pipeline file with its builders' code as one string, which an orchestrator hands to each step's container."""

import base64
import binascii
import gzip
import hashlib
import json
import os
import re
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trimtab.errors import InputError
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import written_secrets
from trimtab.store.assets import LISTING_FILE, STORE_FOLDER, Asset, find_assets, path_in_project, send
from trimtab.store.builder_code import find_builder
from trimtab.store.location import Location
from trimtab.store.tokenizer_files import tokenizer_paths

MOST_CHARACTERS = 120_000
"""Linux takes 128 KiB in one argument or environment variable."""
MOST_FOR_KUBEFLOW = 30_000
"""It copies the string several times into each pod's patch, and Argo takes 1 MiB for all of them."""
_MOST_INLINE_BYTES = 1 << 20
_REFERENCE_FILE = ".trimtab-project.json"
"""All that a string holds whose project went through the store: its `sha256`, and the `store` that it was sent to."""


def pack_project(
    file: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    loaders: Sequence[str] = (),
    store: str | None = None,
    sends: bool = True,
    most_characters: int = MOST_CHARACTERS,
) -> str:
    """The same files always give the same string. The pipeline file keeps its name; data is not packed.

    `overrides` only decide which builders are packed: hand them to each step too. `loaders` are for `trimtab parity`.
    Of assets that are too large, the string has only the checksums. They are sent to `store`, if that is given,
    unless `sends` leaves that to a later call. So is a whole project that packs to more than `most_characters`.
    """
    pipeline = load_pipeline(file, overrides)
    _refuse_secrets(pipeline)
    if overrides:  # They hide nothing, since the file travels as it is.
        _refuse_secrets(_loaded_alone(file) or pipeline)
    files = {Path(file).name: Path(file).read_bytes()}
    for key, reference in [
        *(("build", model.build) for model in pipeline.models),
        *(("code", f"{model.code}:objects") for model in pipeline.models if model.code),
        *(("loader", one) for one in loaders),
    ]:
        if key == "loader" and not re.fullmatch(r".+:\w+", reference):
            raise InputError(f"loader: '{reference}' names no function. Write it as loader.py:batches.")
        try:
            code, place = find_builder(pipeline, reference), reference.rpartition(":")[0]
        except InputError as error:
            raise InputError(str(error).replace("build:", f"{key}:", 1)) from None
        folder = os.path.dirname(os.path.normpath(place)) if place.endswith(".py") else ""
        if os.path.isabs(folder) or folder.startswith(".."):
            raise InputError(f"{key}: {reference} lies outside the pipeline file's folder. Move it inside.")
        files |= {os.path.join(folder, name): text for name, text in code.files.items()}
    packed = _with_assets(files, _own_assets(pipeline), store, sends)
    if len(packed) <= most_characters:
        return packed
    if not store:
        raise InputError(
            f"{file} and its builders' code pack to {len(packed):,} characters, and at most {most_characters:,} "
            "travel with a pod. Give the runs' store (--store) to send them through it, or install the code in the "
            "TensorFlow image and name it as package.module:function."
        )
    target, sha256 = Location.of(store), hashlib.sha256(packed.encode()).hexdigest()
    if sends:
        with tempfile.NamedTemporaryFile(prefix="trimtab-", buffering=0) as draft:
            draft.write(packed.encode())
            send(Asset(draft.name), target)
    return _packed({_REFERENCE_FILE: json.dumps({"sha256": sha256, "store": target.uri}).encode()})


def left_behind(packed: str) -> list[str]:
    """The assets that are neither in the packed project, nor were sent to a store when it was made."""
    listing = json.loads(_unpacked(packed).get(LISTING_FILE, "{}"))
    return list(listing["sha256"]) if listing and not listing["store"] else []


def _own_assets(pipeline: Pipeline) -> dict[str, Asset]:
    """Those in the project's folder. A container reads an absolute path or a URI itself, and others from `--data`."""
    start = pipeline.warm_start.file if pipeline.warm_start else None
    named = [("warm_start", start), *(("file", model.file) for model in pipeline.models)]
    named += tokenizer_paths(pipeline).items()
    assets: dict[str, Asset] = {}
    for key, path in [*named, *(("assets", path) for model in pipeline.models for path in model.assets)]:
        if not path or "://" in path or os.path.isabs(os.path.expanduser(path)):
            continue
        if not path_in_project(pipeline, path):
            raise InputError(f"{key}: {path} lies outside the pipeline file's folder. Move it inside.")
        if os.path.exists(pipeline.resolve(path)):
            assets |= find_assets(pipeline, key, path)
    return assets


def _with_assets(files: Mapping[str, bytes], assets: Mapping[str, Asset], store: str | None, sends: bool) -> str:
    places = {name: Location(asset.source) for name, asset in assets.items()}
    if sum(place.info().size for place in places.values()) <= _MOST_INLINE_BYTES:
        packed = _packed({**files, **{name: place.read_bytes() for name, place in places.items()}})
        if not assets or len(packed) <= MOST_FOR_KUBEFLOW:
            return packed
    if store and sends:
        for asset in assets.values():
            send(asset, Location.of(store))
    sums = {name: asset.fingerprint for name, asset in sorted(assets.items())}
    return _packed(
        {**files, LISTING_FILE: json.dumps({"sha256": sums, "store": store and Location.of(store).uri}).encode()}
    )


def _packed(files: Mapping[str, bytes]) -> str:
    listing = json.dumps({name: text.decode("latin-1") for name, text in sorted(files.items())})
    return base64.urlsafe_b64encode(gzip.compress(listing.encode(), mtime=0)).decode()


def _unpacked(packed: str) -> dict[str, str]:
    try:
        return dict(json.loads(gzip.decompress(base64.urlsafe_b64decode(packed))))
    except (binascii.Error, OSError, EOFError, ValueError, zlib.error):
        raise InputError("--project is not a packed project. Make one with `trimtab pack FILE`.") from None


def _loaded_alone(file: str | os.PathLike[str]) -> Pipeline | None:
    """None for a file that only its overrides make whole."""
    try:
        return load_pipeline(file)
    except InputError:
        return None


def _refuse_secrets(pipeline: Pipeline) -> None:
    """The packed file and the overrides show in each pod's manifest, to whoever may look at pods or pipelines."""
    source = pipeline.source
    tables = {"source": source, "source.test": source.test} | {f"source.views.{k}": v for k, v in source.views.items()}
    sections: dict[str, dict[str, Any]] = {f"{key}.options": table.options for key, table in tables.items() if table}
    sections |= {"spark": {"master": pipeline.spark.master}, "spark.conf": pipeline.spark.conf}
    sections |= {"tracking": {"uri": pipeline.tracking.uri}}
    for place, settings in sections.items():
        for key in written_secrets(settings):
            way = "Leave it out, put MLFLOW_TRACKING_URI" if place == "tracking" else "Write ${env:NAME}, put NAME"
            raise InputError(
                f"{place}.{key} holds a password or a key, which anyone who may look at the pods could read. "
                f"{way} in a Secret, and name that in kubernetes.secrets."
            )


def _fetched(sha256: str, store: str) -> str:
    """The store may be mounted elsewhere than it was when the project was sent."""
    for place in filter(None, (os.environ.get("TRIMTAB_STORE"), store)):
        with suppress(FileNotFoundError):
            if hashlib.sha256(found := (Location.of(place) / STORE_FOLDER / sha256).read_bytes()).hexdigest() == sha256:
                return found.decode()
    raise InputError(
        f"The project travels through the store, which lacks {STORE_FOLDER}/{sha256}. It was sent to {store}: "
        f"copy {STORE_FOLDER}/ from there, or compile again with the runs' own store as --store."
    )


def unpack_project(packed: str, folder: Path) -> None:
    if reference := (files := _unpacked(packed)).get(_REFERENCE_FILE):
        files = _unpacked(_fetched(**json.loads(reference)))
    for name, text in files.items():
        target = (folder / name).resolve()
        if not target.is_relative_to(folder.resolve()):
            raise InputError(f"--project names the file {name}, outside its folder. Make it with `trimtab pack FILE`.")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(text.encode("latin-1"))
