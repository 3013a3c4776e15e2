"""`trimtab parity`, in a process of its own: a user's model or loader against the pipeline's model in memory."""

import tempfile
from pathlib import Path

from trimtab.models import warm_start
from trimtab.models.defaults import with_defaults
from trimtab.parity.budget import Budget
from trimtab.parity.fits import Fits
from trimtab.parity.of_loader import judge_loader
from trimtab.parity.of_model import judge_model
from trimtab.parity.request import Request
from trimtab.parity.trial import Trial
from trimtab.runs.context import Outcome
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.location import Location
from trimtab.store.model_code import find_model
from trimtab.training.devices.choice import use_available_device


def run(request: Request) -> Outcome:
    context, pipeline = request.context, with_defaults(request.context)
    plan = next(plan for plan in pipeline.model_plans() if request.against in (None, plan.name))
    use_available_device(pipeline.train.device, trains=True)
    builder = find_model(pipeline, next(model for model in pipeline.models if plan.name in model.names()))
    recipe = builder.recipe(plan, pipeline.seed, 0, plan.batch_size or pipeline.train.batch_size, pipeline.train.epochs)
    is_warm = plan.name in warm_start.takes_earlier_weights(pipeline)
    warm = (context.folder("materialize") / warm_start.WEIGHTS_FILE).read_bytes() if is_warm else None
    with tempfile.TemporaryDirectory(prefix="trimtab-") as name:
        builder.save(Location.of(scratch := Path(name)))
        fits = Fits(context, recipe, scratch / CODE_FOLDER, scratch, pipeline.train.epochs, False, warm)
        trial = Trial(fits, Budget())
        if request.loader:
            return Outcome(verdict=judge_loader(trial, *request.loader))
        assert request.model
        return Outcome(verdict=judge_model(trial, request.model, request.trust))
