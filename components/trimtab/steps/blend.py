"""Adds blends to the trained models, picks the best candidate, and writes its model folder.

A refit is made here, before the checks have run, so that scan-model checks the model that ships.
"""

import io
import traceback
from collections import defaultdict
from dataclasses import replace

import numpy as np

from trimtab.metrics.scores import Rank
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Blended
from trimtab.runs.summary import PREDICTIONS_FILE
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.spec.graph import CHECKED_FOLDER, MODEL_FOLDER, REFIT_FOLDER
from trimtab.store.location import Location
from trimtab.tracking.model_folder import write_model_folder
from trimtab.tracking.report import ASSESSMENT_FILE
from trimtab.training.blend.assessment import Assessment
from trimtab.training.blend.candidates import Blender, Candidate
from trimtab.training.blend.refitting import Refitter
from trimtab.training.devices.choice import use_available_device
from trimtab.training.job import Job


def run(context: StepContext) -> Outcome:
    use_available_device(context.pipeline.train.device)
    trained, job = context.trained, Job.load(context.folder("train"))
    entries = {entry["name"]: entry for entry in trained["models"]}
    families = defaultdict(list)
    for name, family in trained["family"].items():
        families[family].append(entries[name])

    def standing(candidate: Candidate) -> tuple[Rank, int]:
        """Of equals, the first in the summary wins."""
        return blender.rank(candidate.entry), list(entries).index(candidate.entry["name"])

    best: Candidate | None = None
    with (context.folder("train") / CODE_FOLDER).on_disk() as code:
        blender = Blender(job, context.folder("train"), code, context.pipeline.blend)
        for done, members in enumerate(families.values()):
            context.advance(done, len(families), "scoring")
            for candidate in blender.candidates(members):
                entry = candidate.entry
                while "members" in entry and entry["name"] in entries:
                    entry["name"] += "-soup"
                entries[entry["name"]] = entry
                if len(entry.get("members", [])) > 1:
                    context.say(f"{entry['name']} blends {', '.join(entry['members'])}")
                best = min(best or candidate, candidate, key=standing)
        assert best
        name, leader = best.entry["name"], best.built_as
        recipe, imports = replace(blender.recipes[leader], name=name), trained["imports"][leader]
        validation, folder = best.entry["validation"], context.output / MODEL_FOLDER
        threshold = job.scoring.thresholds(validation)
        write_model_folder(folder, recipe, job.encoding, best.weights, code, imports, best.fits_label, threshold)
        # The late average covers every epoch that its model trained for, and not only those up to its best.
        epochs = (trained["late"] if best.entry.get("members") == [leader] else trained["epochs"]).get(leader)
        refit = None
        if context.pipeline.refit:
            refitter = Refitter(job, context.folder("train"), code, context.pipeline.blend, context.advance)
            refit, weights = refitter.refit(best, recipe, epochs or job.settings.epochs)
            context.say(refit["message"])
            if refit["shipped"]:
                shipped = context.output / REFIT_FOLDER
                write_model_folder(shipped, recipe, job.encoding, weights, code, imports, best.fits_label, threshold)
                folder.copy_to(shipped / CHECKED_FOLDER)
    if best.fits_label:
        _store(best.assessment, context.output)
    metric = job.scoring.deciding if best.fits_label else "loss"
    chosen = job.scoring.described_threshold(validation)
    models, loss = list(entries.values()), best.loss
    made = Blended(models=models, best=name, built_as=leader, epochs=epochs, loss=loss, metric=metric, threshold=chosen)
    if labels := job.scoring.described_labels(validation):
        made["labels"] = labels
    return Outcome({**made, "refit": refit} if refit else made)


def _store(assessment: Assessment, folder: Location) -> None:
    """With these, neither the report nor a first run's slices need the model again."""
    try:
        (folder / ASSESSMENT_FILE).write_json(assessment.result())
    except (ArithmeticError, ValueError):  # Wild predictions cost the report its plots, and are the checks' to judge.
        traceback.print_exc()
    if assessment.split == "test" and (predicted := assessment.first_predictions()) is not None:
        np.savez(buffer := io.BytesIO(), predicted=predicted)
        (folder / PREDICTIONS_FILE).write_bytes(buffer.getvalue())
