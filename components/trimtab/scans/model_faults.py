"""What can be wrong with a model's numbers, whoever made the model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trimtab.runs.results import Verdict
from trimtab.serving import Array
from trimtab.serving.keras_internals import calls_of, graph_of

Named = Iterable[tuple[str, Any]]

_OTHER_BATCH_SIZES = (1, 7)
ROWS_FOR_BATCH_SIZES = 64
_TOLERANCES = {"float32": 1e-3, "float64": 1e-3}
_REDUCED_PRECISION_TOLERANCE = 3e-2


@dataclass(frozen=True)
class Fault:
    cause: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    def verdict(self, passed: bool | None = False) -> Verdict:
        return Verdict(
            name="scan-model", passed=passed, message=self.message, details={"cause": self.cause, **self.details}
        )


def sound(message: str) -> Verdict:
    return Verdict(name="scan-model", passed=True, message=message, details={"cause": None})


def reads_outside(place: str | None, error: str = "") -> Fault:
    """`place` is a path or a host. Without one, `error` names it."""
    message = (
        f"The model needs {place or 'something'} from outside its folder{f': {error}' if error else ''}. "
        "What a builder reads is stored with the model only if the model is a TensorFlow graph that opens no file "
        "itself. Read the data in the builder, compute with keras.ops in place of NumPy or tf.py_function, and start "
        "a new run."
    )
    return Fault("reads_outside", message, {"place": place})


def weight_faults(weights: Named) -> Iterator[Fault]:
    """One, which names the first and lists all."""
    if counts := {name: count for name, values in weights if (count := not_finite(values))}:
        name, count = next(iter(counts.items()))
        others = f", as do {len(counts) - 1} more weights" if len(counts) > 1 else ""
        message = (
            f"The weight {name} has {count} values that are not finite (NaN or infinity){others}. "
            "Training diverged before the model was saved: try a lower learning rate."
        )
        yield Fault("weight_not_finite", message, {"weight": name, "weights": counts})


def weights_alone(weights: Named, reason: str) -> Verdict:
    """The verdict on a model that cannot be run, from its weights. `reason` continues "since"."""
    if fault := next(weight_faults(weights), None):
        return fault.verdict()
    return Fault("not_run", f"The weights are finite, but nothing else was checked, since {reason}").verdict(None)


def output_faults(outputs: Array, rows: str, first_layer: Callable[[int], str | None]) -> Iterator[Fault]:
    """`rows` says which rows they are. `first_layer` takes a bad row's number."""
    if (bad := np.flatnonzero(~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1))).size:
        layer = first_layer(int(bad[0]))
        message = (
            f"The output is not finite for {len(bad)} of {len(outputs)} {rows}, first row {bad[0]}. "
            + (f"There it starts in the layer {layer}. " if layer else "")
            + "Look for a division, logarithm or square root in the model."
        )
        yield Fault("output_not_finite", message, {"rows": len(bad), "row": int(bad[0]), "layer": layer})


def gradient_faults(gradients: Named) -> Iterator[Fault]:
    for name, gradient in gradients:
        if gradient is not None and (count := not_finite(getattr(gradient, "values", gradient))):
            message = (
                f"The gradient of {name} has {count} values that are not finite. "
                "Look for a square root at 0, or a `where` with a bad branch."
            )
            yield Fault("gradient_not_finite", message, {"weight": name})


def batch_size_faults(predict: Callable[[int], Array], expected: Array, size: int, allowed: Any) -> Iterator[Fault]:
    """`expected` came at batch size `size`. `predict` takes a size, and gives `ROWS_FOR_BATCH_SIZES` rows."""
    for other in _OTHER_BATCH_SIZES:
        found = predict(other)
        gaps = np.abs(found - expected[:ROWS_FOR_BATCH_SIZES])
        if (gaps <= allowed).all():
            continue
        change = f"Predictions change by up to {gaps.max():.3g} between batch sizes {other} and {size}"
        details = {"batch_sizes": [other, size], "gap": float(gaps.max()) if np.isfinite(gaps).all() else None}
        if (np.abs(predict(other) - found) > allowed).any():
            message = (
                f"{change}, and also between two calls at one batch size. "
                "Look for dropout or noise that is called with training=True."
            )
            yield Fault("random_predictions", message, details)
        else:
            advice = "Look for a layer that mixes the rows of a batch, or one that is called with training=True."
            yield Fault("batch_size", f"{change}. {advice}", details)


def tolerance_for(precisions: Iterable[str]) -> float:
    """A share of the predictions' scale."""
    floats = [name for name in precisions if "float" in name] or ["float32"]
    return max(_TOLERANCES.get(name, _REDUCED_PRECISION_TOLERANCE) for name in floats)


def first_bad_layer(model: keras.Model, x: Any) -> str | None:
    """None for a model that is no graph of layers."""
    with suppress(AttributeError, ValueError, TypeError):
        graph = graph_of(model)
        steps = [step for step in graph.operations if not isinstance(step, keras.layers.InputLayer)]
        # A layer that is called several times, or is a model itself, last ran in this graph.
        outputs = [calls_of(step)[-1].outputs for step in steps]
        for step, values in zip(steps, keras.Model(graph.input, outputs)(x, training=False), strict=True):
            if any(not_finite(getattr(one, "values", one)) for one in values):
                return str(step.name)
    return None


def not_finite(values: Any) -> int:
    if isinstance(values, np.ndarray):
        return int(np.count_nonzero(~np.isfinite(values))) if "float" in values.dtype.name else 0
    return int(tf.math.count_nonzero(~tf.math.is_finite(values))) if values.dtype.is_floating else 0
