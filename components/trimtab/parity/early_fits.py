"""The process beside training: makes the in-memory fits that will have ended when training does."""

import os
import tempfile
from functools import partial
from pathlib import Path

from trimtab.parity.beside import REQUEST_FILE
from trimtab.parity.budget import Budget
from trimtab.parity.fits import Fits
from trimtab.runs.context import Outcome, StepContext
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.training.devices.choice import use_device
from trimtab.training.job import Job, in_run
from trimtab.training.trainee import Trainee


def run(context: StepContext) -> Outcome:
    os.nice(19)  # The workers come first.
    request, trained = (context.output / REQUEST_FILE).read_json(), context.output.parent
    job, budget = Job.load(trained), Budget(request["seconds"])
    [recipe] = job.recipes
    use_device(job.settings.device, request["gpu"])
    warm = in_run(trained, job.first_weights[recipe.name]).read_bytes() if job.first_weights else None
    with (trained / CODE_FOLDER).on_disk() as code, tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        xla = Trainee(recipe, job, [0], code).trainer.uses_xla
        fits = Fits(context, recipe, code, Path(scratch), job.settings.epochs, xla, warm)
        fits.expect(request["seconds"] * job.workers)
        if fits.add_whole(budget.left):
            fits.save_last(context.output)
        else:
            fits.add_pair_within(lambda: budget.left, partial(fits.save_last, context.output))
    return Outcome()
