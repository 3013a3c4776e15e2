"""Files that travel with a builder, such as pretrained weights. They may be large, so none is held in memory."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from functools import cache

from trimtab.errors import InputError, StepFailed, brief
from trimtab.serving.user_code import MARKER
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location

HUB = "hf://"
LISTING_FILE = ".trimtab-assets.json"
"""In a packed project: the `sha256` of each asset that was too large for it, and the `store` that it was sent to."""
STORE_FOLDER = "assets"
"""In the store: a file for each asset that was sent, named by its SHA-256."""

_ON_HUB = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>[\w.-]+))?/(?P<file>[^/].*[^/])")
_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Asset:
    source: str
    """The path or URI of one file."""

    @property
    def is_on_hub(self) -> bool:
        return self.source.startswith(HUB)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of its bytes. A hub's file goes by its address, so that a run keeps the one that it fetched."""
        if self.is_on_hub:
            return self.source
        info = Location(self.source).info()
        return _sha256(self.source, info.size, info.mtime_ns)

    def copy_to(self, target: Location, fetched: Location | None = None) -> None:
        """`fetched` is an earlier copy."""
        is_kept = self.is_on_hub and fetched and fetched.is_file()
        source = fetched if fetched and is_kept else Location(_download(self.source) if self.is_on_hub else self.source)
        with source.open_read() as original, target.open_write() as copy:
            shutil.copyfileobj(original, copy, _CHUNK_BYTES)


def find_assets(pipeline: Pipeline, key: str, path: str) -> dict[str, Asset]:
    """The file, or each file of the folder, by its path from the pipeline's folder. One from elsewhere has its name.

    A relative path is looked for in the project, then among what `trimtab pack` sent, then where `--data` points.
    """
    if path.startswith(HUB):
        if not (found := _ON_HUB.fullmatch(path)) or ".." in found["file"].split("/"):
            raise InputError(
                f"{key}: '{path}' names no file. Write hf://OWNER/MODEL/FILE or hf://OWNER/MODEL@REV/FILE."
            )
        return {found["file"]: Asset(path)}
    place = Location.of(pipeline.resolve(path))
    name = path_in_project(pipeline, path) or place.name
    if not place.exists():
        listing = (Location.of(pipeline.folder) / LISTING_FILE).read_json() or {"sha256": {}}
        if below := [one for one in listing["sha256"] if f"{one}/".startswith(f"{name}/")]:
            return {one: _sent(pipeline, key, one, listing["sha256"][one], listing["store"]) for one in below}
        place = Location.of(pipeline.resolve_source(path))
    if not place.exists():
        raise InputError(f"{key}: {place} does not exist. A relative path starts at the pipeline file's folder.")
    if place.info().is_file:
        return {name: Asset(place.uri)}
    if not (files := [one for one in place.files() if "__pycache__" not in one]):
        raise InputError(f"{key}: the folder {place} is empty. Put the files in it, or remove it from {key}.")
    return {f"{name}/{one}": Asset((place / one).uri) for one in files}


def path_in_project(pipeline: Pipeline, path: str) -> str | None:
    """None for a URI, a file outside the pipeline's folder, and one that Trimtab wrote for a builder."""
    if "://" in path or os.path.exists(os.path.join(os.path.dirname(pipeline.resolve(path)), MARKER)):
        return None
    relative = os.path.relpath(pipeline.resolve(path), pipeline.folder)
    if relative == ".":
        raise InputError(f"assets: '{path}' is the project's own folder. Name the files or folders in it.")
    return None if relative.split(os.sep)[0] == ".." else relative


def send(asset: Asset, store: Location) -> None:
    """Puts it where every container of a run finds it, unless it is there. A part from a broken try is replaced."""
    target = store / STORE_FOLDER / asset.fingerprint
    try:
        if target.info().size != Location(asset.source).info().size:
            asset.copy_to(target)
    except OSError as error:
        raise InputError(f"Cannot use the store {store}: {error}. Give a writable one with --store.") from None


def _sent(pipeline: Pipeline, key: str, name: str, sha256: str, store: str | None) -> Asset:
    """Only a file with the bytes that were packed will do. The store may be mounted elsewhere than it was then."""
    stores = [Location.of(place) / STORE_FOLDER / sha256 for place in (pipeline.default_store, store) if place]
    by_hand = Location.of(pipeline.resolve_source(name))
    for place in (*stores, by_hand):
        if place.is_file() and Asset(place.uri).fingerprint == sha256:
            return Asset(place.uri)
    state = f"{by_hand} is another file" if by_hand.is_file() else "it is not in the store"
    raise InputError(
        f"{key}: {name} is too large to travel in the packed project, and {state}. Send it with "
        f"`trimtab pack FILE --store STORE`, or copy it to {by_hand}."
    )


@cache
def _sha256(uri: str, size: int, mtime_ns: int) -> str:
    """`size` and `mtime_ns` only key the cache."""
    found = hashlib.sha256()
    with Location(uri).open_read() as source:
        while chunk := source.read(_CHUNK_BYTES):
            found.update(chunk)
    return found.hexdigest()


def _download(address: str) -> str:
    """Returns the file's path in the hub client's cache."""
    from huggingface_hub import errors, hf_hub_download

    found = _ON_HUB.fullmatch(address)
    assert found
    try:
        return str(hf_hub_download(found["repository"], found["file"], revision=found["revision"]))
    except errors.LocalEntryNotFoundError as error:
        raise StepFailed(f"assets: the hub does not answer for {address}: {brief(error, 300)}") from None
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        status = getattr(getattr(error, "response", None), "status_code", 404)
        problem = f"assets: the hub does not give {address}: {brief(error, 300)}."
        if status >= 500 or status == 429:
            raise StepFailed(problem) from None
        raise InputError(f"{problem} Check the name, and set HF_TOKEN for a private model.") from None
