"""Shows that a stored model is the one that was validated, by scoring it on the validation rows again.

A builder runs in each worker and again in blend. If what it reads changes between them, the weights fit another model.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from trimtab.dataset.reader import Dataset
from trimtab.metrics.scores import Labels, Scores, Scoring
from trimtab.scans.model_faults import Fault, tolerance_for
from trimtab.serving import Array
from trimtab.serving.stored_network import StoredNetwork
from trimtab.training.evaluation import Evaluator

_SMOOTH_SCORES = ("log_loss", "rmse", "mae")
"""Rounding cannot make these jump, as it can an accuracy."""
_CPU_ROUNDING = 1e-5
_BATCHES_AT_ONCE = 4
_NOISE_FACTOR = 10


def changed_since_validation(
    network: StoredNetwork,
    entry: Mapping[str, Any],
    weights: Sequence[Array],
    validation: Dataset,
    batch_size: int,
    device: str,
) -> Fault | None:
    """`entry` is the summary's for these `weights`."""
    units = {view.prefix + name: view.label.spread for view in network.encoding.views for name in _SMOOTH_SCORES}
    units = units if network.fits_label else {"loss": 1.0}
    validated = {name: entry["validation"][name] for name in units if entry["validation"].get(name) is not None}
    share = tolerance_for(network.precisions)
    share = _CPU_ROUNDING if device == "cpu" and share == tolerance_for(["float32"]) else share
    with _holding(network, weights):
        found = _scores(network, validation, _BATCHES_AT_ONCE * batch_size)
        for name, score in validated.items():
            gap, allowed = abs(found[name] - score), share * (abs(score) + units[name])
            if gap <= allowed:
                continue
            # A loss may draw random numbers or compare a batch's rows, and workers validate in other batches.
            noise = abs(found[name] - _scores(network, validation, batch_size + 1)[name])
            if not gap <= allowed + _NOISE_FACTOR * noise:
                message = (
                    f"The stored model is not the one that was trained: {entry['name']} had a validation {name} of "
                    f"{score:.6g}, and now has {found[name]:.6g}. Its builder gave another model after training than "
                    "before. Keep the files, downloads and environment variables that it reads the same for the whole "
                    "run, seed any random generator of its own, and start a new run."
                )
                return Fault("not_as_trained", message, {"model": entry["name"], "score": name, "validated": score})
    return None


@contextmanager
def _holding(network: StoredNetwork, weights: Sequence[Array]) -> Iterator[None]:
    is_in_graph = network.graph and network.fits_label
    assign: Callable[[Any], None] = (network.graph if is_in_graph else network.model).set_weights  # type: ignore[union-attr]
    assign(weights)
    try:
        yield
    finally:
        assign(network.stored_weights())


def _scores(network: StoredNetwork, validation: Dataset, batch_size: int) -> dict[str, float]:
    if not network.fits_label:
        own = Evaluator(network.rebuilt, max(1, batch_size // _BATCHES_AT_ONCE))(validation)
        return {name: float("nan") if value is None else value for name, value in own.items()}
    encoding, scores = network.encoding, Scores(Scoring(network.encoding))
    with closing(validation.batches(batch_size, encoding.stored_names, shuffle=False)) as batches:
        for batch in batches:
            scores.add(network.predict(encoding.inputs(batch), batch_size), Labels.of(batch, encoding))
    return scores.result()
