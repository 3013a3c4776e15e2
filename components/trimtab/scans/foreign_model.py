"""Checks a Keras model or a SavedModel that Trimtab did not make."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trimtab.errors import InputError, brief
from trimtab.models.loading import input_layout
from trimtab.runs.results import Verdict
from trimtab.scans import model_faults as faults
from trimtab.scans.foreign_inputs import Slot, from_columns, made_up
from trimtab.scans.model_faults import Fault
from trimtab.serving import Array
from trimtab.serving.keras_internals import all_layers, calls_of

BATCH_SIZE = 32
_OPEN_SIZES = (16, 96, 224)
"""Tried in turn for an axis of any length: a deep convolutional network needs a large image."""
_REFUSALS = (ValueError, TypeError, KeyError, RuntimeError, tf.errors.OpError)


@dataclass(frozen=True)
class Foreign:
    """A model as a function of a flat list of inputs."""

    slots: list[Slot]
    """Empty where the model does not tell its inputs."""
    call: Callable[[list[Any]], Any]
    weights: list[tuple[str, tf.Variable]]
    tolerance: float
    first_bad_layer: Callable[[list[Any]], str | None] = lambda inputs: None

    @property
    def fixed_batch_size(self) -> int | None:
        return next((slot.batch_size for slot in self.slots if slot.batch_size), None)


def of_keras(model: keras.Model) -> Foreign:
    layers = all_layers(model)
    embeddings = [layer for layer in layers if isinstance(layer, keras.layers.Embedding)]
    # Keras gives an input float32 unless told, also where it holds ids.
    id_counts = {t.name: e.input_dim for e in embeddings for call in calls_of(e) for t in call.inputs}
    fewest = min((embedding.input_dim for embedding in embeddings), default=2)
    layout = input_layout(model)
    slots = [
        Slot.of(t.name, t.shape, t.dtype, id_counts.get(t.name, fewest if "int" in t.dtype else 0), t.sparse)
        for t in keras.tree.flatten(layout)
        if t is not None
    ]

    def arranged(inputs: list[Any]) -> Any:
        return keras.tree.pack_sequence_as(layout, inputs)

    return Foreign(
        slots,
        lambda inputs: model(arranged(inputs), training=False),
        [(weight.path, weight.value) for weight in model.weights],
        faults.tolerance_for(layer.compute_dtype for layer in layers),
        lambda inputs: faults.first_bad_layer(model, arranged(inputs)),
    )


def of_signature(function: Any) -> Foreign:
    """`function` is one of a SavedModel's signatures."""
    specs = function.structured_input_signature[1]
    slots = [
        Slot.of(name, spec.shape.as_list(), spec.dtype.name, 2 * spec.dtype.is_integer)
        for name, spec in specs.items()
        if all(one.shape.rank for one in specs.values())
    ]
    return Foreign(
        slots,
        lambda inputs: function(**dict(zip(specs, inputs, strict=True))),
        [(variable.name.removesuffix(":0"), variable) for variable in function.variables],
        faults.tolerance_for(variable.dtype.name for variable in function.variables),
    )


def scan_foreign(model: Foreign, given: Mapping[str, Array] | None) -> Verdict:
    """`given` has the user's columns. Without them, rows are made up."""
    if fault := next(faults.weight_faults(model.weights), None):
        return fault.verdict()
    if not model.slots:
        return faults.weights_alone(
            [], "it does not tell which inputs it takes. Save it after calling it on a keras.Input."
        )
    model = _at_any_batch_size(model)
    if given:
        found = from_columns(model.slots, given)
        if fault := next(_input_faults(found), None):
            return fault.verdict()
        try:
            return _judged(model, [values for _, values in found], "rows of --data")
        except _REFUSALS as error:
            raise InputError(f"--data: the model does not run on these rows. {brief(error)}.") from None
    verdict = None
    for size in _OPEN_SIZES if any(None in slot.shape for slot in model.slots) else _OPEN_SIZES[:1]:
        try:
            # A fault must show at the larger sizes too: for an input below its kernel, a convolution may give anything.
            if (verdict := _on_made_up(model, size)).passed is not False:
                break
        except _REFUSALS as error:
            refusal = brief(error)
    return verdict or faults.weights_alone(
        [], f"it does not run on made-up rows: give real ones with --data. {refusal}."
    )


def _at_any_batch_size(model: Foreign) -> Foreign:
    """A Sequential model with no Input records the size of the first batch that it saw, and takes any."""
    if not model.fixed_batch_size:
        return model
    slots, rows = [replace(slot, batch_size=None) for slot in model.slots], 1 + (model.fixed_batch_size == 1)
    inputs = made_up(slots, rows, _OPEN_SIZES[0], is_signed=False)
    with suppress(*_REFUSALS):
        if _by_row(model.call([slot.tensor(values) for slot, values in zip(slots, inputs, strict=True)]), rows):
            return replace(model, slots=slots)
    return model


