"""From a bad block to the record of its fault, to the files that reproduce it, and back."""

import shlex
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from pydantic import ValidationError

from trimtab.dataset.format.layout import ROW_ID, Array, Batch
from trimtab.errors import InputError
from trimtab.runs.run_folder import JOB_FILE
from trimtab.serving import Encoding, SparseColumn
from trimtab.serving.freezing import set_trainable_flags, trainable_flags
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.location import Location
from trimtab.training.building import running_errors
from trimtab.training.checkpoints import saving
from trimtab.training.checkpoints.files import Checkpoint, Damaged
from trimtab.training.devices.choice import use_device
from trimtab.training.feeding import Feeder
from trimtab.training.group import PEER_LOST
from trimtab.training.job import Job
from trimtab.training.numerics.causes import DRAWS, Inquiry, Reason, why_absent
from trimtab.training.numerics.faults import FAULTS_FOLDER, Fault, write_record
from trimtab.training.numerics.probe import BadValue, Point
from trimtab.training.numerics.replay import Case, Replay
from trimtab.training.trainee import Trainee

_BATCH, _WEIGHTS, _STATE = "batch.npz", "weights.npz", "state.npz"
_MOST_ROW_IDS = 256
_SUBJECTS = {
    "input": "column '{}'",
    "layer_output": "the output of {}",
    "gradient": "the gradient of {}",
    "weight": "the weight {}",
    "optimizer_state": "the optimizer's {}",
}


@dataclass
class Diagnosis:
    fault: Fault
    case: Case
    """The least that reproduces it: the bad step, or else the whole block."""
    row_ids: Array
    """(steps, rows), of the case."""

    def save(self, trainee: Trainee, attempt: Location, device: str) -> None:
        """Also puts the folder and the command in the record. `device` is `train.device`."""
        folder, case = attempt / FAULTS_FOLDER / trainee.name, self.case
        self.fault.folder = folder.uri
        self.fault.command = f"trimtab replay {shlex.quote(folder.uri)}" + " --device gpu" * (device == "gpu")
        files, names = Checkpoint(folder), _array_names(trainee.network.encoding)
        block = [tensor[: case.steps] if tensor.shape.rank > 1 else tensor for tensor in case.block]
        arrays = Feeder(trainee.network.encoding).by_column(block)
        files.write(_BATCH, [(ROW_ID, self.row_ids), *zip(names, arrays, strict=True)])
        flags = np.array(trainable_flags(trainee.network.model))
        weights = saving.flat(trainee, case.start.weights)
        files.write(_STATE, [("weights", weights), ("trainable", flags), *saving.state_arrays(case.start.state)])
        trainee.trainer.load(*case.start)
        files.write(_WEIGHTS, saving.numbered([one.value.read_value() for one in trainee.network.model.weights]))
        write_record(folder, self.fault, trainee.trainer.uses_xla)


def load_case(trainee: Trainee, folder: Location) -> Case:
    """What `Diagnosis.save` wrote. Raises `Damaged`."""
    batch, trainer = Checkpoint(folder).read(_BATCH), trainee.trainer
    state, held = saving.state_tensors(Checkpoint(folder).arrays(_STATE), trainer.state(), trainer.lasting)
    if trainee.callbacks and "trainable" in held:
        set_trainable_flags(trainee.network.model, held["trainable"].numpy().tolist())
        trainee.follow_freezing()
    encoding, (steps, rows) = trainee.network.encoding, batch[ROW_ID].shape
    block = Feeder(encoding).of_columns([batch[name] for name in _array_names(encoding)])
    return Case(Point(trainer.layout.of_flat(held["weights"]), state), block, steps, not rows % trainee.batch_size)


