"""Loads the model folder as a user would, with nothing else within reach, and checks it."""

import sys
from collections.abc import Iterator

from trimtab.dataset.reader import open_dataset
from trimtab.errors import InputError
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.summary import RAW_FOLDER
from trimtab.scans.as_trained import changed_since_validation
from trimtab.scans.confined_prediction import predict_alone
from trimtab.scans.confinement import landlock_version
from trimtab.scans.model_faults import Fault
from trimtab.scans.own_model import rebuilt_if_possible, rows_to_scan, served_faults, sound_numbers, validation_sample
from trimtab.serving.model import ServedModel
from trimtab.serving.recipe import load_weights
from trimtab.serving.stored_network import StoredNetwork
from trimtab.spec.graph import MODEL_FOLDER, REFIT_FOLDER
from trimtab.tracking.model_folder import NETWORK_FOLDER
from trimtab.training.devices.choice import use_available_device
from trimtab.training.job import weights_file

_WHAT_HELD = "It loads with no project folder, cache or network, and scores as it did in validation."


def run(context: StepContext) -> Outcome:
    use_available_device(context.pipeline.train.device)
    outcome, refit = _scanned(context, MODEL_FOLDER), context.blended.get("refit")
    if outcome.rejection or not (refit and refit["shipped"]):
        return outcome
    verdict = _scanned(context, REFIT_FOLDER).verdict
    assert verdict
    return Outcome(verdict=verdict.model_copy(update={"message": f"After the refit: {verdict.message}"}))


def _scanned(context: StepContext, name: str) -> Outcome:
    settings, encoding = context.pipeline.train, context.encoding()
    rows = rows_to_scan(encoding)
    stored = next(context.split("validation").batches(rows, shuffle=False))
    raw = next(open_dataset(context.folder("materialize") / RAW_FOLDER / "validation").batches(rows, shuffle=False))
    sample = validation_sample(encoding, encoding.raw_frame(raw), stored)
    sys.dont_write_bytecode = True  # The folder is published as it is.
    with (context.folder("blend") / name).on_disk() as folder:
        answer = predict_alone(folder, sample.raw, context.pipeline.folder, settings.device)
        if fault := answer.fault():
            return Outcome(verdict=fault.verdict())
        # Today's serving code stands in for the model's own, which may be another release's and must agree with it.
        network = ServedModel(folder / NETWORK_FOLDER).network
        rebuilt, problem = rebuilt_if_possible(network)
        fault = next(served_faults(lambda _: answer.predictions, network, rebuilt, sample, settings.batch_size), None)
        if not fault and (rebuilt or network.fits_label):
            fault = next(filter(None, _changes(context, network, name == REFIT_FOLDER)), None)
    if problem and not fault:
        raise InputError(
            f"The gradients of model '{network.recipe.name}' cannot be checked without its builder: {problem}. "
            "Run again with the same --run-id once the builder works as it did in training."
        )
    if fault:
        return Outcome(verdict=fault.verdict())
    is_confined = bool(network.graph or landlock_version())
    verdict = sound_numbers(sample, _WHAT_HELD if is_confined else "It scores as it did in validation.")
    return Outcome(verdict=verdict.model_copy(update={"details": {**verdict.details, "confined": is_confined}}))


def _changes(context: StepContext, network: StoredNetwork, is_refitted: bool) -> Iterator[Fault | None]:
    """A blend is validated after training, so the trained model that it is built as must be unchanged too."""
    blend, settings = context.blended, context.pipeline.train
    entries, best, leader = {entry["name"]: entry for entry in blend["models"]}, blend["best"], blend["built_as"]
    how = context.split("validation"), network.recipe.batch_size or settings.batch_size, settings.device
    if is_refitted:
        entry = {"name": best, "validation": blend["refit"]["seen"]}
        yield changed_since_validation(network, entry, network.stored_weights(), *how)
        return
    yield changed_since_validation(network, entries[best], network.stored_weights(), *how)
    if leader != best:
        trained = load_weights(weights_file(context.folder("train"), leader).read_bytes())
        yield changed_since_validation(network, entries[leader], trained, *how)
