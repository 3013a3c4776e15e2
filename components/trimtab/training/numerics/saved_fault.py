"""Replays a fault from the files that training saved."""

from typing import Any

import tensorflow as tf
from pydantic import ValidationError

from trimtab.errors import InputError
from trimtab.runs.run_folder import JOB_FILE
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.location import Location
from trimtab.training.building import running_errors
from trimtab.training.checkpoints.files import Damaged
from trimtab.training.devices.choice import use_device
from trimtab.training.job import Job
from trimtab.training.numerics.diagnosis import described, load_case
from trimtab.training.numerics.faults import Fault
from trimtab.training.numerics.replay import Replay
from trimtab.training.trainee import Trainee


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
        trainee.trainer.uses_xla = xla
        try:
            case = load_case(trainee, folder)
        except Damaged as damage:
            raise InputError(f"Cannot read {damage}. Restore it, or train again with a new run id.") from None
        with running_errors(recipe, trainee.batch_size, "in the replay"):
            found = Replay(trainee, case).locate()
    return {"reproduced": bool(found), "found": described(found.value) if found and found.value else None}
