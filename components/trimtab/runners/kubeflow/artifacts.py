"""Fills a step's typed outputs from the run folder, and reads where an input came from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from trimtab.errors import EXIT_PASSED, InputError
from trimtab.runners.kubeflow.interfaces import METRICS, REPORT
from trimtab.runners.kubeflow.report import check_page, metrics, numbers, page
from trimtab.runs.manifest import Manifest
from trimtab.runs.results import Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.spec.graph import Product, Step
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.tracking.server import run_link

ORIGIN_FILE = "trimtab.json"


class Origin(BaseModel):
    """Lies in each product's folder, and is its metadata too."""

    format: Literal[1] = 1
    store: str
    pipeline: str
    run_id: str
    as_of: str
    step: str
    attempt: str
    uri: str
    """Where the product is in the store, or in the registry."""


def read_origin(name: str, folder: Path) -> Origin:
    try:
        return Origin.model_validate_json((folder / ORIGIN_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        raise InputError(
            f"The input '{name}' has no readable {ORIGIN_FILE}. Connect it to the output '{name}' of a Trimtab "
            "component. To use data of your own, name it as `source` in the pipeline file."
        ) from None


def place_of(name: str, path: Path) -> str:
    """Where any task's output is. One of Trimtab's that holds no copy only says where."""
    is_named_only = path.is_dir() and [file.name for file in path.iterdir()] == [ORIGIN_FILE]
    return read_origin(name, path).uri if is_named_only else str(path)


def write_check_outputs(
    result: dict[str, Any], paths: dict[str, Path], scrub: Callable[[str], str]
) -> dict[str, dict[str, Any]]:
    """From what `trimtab scan` or `trimtab parity` gives. Returns the outputs' metadata."""
    (check,) = result["checks"]
    found = numbers({**check["details"], "passed": check["passed"]})
    Location.of(paths[METRICS]).write_json(found)
    Location.of(paths[REPORT]).write_bytes(check_page(check, scrub).encode(errors="replace"))
    return {METRICS: found}


def write_outputs(run: RunFolder, step: Step, paths: dict[str, Path], copy_files: bool) -> dict[str, dict[str, Any]]:
    """Returns the outputs' metadata. A product is written only by a step that passed."""
    manifests = current_manifests(run)
    manifest, summary = manifests.get(step.name), summarise(run, manifests)
    if manifest is None:
        return {}
    metadata: dict[str, dict[str, Any]] = {METRICS: metrics(step, manifest, summary)}
    Location.of(paths[METRICS]).write_json(metadata[METRICS])
    if step.has_report:
        text = page(step, summary, run_link(summary["mlflow"]), Scrubber(run.pipeline.model_dump()))
        Location.of(paths[REPORT]).write_bytes(text.encode(errors="replace"))
    product, status = step.product, summary["exit_status"] if step.always else manifest.exit_status
    if product and status == EXIT_PASSED:
        origin = _write_product(run, manifest, summary, product, paths[product.name], copy_files)
        metadata[product.name] = origin.model_dump()
    return metadata


def _write_product(
    run: RunFolder, manifest: Manifest, summary: Summary, product: Product, folder: Path, copy_files: bool
) -> Origin:
    folder.mkdir(parents=True, exist_ok=True)
    if product.place is None:
        uri = summary["mlflow"]["model_uri"]
    else:
        source = run.folder(manifest.step, manifest.attempt) / product.place
        uri = source.uri
        if copy_files and source.info().is_file:
            (folder / source.name).write_bytes(source.read_bytes())
        elif copy_files:
            source.copy_to(Location.of(folder))
    origin = Origin(
        store=run.store.uri,
        pipeline=run.pipeline.name,
        run_id=run.record.run_id,
        as_of=summary["as_of"],
        step=manifest.step,
        attempt=manifest.attempt,
        uri=uri or "",
    )
    (folder / ORIGIN_FILE).write_bytes(origin.model_dump_json(indent=1).encode())
    return origin
