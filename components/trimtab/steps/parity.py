"""Trains the best model's builder in memory, and compares the two."""

import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from trimtab.checks import parity, reference
from trimtab.checks.label_mix import LabelMix
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding
from trimtab.serving.model import ServedModel
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe, load_weights
from trimtab.serving.scores import row_losses, row_weights
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.steps.context import Outcome, StepContext
from trimtab.store.manifest import Verdict
from trimtab.store.summary import DATASETS_FOLDER, MODEL_FOLDER
from trimtab.tracking.model_folder import NETWORK_FOLDER
from trimtab.training.building import build_network
from trimtab.training.devices import use_available_device
from trimtab.training.job import Job, in_run

_FEW_STEPS = 1000


def run(context: StepContext) -> Outcome:
    pipeline, settings = context.pipeline, context.pipeline.parity
    if not settings.enabled:
        context.say("Switched off by parity.enabled")
        return Outcome()
    use_available_device(pipeline.train.device)
    encoding, datasets = context.encoding(), context.folder("materialize") / DATASETS_FOLDER
    limit = reference.row_limit(encoding, settings.max_rows, settings.max_bytes)
    train = reference.load_rows(datasets / "train", encoding, limit, pipeline.seed)
    validation = reference.load_rows(datasets / "validation", encoding, limit, pipeline.seed)
    with (context.folder("blend") / MODEL_FOLDER / NETWORK_FOLDER).on_disk() as folder:
        comparison = _compare(context, folder, train, validation)
    passed = comparison.passes(settings.min_share)
    message = f"{_finding(context, comparison, passed)} {_scope(train, validation, comparison)}"
    details = {**asdict(comparison), "train_rows": len(train), "validation_rows": len(validation)}
    return Outcome(verdict=Verdict(name="parity", passed=passed, message=message, details=details))


def _compare(
    context: StepContext, folder: Path, train: reference.Rows, validation: reference.Rows
) -> parity.Comparison:
    built_as, served = context.result("blend")["built_as"], ServedModel(folder)
    encoding = served.encoding
    recipe = next(recipe for recipe in Job.load(context.folder("train")).recipes if recipe.name == built_as)
    batch_size = recipe.batch_size or context.pipeline.train.batch_size
    recipe = replace(recipe, batch_size=batch_size, steps_per_epoch=math.ceil(len(train) / batch_size))

    def losses(network: Network) -> Array:
        if not network.fits_label:
            return reference.own_losses(network, validation, 4 * batch_size)
        return _losses(encoding, network.predict(validation.features, 4 * batch_size), validation)

    streamed = losses(served.network)
    if served.network.fits_label:
        constant = _losses(encoding, _constant_prediction(encoding, train, len(validation)), validation)
    else:
        # With the labels shuffled, a model can learn only their overall distribution: its own kind of constant.
        unrelated = train.with_shuffled_labels(recipe.seed)
        constant = losses(_fitted(context, recipe, encoding, folder, unrelated, validation, "fit on shuffled labels"))
    references: list[Array] = []
    while True:
        seeded, title = replace(recipe, seed=recipe.seed + len(references)), f"in-memory fit {len(references) + 1}"
        references.append(losses(_fitted(context, seeded, encoding, folder, train, validation, title)))
        comparison = parity.compare(constant, streamed, references)
        if comparison.is_clear_pass(context.pipeline.parity.min_share) or len(references) == parity.MOST_REFERENCES:
            return comparison


def _fitted(
    context: StepContext,
    recipe: Recipe,
    encoding: Encoding,
    folder: Path,
    rows: reference.Rows,
    validation: reference.Rows,
    title: str,
) -> Network:
    """A new network, trained in memory for as long as the best model was."""
    epochs = context.result("blend").get("epochs") or context.pipeline.train.epochs
    network = build_network(recipe, encoding, folder / CODE_FOLDER)
    if path := Job.load(context.folder("train")).first_weights.get(recipe.name):
        network.model.set_weights(load_weights(in_run(context.folder("train"), path).read_bytes()))
    xla, every = context.result("train")["xla"][recipe.name], context.pipeline.train.validate_every

    def on_epoch(epoch: int) -> None:
        context.advance(epoch, epochs, title)

    reference.fit(network, rows, epochs, recipe.batch_size, xla, on_epoch, validation, every)
    return network


