"""The process beside training: makes the in-memory fits that will have ended when training does."""

import os
import tempfile
from contextlib import suppress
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
    _give_way()
    request, trained = (context.output / REQUEST_FILE).read_json(), context.output.parent
    job, budget = Job.load(trained), Budget(request["seconds"])
    [recipe] = job.recipes
    use_device(job.settings.device, request["gpu"])
    warm = in_run(trained, job.first_weights[recipe.name]).read_bytes() if job.first_weights else None
    with (trained / CODE_FOLDER).on_disk() as code, tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        trainee = Trainee(recipe, job, [0], code)
        fits = Fits(context, recipe, code, Path(scratch), job.settings.epochs, trainee.trainer.uses_xla, warm)
        fits.expect(request["seconds"] * job.workers)
        if fits.add_whole(budget.left):
            fits.save_last(context.output)
        elif trainee.network.fits_label:
            fits.add_pair_within(lambda: budget.left, partial(fits.save_last, context.output))
    return Outcome()


def _give_way() -> None:
    """The workers come first, for cores and for memory."""
    os.nice(19)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
