"""Checks a model as it will be served."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from trimtab.serving.columns import Array
from trimtab.store.manifest import Verdict

_OTHER_BATCH_SIZES = (1, 7)
_ROWS_FOR_BATCH_SIZES = 64
_TOLERANCES = {"float32": 1e-3, "float64": 1e-3}
_REDUCED_PRECISION_TOLERANCE = 3e-2


def scan_model(
    pyfunc: Any, raw: pd.DataFrame, stored: Mapping[str, Array], batch_size: int, network: Any = None
) -> Verdict:
    """`raw` and `stored` are the same validation rows, as the source had them and as the dataset has them.

    `network` stands in for the model's own, whose serving code may be of another release.
    """
    if fault := next(_faults(pyfunc, network or pyfunc.get_raw_model(), raw, stored, batch_size), None):
        return Verdict(name="scan-model", passed=False, message=fault)
    return Verdict(
        name="scan-model",
        passed=True,
        message=f"Loaded in a new process. On {len(raw):,} raw rows its weights, outputs and gradients are finite, "
        "and its predictions match training's at every batch size tried.",
    )


def _faults(
    pyfunc: Any, network: Any, raw: pd.DataFrame, stored: Mapping[str, Array], batch_size: int
) -> Iterator[str]:
    model, encoding = network.model, network.encoding
    for weight in model.weights:
        if count := _not_finite(weight.value):
            yield f"The weight {weight.path} has {count} values that are not finite. Try a lower learning rate."

    features = encoding.inputs(stored)
    expected = network.predict(features, len(raw) if len(raw) < batch_size else batch_size)
    if (bad := np.flatnonzero(~np.isfinite(expected).reshape(len(raw), -1).all(axis=1))).size:
        yield (
            f"The output is not finite for {len(bad)} of {len(raw)} validation rows, first row {bad[0]}. "
            "Look for a division, logarithm or square root in the model."
        )

    x = network.arrange({name: values[:batch_size] for name, values in features.items()})
    x = tf.nest.map_structure(lambda values: tf.constant(values) if isinstance(values, np.ndarray) else values, x)
    y = tf.constant(encoding.label.fed(stored[encoding.label.name][:batch_size]))
    mask = stored[encoding.label.mask_name][:batch_size] if encoding.label.kind == "sequence" else None
    weights = network.loss_weights(y, mask, None, training=False)
    variables = [weight.value for weight in model.trainable_weights]
    with tf.GradientTape() as tape:
        outputs = model(x, training=False)
        loss = (
            model.compute_loss(x, y, outputs, weights)
            if model.loss
            else sum(map(tf.reduce_sum, tf.nest.flatten(outputs)))
        )
    for weight, gradient in zip(model.trainable_weights, tape.gradient(loss, variables), strict=True):
        if gradient is not None and (count := _not_finite(getattr(gradient, "values", gradient))):
            yield (
                f"The gradient of {weight.path} has {count} values that are not finite. "
                "Look for a square root at 0, or a `where` with a bad branch."
            )

    precisions = {layer.compute_dtype for layer in model._flatten_layers()}
    tolerance = max(_TOLERANCES.get(precision, _REDUCED_PRECISION_TOLERANCE) for precision in precisions)
    gives_classes = encoding.is_classification and network.fits_label
    centre = encoding.label.mean if network.fits_label else 0.0
    scale = 1.0 if gives_classes else float(np.abs(expected - centre).max()) or 1.0
    few = {name: values[:_ROWS_FOR_BATCH_SIZES] for name, values in features.items()}
    for size in _OTHER_BATCH_SIZES:
        gap = float(np.abs(network.predict(few, size) - expected[:_ROWS_FOR_BATCH_SIZES]).max())
        if not gap <= tolerance * scale:
            yield (
                f"Predictions change by up to {gap:.3g} between batch sizes {size} and {min(batch_size, len(raw))}. "
                "Look for a layer that mixes the rows of a batch, or one that is called with training=True."
            )

    served = pyfunc.predict(raw)
    rows = served.iloc[:, 1:].to_numpy() if gives_classes else served["prediction"]
    # A sequence's prediction ends with its row's real steps.
    gaps = [np.ravel(row) - full.ravel()[: np.size(row)] for row, full in zip(rows, expected, strict=True)]
    gap = float(np.abs(np.concatenate(gaps)).max(initial=0))
    if not gap <= tolerance * scale:
        yield (
            f"Predictions from raw rows differ by up to {gap:.3g} from those on the dataset's rows. "
            "Look for a layer that mixes the rows of a batch, or one that is random outside training."
        )


def _not_finite(values: Any) -> int:
    return int(tf.math.count_nonzero(~tf.math.is_finite(values))) if values.dtype.is_floating else 0