def _losses(encoding: Encoding, predicted: Array, rows: reference.Rows) -> Array:
    """Weighted as in training, and scaled so that their mean is the weighted mean over rows or real steps."""
    weights = row_weights(encoding, rows.labels, rows.weights)
    scale = np.mean(weights if rows.mask is None else weights * rows.mask.sum(axis=1)) or 1.0
    losses: Array = row_losses(encoding, predicted, rows.labels, rows.mask) * weights / scale
    return losses


def _constant_prediction(encoding: Encoding, train: reference.Rows, rows: int) -> Array:
    weights = row_weights(encoding, train.labels, train.weights)
    weights /= weights.mean() or 1.0
    if encoding.is_classification:
        counts = np.bincount(train.labels, weights, encoding.outputs) + 0.5  # A class with no row is not impossible.
        best = counts / counts.sum()
    else:
        weights = weights if train.mask is None else weights[:, None] * train.mask
        weights = weights.reshape(weights.shape + (1,) * (train.labels.ndim - weights.ndim))
        # A step that no training row has gets the label's mean, which is 0 as fed.
        best = encoding.label.own_units((train.labels * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12))
    return np.broadcast_to(best, (rows, *best.shape))


def _finding(context: StepContext, comparison: parity.Comparison, passed: bool | None) -> str:
    if comparison.share is None:
        return (
            "In-memory training does not measurably beat a constant prediction, so there is nothing to compare with. "
            "Try more rows, more telling features, or another learning rate or number of epochs."
        )
    bar, share = context.pipeline.parity.min_share, comparison.share
    reached = f"{context.result('blend')['best']} reaches {share:.1%} of the gain of in-memory training"
    if share >= bar:
        return f"{reached}; {bar:.0%} is needed."
    reached += f"; {bar:.0%} is needed, less {comparison.noise:.1%} of measured noise."
    if passed is None:
        return f"{reached} That is too much noise to tell: use more rows, or a larger validation split."
    return reached if passed else f"{reached} {_cause(context)}"


def _cause(context: StepContext) -> str:
    pipeline, shard = context.pipeline, context.result("shard")
    if evidence := LabelMix.model_validate(shard["label_mix"]).unevenness():
        off = [name for name in ("materialize", "train") if not getattr(pipeline, name).shuffle]
        remedy = " and ".join(f"{name}.shuffle" for name in off or ["materialize"])
        return f"The row order is the likely cause: {evidence}. Set {remedy} to true."
    rows = shard["shard_rows"]
    if len(rows) == 1 or pipeline.train.strategy == "hop":
        how = "one shard" if len(rows) == 1 else "hopping"
        return f"With {how} and an even label mix, look in the builder for state that differs outside `fit`."
    remedy = "Use train.strategy: hop, fewer shards, or more epochs."
    if rows[0] * pipeline.train.epochs / pipeline.train.batch_size < _FEW_STEPS:
        return f"With {rows[0]:,} rows a shard, averaging gets few steps. {remedy}"
    return f"The label mix is even, so averaging is the likely cause. {remedy}"


def _scope(train: reference.Rows, validation: reference.Rows, comparison: parity.Comparison) -> str:
    def some(rows: reference.Rows, name: str) -> str:
        if len(rows) == rows.available:
            return f"all {len(rows):,} {name} rows"
        return f"a uniform sample of {len(rows):,} of the {rows.available:,} {name} rows"

    fits = len(comparison.reference_losses)
    scope = f"Compared with {fits} fit{'s' * (fits != 1)} on {some(train, 'training')}"
    scope += f", over {some(validation, 'validation')}."
    if len(train) < train.available:
        scope += " A fit on fewer rows is easier to match: raise parity.max_rows and max_bytes for a stricter check."
    return scope