def _input_faults(found: Sequence[tuple[list[str], Array]]) -> Iterator[Fault]:
    """Inputs are looked at before the model sees them, since a ReLU can hide a NaN."""
    for names, values in found:
        if values.dtype.kind == "f" and len(bad := np.argwhere(~np.isfinite(values.reshape(len(values), -1)))):
            row, place = map(int, bad[0])
            column = names[place if names[1:] else 0]
            message = (
                f"Column '{column}' of --data is missing or not finite, first in row {row} (rows count from 0). "
                "The model was not run on it. `trimtab scan` on the dataset finds every such column."
            )
            yield Fault("input_not_finite", message, {"column": column, "row": row})


def _on_made_up(model: Foreign, size: int) -> Verdict:
    """Numbers from 0 to 1 suit nearly every model. A fault with negative ones alone may be outside what it is for."""
    rows = model.fixed_batch_size or faults.ROWS_FOR_BATCH_SIZES
    verdict = _judged(model, made_up(model.slots, rows, size, is_signed=False), "made-up rows")
    if verdict.passed and any(slot.takes_numbers for slot in model.slots):
        signed = made_up(model.slots, rows, size, is_signed=True)
        if fault := next(_faults(model, signed, "made-up rows"), None):
            if not fault.cause.endswith("not_finite"):
                return fault.verdict()
            doubt = "This happens only for negative inputs, which the model may never get: give real rows with --data."
            return replace(fault, message=f"{fault.message} {doubt}").verdict(passed=None)
    return verdict


def _judged(model: Foreign, inputs: list[Array], rows: str) -> Verdict:
    if fault := next(_faults(model, inputs, rows), None):
        return fault.verdict()
    said = f"On {len(inputs[0]):,} {rows} its weights, outputs and gradients are finite"
    if model.fixed_batch_size:
        return faults.sound(f"{said}. It takes batches of {model.fixed_batch_size} only, so no other size was tried.")
    return faults.sound(f"{said}, and its predictions are the same at every batch size tried.")


def _faults(model: Foreign, inputs: list[Array], rows: str) -> Iterator[Fault]:
    size = model.fixed_batch_size or min(BATCH_SIZE, len(inputs[0]))

    def batch(start: int, stop: int) -> list[Any]:
        return [slot.tensor(values[start:stop]) for slot, values in zip(model.slots, inputs, strict=True)]

    def predict(size: int, count: int) -> list[Array]:
        """Each output as (rows, values)."""
        bounds = [(start, min(count, start + size)) for start in range(0, count, size)]
        batches = [_by_row(model.call(batch(start, stop)), stop - start) for start, stop in bounds]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    outputs = predict(size, len(inputs[0]))
    if not outputs:
        raise ValueError("It gives no numbers for each row")
    expected = np.hstack(outputs)
    yield from faults.output_faults(
        expected, rows, lambda row: model.first_bad_layer(batch(row - row % size, row - row % size + size))
    )
    yield from faults.gradient_faults(_gradients(model, batch(0, size)))
    if not model.fixed_batch_size:
        few = min(len(expected), faults.ROWS_FOR_BATCH_SIZES)
        scales = np.hstack([np.full(one.shape[1], np.abs(one).max(initial=0) or 1.0) for one in outputs])
        allowed = model.tolerance * scales
        yield from faults.batch_size_faults(lambda other: np.hstack(predict(other, few)), expected, size, allowed)


def _by_row(outputs: Any, rows: int) -> list[Array]:
    tensors = [one for one in tf.nest.flatten(outputs) if isinstance(one, tf.Tensor) and one.dtype != tf.string]
    return [np.asarray(one).astype(np.float64).reshape(rows, -1) for one in tensors if one.shape[:1] == [rows]]


def _gradients(model: Foreign, inputs: list[Any]) -> faults.Named:
    """Of a random mix of the outputs, since there are no labels, and the plain sum of a softmax is constant."""
    random, trained = np.random.default_rng(0), {name: one for name, one in model.weights if one.trainable}
    with tf.GradientTape() as tape:
        outputs = [one for one in tf.nest.flatten(model.call(inputs)) if isinstance(one, tf.Tensor)]
        mixes = [
            tf.reduce_mean(tf.cast(one, tf.float32) * random.uniform(0.5, 1, one.shape).astype(np.float32))
            for one in outputs
            if one.dtype.is_floating
        ]
    try:
        return list(tape.gradient(mixes, trained).items()) if mixes and trained else []
    except LookupError:  # An operation with no gradient, so nothing before it was trained this way.
        return []
