"""Judges the best model: against its builder trained in memory, and against the yardsticks.

The yardsticks are judged here, since a rejection in blend would keep parity from running and finding the cause.
"""

from trimtab.parity.of_run import judge_run
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Judged
from trimtab.serving.model import ServedModel
from trimtab.spec.graph import MODEL_FOLDER
from trimtab.tracking.model_folder import NETWORK_FOLDER
from trimtab.training.devices.choice import use_available_device
from trimtab.yardsticks.judging import judge


def run(context: StepContext) -> Outcome:
    use_available_device(context.pipeline.train.device, trains=True)
    with (context.folder("blend") / MODEL_FOLDER / NETWORK_FOLDER).on_disk() as folder:
        model, parity = ServedModel(folder), None
        yardsticks, beside = judge(context, model) if model.network.fits_label else ([], None)
        if context.pipeline.parity.enabled:
            parity = judge_run(context, model.network, folder, bool(beside and beside.details["behind_trees"]))
        else:
            context.say("Switched off by parity.enabled")
    return Outcome(Judged(yardsticks=yardsticks), parity, [beside] if beside else [])
