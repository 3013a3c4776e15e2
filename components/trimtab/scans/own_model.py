"""Checks a model of Trimtab's as it will be served."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from trimtab.errors import brief
from trimtab.runs.results import Verdict
from trimtab.scans import model_faults as faults
from trimtab.scans.model_faults import Fault
from trimtab.serving import Array, Encoding, Fed
from trimtab.serving.labels import PROBABILITY
from trimtab.serving.network import Network
from trimtab.serving.stored_network import StoredNetwork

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


def validation_sample(encoding: Encoding, raw: pd.DataFrame, stored: Mapping[str, Array]) -> Sample:
    """`raw` and `stored` are the same validation rows, as the source had them and as the dataset has them."""
    labels, mask = encoding.fed_labels(stored), encoding.label.mask(stored)
    return Sample("validation rows", raw, encoding.inputs(stored), labels, mask)


def rebuilt_if_possible(network: StoredNetwork) -> tuple[Network | None, str]:
    """The network as its builder makes it now, or else why it does not. The stored graph predicts either way."""
    try:
        return network.rebuilt, ""
    except Exception as error:  # The builder may raise anything.
        traceback.print_exc()
        return None, brief(error)


def sound_numbers(sample: Sample, before: str = "", has_gradients: bool = True) -> Verdict:
    """`before` is a sentence on what else was checked."""
    parts = "weights, outputs and gradients" if has_gradients else "weights and outputs"
    return faults.sound(
        f"{before} On {len(sample.raw):,} {sample.name} its {parts} are finite, "
        "and its predictions are the same at every batch size tried.".lstrip()
    )


def served_faults(
    serve: Callable[[pd.DataFrame], Any],
    network: StoredNetwork,
    rebuilt: Network | None,
    sample: Sample,
    batch_size: int,
) -> Iterator[Fault]:
    """A served model's faults. Use only the first: each check takes the earlier ones to have passed.

    `serve` is the pyfunc's `predict`. Without `rebuilt`, gradients are not checked and no layer is named.
    """
    encoding, batch_size = network.encoding, min(batch_size, len(sample.raw))

    def first_bad_layer(row: int) -> str | None:
        return faults.first_bad_layer(rebuilt.model, _tensors(rebuilt, sample, row, batch_size)) if rebuilt else None

    yield from map(faults.reads_outside, network.graph.files_read() if network.graph else ())
    yield from faults.weight_faults(zip(network.weight_names, network.stored_weights(), strict=True))

    expected = network.predict(sample.features, batch_size)
    yield from faults.output_faults(expected, sample.name, first_bad_layer)
    if rebuilt:
        yield from faults.gradient_faults(_gradients(rebuilt, sample, batch_size))

    few = _some(sample, 0, faults.ROWS_FOR_BATCH_SIZES)
    at_size, served = partial(network.predict, few), cache(partial(serve, sample.raw))
    for view in encoding.views:
        yield from _label_faults(view, network, view.own_predictions(expected), at_size, served, batch_size)


def _label_faults(
    view: Encoding,
    network: StoredNetwork,
    expected: Array,
    at_size: Callable[[int], Array],
    served: Callable[[], Any],
    batch_size: int,
) -> Iterator[Fault]:
    """Whether one label's predictions change with the batch size, or on the way from raw rows."""
    keys = view.label.values if network.fits_label else []
    centre = view.label.mean if network.fits_label else 0.0
    scale = 1.0 if keys else float(np.abs(expected - centre).max()) or 1.0
    allowed = scale * faults.tolerance_for(network.precisions)
    yield from faults.batch_size_faults(lambda size: view.own_predictions(at_size(size)), expected, batch_size, allowed)

    probabilities = [view.prefix + PROBABILITY + key for key in keys]
    rows = served()[probabilities].to_numpy() if keys else served()[f"{view.prefix}prediction"]
    # A sequence's prediction ends with its row's real steps.
    gaps = [np.ravel(row) - full.ravel()[: np.size(row)] for row, full in zip(rows, expected, strict=True)]
    gap = float(np.abs(np.concatenate(gaps)).max(initial=0))
    if not gap <= allowed:
        yield Fault(
            "raw_rows_differ",
            f"Predictions from raw rows differ by up to {gap:.3g} from those on the dataset's rows. "
            "Look for a layer that mixes the rows of a batch, or one that is random outside training.",
        )


def _some(sample: Sample, start: int, rows: int) -> Fed:
    return {name: values[start : start + rows] for name, values in sample.features.items()}


def _tensors(network: Network, sample: Sample, start: int, rows: int) -> Any:
    x = network.arrange(_some(sample, start, rows))
    return tf.nest.map_structure(lambda one: tf.constant(one) if isinstance(one, np.ndarray) else one, x)


def _gradients(network: Network, sample: Sample, rows: int) -> faults.Named:
    model, x, y = network.model, _tensors(network, sample, 0, rows), tf.constant(sample.labels[:rows])
    mask = None if sample.label_mask is None else sample.label_mask[:rows]
    weights = network.loss_weights(y, mask, None, training=False)
    with tf.GradientTape() as tape:
        outputs = model(x, training=False)
        loss = (
            model.compute_loss(x, network.targets(y), outputs, weights)
            if model.loss
            else sum(map(tf.reduce_sum, tf.nest.flatten(outputs)))
        )
    gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
    return zip((weight.path for weight in model.trainable_weights), gradients, strict=True)


def made_up_frame(encoding: Encoding, rows: int) -> pd.DataFrame:
    """Raw rows for where there is no data: values near those that the encoding was fitted on."""
    random = np.random.default_rng(0)
    cells: dict[str, Any] = {f.name: [f.example(random) for _ in range(rows)] for f in encoding.features}
    return encoding.raw_frame(cells)


def made_up_labels(encoding: Encoding, rows: int) -> tuple[Array, Array | None]:
    """As the model is fed them, with a sequence's mask."""
    random, stored = np.random.default_rng(0), {}
    for label in encoding.labels:
        shape = (rows, *label.fed_shape)
        values = random.integers(len(label.values), size=shape) if label.has_ids else random.uniform(0.05, 1, shape)
        stored[label.name] = values
    return encoding.fed_labels(stored), np.ones(shape[:2], bool) if encoding.label.mask_name else None
