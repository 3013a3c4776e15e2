"""Tells the causes of a bad value apart, by what the replay shows.

A weight's growth is its root mean square over that at the start. The evidence for each cause is:
- `data`: an input is not finite; or one is huge, and something overflows.
- `initialisation`: the untrained layers amplify the inputs, or a weight is not finite from the start.
- `gradient_spike`: after some calm steps, one batch's gradient is far above the usual. The row ids are that batch's.
- `learning_rate`: a weight has grown, or the gradients' norm has within the block.
- `singular_gradient`: the loss is finite, and the slope of a root, a power or the like is not.
- `masked_branch`: the loss is finite, but a `where` hides a value of the forward pass that is not.
- `loss`, `layer`, `precision`: nothing has exploded, and the value starts there, or in a float16 overflow.
- `optimizer`: the loss and the gradients are sound, and the update is not.
- `xla`: it comes back under XLA, and not with TensorFlow's own kernels.
- `device`: it does not come back, or the batch has a NaN that the stored rows lack.
- `random`: it does not come back at any one step, and the model draws from a generator that cannot be put back.
- `averaging`, `validation`: training was finite, and the average or the validation loss is not. Nothing is saved to
  replay.
- `unknown`: the replay failed, or the bad step is sound when it runs alone.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from trimtab.serving import Array
from trimtab.serving.keras_internals import SEED_STATE
from trimtab.training.numerics.faults import Cause
from trimtab.training.numerics.probe import BadValue
from trimtab.training.numerics.replay import Located, Replay

_LARGE_INPUT, _HUGE_INPUT = 1e3, 1e6
_AMPLIFICATION = 1e3
_GROWTH, _GROWTH_TO_OVERFLOW = 1e3, 10
_LEAST_SIZE = 0.1  # A bias starts at 0, so any size would be endless growth.
_CALM_STEPS, _STIR, _SPIKE = 3, 10, 1e3
_HUGE_GRADIENT = 1e15  # Its square, which adaptive optimizers keep, is near the end of float32.
_HUGE_RATE = 1e3
_PARTIAL = ("Log", "Sqrt", "Rsqrt", "RealDiv", "Div", "Reciprocal", "Inv", "Pow", "Acos", "Asin", "Atan", "Xlog")
"""Starts of the names of operations that are not defined everywhere. Others fail by overflow."""
DRAWS = "the model draws from tf.random or from Keras's global generator"


class Reason(NamedTuple):
    cause: Cause
    evidence: str
    rows: tuple[int, Array] | None = None
    """A step of the block and places in its batch, where those are to blame and not the rows of the bad value."""


def why_absent(replay: Replay) -> Reason:
    """Why a fault did not come back in its replay."""
    seen = f"It did not come back in {replay.tries} replays of the same batches from the same weights and state"
    if replay.draws_at_random:
        return Reason("random", f"{seen}, but {DRAWS}, so no replay has the same numbers.")
    if replay.trainee.network.model.run_eagerly or any("PyFunc" in op for op in replay.trainee.trainer.operations()):
        return Reason("device", f"{seen}. The model also runs Python code, whose own state a replay cannot put back.")
    return Reason("device", f"{seen}.")


class Inquiry:
    def __init__(self, replay: Replay, found: Located, is_first_block: bool) -> None:
        """`is_first_block` if the model had not trained before it."""
        self._replay, self._found, self._is_first_block = replay, found, is_first_block
        self._trainee, self._trainer = replay.trainee, replay.trainee.trainer

    def reason(self) -> Reason:
        value = self._found.value
        if value and value.kind == "input":
            return Reason("data", "It is so in the stored rows.")
        if value and value.kind in ("weight", "optimizer_state") and (reason := self._bad_from_the_start(value)):
            return reason
        operation = value.origin.type if value and value.origin is not None else ""
        is_partial = operation.startswith(_PARTIAL)
        # A root of 0 is one at any scale. What else fails may be only the last link of an explosion.
        is_calm_root = operation.startswith(("Sqrt", "Rsqrt")) and self._growth[0] < _GROWTH
        if not is_calm_root and (reason := self._explosion(operation)):
            return reason
        has_seeds = any(variable.name == SEED_STATE for variable in self._trainer.own)
        if self._found.needs_xla and not self._replay.draws_at_random and not (has_seeds and value):
            return Reason("xla", "It comes back when XLA compiles the step, and not with TensorFlow's own kernels.")
        if value:
            return self._local(value, is_partial)
        if self._replay.draws_at_random:
            return Reason("random", f"The block fails again, but {DRAWS}, and no step fails twice.")
        return Reason("unknown", "The block fails again at this step, but the step alone does not.")

    def _bad_from_the_start(self, value: BadValue) -> Reason | None:
        if value.name.endswith("learning_rate"):
            return Reason("learning_rate", "The learning rate itself is beyond float32, or NaN.")
        if self._found.step or self._trainer.is_sound(*self._found.before):
            return None
        if value.kind == "weight" and self._is_first_block:
            return Reason("initialisation", "It was so before the first step, from the builder or the warm start.")
        return Reason("optimizer", "It was so before the block began, so no training step made it.")

    def _explosion(self, operation: str) -> Reason | None:
        """`operation` made the bad value; it is empty where that is not known."""
        size, column, rows = self._largest_input
        is_partial = operation.startswith(_PARTIAL)
        # Sums and products overflow only where layer after layer amplifies, so there a little growth is telling.
        is_plain = bool(operation) and not is_partial and not operation.startswith("Exp") and not self._is_half
        has_grown = self._growth[0] >= (_GROWTH_TO_OVERFLOW if is_plain else _GROWTH)
        if size >= _HUGE_INPUT and (has_grown or not is_partial):
            return Reason("data", f"Inputs were finite, but column '{column}' reaches {size:.3g} in those rows.", rows)
        if reason := self._amplification() or self._spike():
            return reason
        norms = [norm for norm, _ in self._course[:-1] if np.isfinite(norm)]
        if has_grown:
            seen = self._growth[1]
        elif len(norms) > 1 and norms[-1] > _SPIKE * norms[0] > 0:
            seen = f"the gradients' norm had grown from {norms[0]:.3g} to {norms[-1]:.3g} in {len(norms)} steps"
        else:
            return None
        large = f" Column '{column}' reaches {size:.3g}, so standardising it may do." if size >= _LARGE_INPUT else ""
        return Reason(
            "learning_rate", f"Inputs were finite, and {seen}, at a learning rate of {self._rate:.3g}.{large}"
        )

    def _amplification(self) -> Reason | None:
        if not self._is_first_block:
            return None
        (_, step), size = next(self._replay.walk(1)), max(1.0, self._largest_input[0])
        level, gain = size, 1.0
        for item in (item for item in step.watched if item.kind == "layer_output"):
            largest = max(level, _largest(values := step.array(item.tensor)))
            # What a layer with no weights adds is not down to the initialisation.
            level, gain = largest, gain * (largest / level if item.has_weights else 1)
            if gain >= _AMPLIFICATION:
                seen = f"inputs of at most {size:.3g} already grow to {largest:.3g} in {item.name}"
                return Reason("initialisation", f"Before any training, {seen}.")
            if not np.isfinite(values).all():
                break
        return None

    def _spike(self) -> Reason | None:
        """One batch's gradient, out of the blue. With too high a rate, the weights move first or the norm creeps up."""
        norms, sizes = zip(*self._course, strict=True)
        for index in range(_CALM_STEPS, len(norms)):
            if norms[index] > _STIR * (usual := float(np.median(norms[:index]))) > 0:
                if not _SPIKE * usual < norms[index] < np.inf or sizes[index] > 2 * max(1.0, sizes[0]):
                    return None
                ago = self._found.step - index
                when = f"{ago} step{'s' * (ago > 1)} earlier" if ago else "in this step"
                seen = f"the gradients' norm leapt from about {usual:.3g} to {norms[index]:.3g} on those rows, {when}"
                everyone = np.arange(self._replay.case.block[0].shape[1])
                return Reason("gradient_spike", f"Training was calm until {seen}.", (index, everyone))
        return None

    def _local(self, value: BadValue, is_partial: bool) -> Reason:
        """Nothing had exploded, so the fault is where it shows."""
        calm = "Inputs were finite and no weight had exploded"
        origin = value.hidden if value.hidden is not None else value.origin
        source = "" if origin is None else f" It starts in the operation {origin.type} ({origin.name})."
        if value.kind in ("weight", "optimizer_state"):
            return self._in_the_update(value)
        if value.hidden is not None:
            return Reason("masked_branch", f"{calm}. The loss is finite, because a where or the like hides it.{source}")
        if self._is_half and not is_partial:
            return Reason("precision", f"{calm}, but float16 ends at 65,504.{source}")
        if value.kind != "gradient":
            return Reason("loss" if value.kind == "loss" else "layer", f"{calm}.{source}")
        if origin is None:
            return Reason(
                "singular_gradient", f"{calm}, and the loss is finite. A where with a bad branch does it too."
            )
        if is_partial:
            return Reason("singular_gradient", f"{calm}, and the loss is finite.{source}")
        return Reason("gradient_spike", f"{calm}, and the loss is finite, but its slope overflows.{source}")

    def _in_the_update(self, value: BadValue) -> Reason:
        norm = self._course[-1][0]
        seen = f"The loss was finite, the gradients' norm {norm:.3g} and the learning rate {self._rate:.3g}"
        if any(variable.path == value.name and not variable.trainable for variable in self._trainer.shared):
            return Reason("layer", f"{seen}. The layer sets this weight itself.")
        if self._rate >= _HUGE_RATE:
            return Reason("learning_rate", f"{seen}.")
        if norm >= _HUGE_GRADIENT:
            return Reason("gradient_spike", f"{seen}.")
        return Reason("optimizer", f"{seen}, so the update itself made it.")

    @property
    def _is_half(self) -> bool:
        origin = self._found.value.origin if self._found.value else None
        return origin is not None and origin.outputs[0].dtype.name == "float16"

    @cached_property
    def _rate(self) -> float:
        self._trainer.load(*self._found.before)
        return float(np.asarray(self._trainee.network.model.optimizer.learning_rate))

    @cached_property
    def _growth(self) -> tuple[float, str]:
        """Of the weight that has grown most since training began."""
        sizes, first = self._trainer.layout.sizes(self._found.before.weights), self._trainee.first_sizes
        growth = sizes / np.maximum(first, _LEAST_SIZE)
        worst = int(growth.argmax())
        name = self._trainer.shared[worst].path
        return growth[worst], f"{name} had grown from a root mean square of {first[worst]:.3g} to {sizes[worst]:.3g}"

    @cached_property
    def _course(self) -> list[tuple[float, float]]:
        """For each step up to the bad one: the gradients' norm, unscaled, and the largest weight before it."""
        trainer = self._trainer
        return [
            (step.gradient_norm / trainer.loss_scale(point.state), _largest(trainer.layout.flat(point.weights)))
            for point, step in self._replay.walk(self._found.step + 1)
        ]

    @cached_property
    def _largest_input(self) -> tuple[float, str, tuple[int, Array] | None]:
        """In the block up to the bad step, with its column and its rows."""
        largest: tuple[float, str, tuple[int, Array] | None] = 0.0, "", None
        for step in range(self._found.step + 1):
            for column, values, rows in self._replay.inputs(step):
                if (size := _largest(values)) > largest[0]:
                    at = np.abs(values).reshape(len(values), -1).max(axis=1) == size
                    largest = size, column.name, (step, np.unique(rows[at]))
        return largest


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
