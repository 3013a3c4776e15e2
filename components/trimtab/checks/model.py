"""Checks a model of Trimtab's as it will be served."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from trimtab.checks import model_faults as faults
from trimtab.checks.model_faults import Fault
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding, Fed
from trimtab.store.manifest import Verdict

_MOST_ROWS, _MOST_BYTES = 1024, 64 << 20


@dataclass(frozen=True)
class Sample:
    """The same rows as the served model takes them, and as the network does."""

    name: str
    """Such as `validation rows`."""
    raw: pd.DataFrame
    features: Fed
    labels: Array
    label_mask: Array | None


def rows_to_scan(encoding: Encoding) -> int:
    return min(_MOST_ROWS, max(8, _MOST_BYTES // sum(max(c.fed_bytes, c.stored_bytes) for c in encoding.columns)))


def scan_model(
    pyfunc: Any, raw: pd.DataFrame, stored: Mapping[str, Array], batch_size: int, network: Any = None
) -> Verdict:
    """`raw` and `stored` are the same validation rows, as the source had them and as the dataset has them.

    `network` stands in for the model's own, whose serving code may be of another release.
    """
    network = network or pyfunc.get_raw_model()
    label = network.encoding.label
    mask = stored[label.mask_name] if label.kind == "sequence" else None
    sample = Sample("validation rows", raw, network.encoding.inputs(stored), label.fed(stored[label.name]), mask)
    if fault := next(served_faults(pyfunc, network, sample, batch_size), None):
        return fault.verdict()
    return faults.sound(
        f"Loaded in a new process. On {len(raw):,} raw rows its weights, outputs and gradients are finite, "
        "and its predictions match training's at every batch size tried."
    )


def served_faults(pyfunc: Any, network: Any, sample: Sample, batch_size: int) -> Iterator[Fault]:
    """Only the first means anything: each check takes the earlier ones to have passed."""
    model, encoding, batch_size = network.model, network.encoding, min(batch_size, len(sample.raw))

    def some(start: int, stop: int) -> Fed:
        return {name: values[start:stop] for name, values in sample.features.items()}

    def tensors(start: int, stop: int) -> Any:
        x = network.arrange(some(start, stop))
        return tf.nest.map_structure(lambda one: tf.constant(one) if isinstance(one, np.ndarray) else one, x)

    yield from faults.weight_faults((weight.path, weight.value) for weight in model.weights)

    expected = network.predict(sample.features, batch_size)
    yield from faults.output_faults(
        expected, sample.name, lambda row: faults.first_bad_layer(model, tensors(row, row + batch_size))
    )

    x, y = tensors(0, batch_size), tf.constant(sample.labels[:batch_size])
    mask = None if sample.label_mask is None else sample.label_mask[:batch_size]
    weights = network.loss_weights(y, mask, None, training=False)
    with tf.GradientTape() as tape:
        outputs = model(x, training=False)
        loss = (
            model.compute_loss(x, y, outputs, weights)
            if model.loss
            else sum(map(tf.reduce_sum, tf.nest.flatten(outputs)))
        )
    gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
    yield from faults.gradient_faults(zip((weight.path for weight in model.trainable_weights), gradients, strict=True))

    gives_classes = encoding.is_classification and network.fits_label
    centre = encoding.label.mean if network.fits_label else 0.0
    scale = 1.0 if gives_classes else float(np.abs(expected - centre).max()) or 1.0
    allowed = scale * faults.tolerance_for(layer.compute_dtype for layer in model._flatten_layers())
    few = some(0, faults.ROWS_FOR_BATCH_SIZES)
    yield from faults.batch_size_faults(lambda size: network.predict(few, size), expected, batch_size, allowed)

    served = pyfunc.predict(sample.raw)
    rows = served.iloc[:, 1:].to_numpy() if gives_classes else served["prediction"]
    # A sequence's prediction ends with its row's real steps.
    gaps = [np.ravel(row) - full.ravel()[: np.size(row)] for row, full in zip(rows, expected, strict=True)]
    gap = float(np.abs(np.concatenate(gaps)).max(initial=0))
    if not gap <= allowed:
        yield Fault(
            "raw_rows_differ",
            f"Predictions from raw rows differ by up to {gap:.3g} from those on the dataset's rows. "
            "Look for a layer that mixes the rows of a batch, or one that is random outside training.",
        )