def diagnose(trainee: Trainee, case: Case, first_step: int, read_again: Callable[[], Batch]) -> Diagnosis:
    """`read_again` gives the block's rows with their ids, which training does not read. The Keras model is spoilt."""
    rows = read_again()
    ids = rows[ROW_ID].reshape(case.steps, -1)
    steps = f"steps {first_step + 1}-{first_step + case.steps}" if case.steps > 1 else f"step {first_step + 1}"
    vague: dict[str, Any] = {
        "model": trainee.name,
        "finding": f"the loss, a weight or the optimizer's state is not finite in {steps}",
    }
    try:
        replay = Replay(trainee, case)
        if not (found := replay.locate()):
            cause, evidence, _ = why_absent(replay)
            return Diagnosis(Fault(cause=cause, evidence=evidence, reproduced=False, **vague), case, ids)
        if _was_altered(trainee, case, rows):
            reason = Reason("device", "The batches that the model was fed differ from the same rows read again.")
        else:
            reason = Inquiry(
                replay, found, not first_step and not trainee.progress.epoch + trainee.progress.turn
            ).reason()
    except PEER_LOST:
        raise
    except Exception as error:  # The model is lost either way, and the others must go on.
        traceback.print_exc()
        evidence = f"Its replay failed with {type(error).__name__}; the traceback is in the worker's log."
        return Diagnosis(Fault(cause="unknown", evidence=evidence, **vague), case, ids)
    value = found.value
    step, places = reason.rows or (found.step, value.rows if value else None)
    if replay.draws_at_random and reason.cause not in ("data", "random"):
        reason = reason._replace(evidence=f"{reason.evidence} The step may differ from the first time: {DRAWS}.")
    fault = Fault(
        cause=reason.cause,
        evidence=reason.evidence,
        step=first_step + found.step + 1,
        row_ids=(ids[step] if places is None else ids[step][places])[:_MOST_ROW_IDS].tolist(),
        reproduced=True,
        **{**vague, **(described(value) if value else {})},
    )
    if value is None:
        return Diagnosis(fault, replace(case, steps=found.step + 1), ids[: found.step + 1])
    return Diagnosis(fault, case.one_step(found.step, found.before), ids[found.step : found.step + 1])


def described(value: BadValue) -> dict[str, Any]:
    """The fields of a `Fault` that say what was not finite."""
    nans, infinite = int(np.isnan(value.values).sum()), int(np.isinf(value.values).sum())
    if value.kind == "loss":
        finding = f"the loss is {'NaN' if nans else 'infinite'}"
    else:
        counts = " and ".join(f"{count:,} {word}" for count, word in ((nans, "NaN"), (infinite, "infinite")) if count)
        finding = f"{_SUBJECTS[value.kind].format(value.name)} has {counts} value{'s' * (nans + infinite > 1)}"
    origin = value.origin if value.hidden is None else value.hidden
    found = {"finding": finding, "kind": value.kind, "name": value.name, "nan_count": nans, "infinite_count": infinite}
    return {**found, "operation": None if origin is None else origin.type}


def _was_altered(trainee: Trainee, case: Case, rows: Batch) -> bool:
    """Whether the block has a value that is not finite, where the stored rows have none."""
    feeder = Feeder(trainee.network.encoding)
    return any(
        fed.dtype.kind == "f" and np.isfinite(again).all() and not np.isfinite(fed).all()
        for fed, again in zip(*map(feeder.by_column, (case.block, feeder.block(rows, case.steps))), strict=True)
    )


def _array_names(encoding: Encoding) -> list[str]:
    """The names of a block's arrays, by column. A prefix keeps a column's name apart from NumPy's own arguments.

    8-bit values are saved before they are scaled. For a sparse column, `column:NAME` has each row's start and end in
    `column:NAME_indices` and `column:NAME_values`.
    """
    return [
        f"column:{name}"
        for column in encoding.columns
        for name in [column.name] * (isinstance(column, SparseColumn)) + column.stored_names
    ]


def replay_saved(folder: Location, fault: Fault, xla: bool, device: str) -> dict[str, Any]:
    """Whether it came back, and what was not finite this time. `device` is `cpu` or `gpu`."""
    attempt = folder.parent.parent
    try:
        job = Job.load(attempt)
        [recipe] = (recipe for recipe in job.recipes if recipe.name == fault.model)
    except (FileNotFoundError, ValidationError, ValueError):
        raise InputError(
            f"{attempt / JOB_FILE} is missing, damaged or of another run. A fault is replayed with the {JOB_FILE} "
            f"and the {CODE_FOLDER} of its attempt, so copy those along with it."
        ) from None
    chosen = use_device(device)
    with (attempt / CODE_FOLDER).on_disk() as code, tf.device(chosen.name):
        trainee = Trainee(recipe, job, [0], code)
        try:
            case = load_case(trainee, folder)
        except Damaged as damage:
            raise InputError(f"Cannot read {damage}. Restore it, or train again with a new run id.") from None
        trainee.trainer.uses_xla = xla
        with running_errors(recipe, trainee.batch_size, "in the replay"):
            found = Replay(trainee, case).locate()
    return {"reproduced": bool(found), "found": described(found.value) if found and found.value else None}
