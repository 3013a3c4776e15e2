"""Tests a device: its memory with patterns, and its arithmetic against the CPU's and across batch sizes.

Nothing here draws from a global random generator or makes a Keras object, so training is the same after it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.serving import Array

PATTERNS = ("address", "inverted address", "0x55", "0xAA")
"""Each bit is written as 0 and as 1, beside equal and opposite bits. Only an address shows two words in one cell."""

_WORD_BYTES = 8  # TensorFlow keeps int32 tensors in the host's memory, whatever their device.
_ALTERNATING = 0x5555_5555_5555_5555
_MOST_BLOCK_BYTES, _LEAST_BLOCKS = 64 << 20, 16
_WIDTH, _ROWS, _COMPARED_BATCHES = 128, 64, 2
# Of the largest value. GPUs multiply float32 with 10 bits of mantissa by default, which is no fault.
_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Plan:
    memory_bytes: int
    fractions: Sequence[float] = (0.25, 0.5, 0.75, 0.9, 0.97)
    operations: Sequence[str] = ("exact product", "dense layers", "convolution")
    batch_sizes: Sequence[int] = (1, 7, 32)


QUICK = Plan(2 << 20, (1.0,), ("exact product", "dense layers"), (1, 7))
"""With no convolution, which would load cuDNN for models that never use it."""


@dataclass(frozen=True)
class Fault:
    cause: str
    """`memory`, `not_finite`, `wrong_result` or `batch_size`."""
    evidence: str


@dataclass
class Stage:
    """What happened with memory filled to one fraction."""

    fraction: float
    filled_bytes: int = 0
    is_complete: bool = True
    """False where the device gave no more memory, which is no fault: another program may have taken it."""
    largest_error: float = 0.0
    faults: list[Fault] = field(default_factory=list)


@dataclass(frozen=True)
class Operation:
    name: str
    rows: Array
    expected: Array
    """From NumPy, in float64."""
    function: Callable[[Any], Any]
    tolerance: float


class Probe:
    """The two things that the test asks of a device."""

    def __init__(self, device: str) -> None:
        self.device = device

    def write(self, pattern: str, block: int, words: int) -> tf.Tensor:
        return _words(pattern, block, words)

    def compute(self, operation: Operation, rows: Array) -> Array:
        return np.asarray(operation.function(tf.constant(rows, tf.float32)))


def examine(probe: Probe, plan: Plan, on_stage: Callable[[Stage], None] = lambda stage: None) -> list[Stage]:
    """A stage with nothing filled, and one for each fraction. All that it allocates is released."""
    operations = [operation for operation in _operations() if operation.name in plan.operations]
    share = plan.memory_bytes // (_LEAST_BLOCKS if len(plan.fractions) == 1 else _LEAST_BLOCKS**2)
    words = min(_MOST_BLOCK_BYTES, share) // _WORD_BYTES
    stages, held = [], list[tf.Tensor]()
    with tf.device(probe.device):
        for fraction in (0.0, *plan.fractions):
            stage, blocks = Stage(fraction), round(fraction * plan.memory_bytes / (words * _WORD_BYTES))
            stages.append(stage)
            try:
                for pattern in PATTERNS:
                    held.clear()
                    held.extend(probe.write(pattern, block, words) for block in range(blocks))
                    stage.faults += _memory_faults(pattern, held)
                for operation in operations:
                    _check_arithmetic(probe, operation, plan.batch_sizes, stage)
            except tf.errors.ResourceExhaustedError:
                stage.is_complete = False
            stage.filled_bytes = len(held) * words * _WORD_BYTES
            on_stage(stage)
            if not stage.is_complete:
                break
    return stages


def first_fault(stages: Sequence[Stage]) -> Fault | None:
    """With how full the memory was. Arithmetic that fails only once memory is filled has the cause `full_memory`."""
    stage = next((stage for stage in stages if stage.faults), None)
    if stage is None:
        return None
    fault = stage.faults[0]
    if not stage.fraction:
        return fault
    evidence = f"with {stage.filled_bytes / 2**20:,.0f} MiB filled ({stage.fraction:.0%} of the test), {fault.evidence}"
    if fault.cause == "memory":
        return Fault(fault.cause, evidence)
    return Fault("full_memory", f"{evidence}, though it was right with less memory in use")


def _words(pattern: str, block: int, words: int) -> tf.Tensor:
    if pattern.endswith("address"):
        addresses = tf.range(*(tf.constant(edge * words, tf.int64) for edge in (block, block + 1)))
        return addresses if pattern == "address" else tf.bitwise.invert(addresses)
    return tf.fill([words], tf.constant(_ALTERNATING if pattern == "0x55" else ~_ALTERNATING, tf.int64))


def _memory_faults(pattern: str, held: Sequence[tf.Tensor]) -> list[Fault]:
    """Compared on the device, since copying it all to the host would take minutes. Only a bad block is copied."""
    wrong_words, first = 0, ""
    for block, stored in enumerate(held):
        words = stored.shape[0]
        expected = _words(pattern, block, words)
        if not tf.reduce_any(tf.not_equal(stored, expected)):
            continue
        read, written = (np.asarray(tensor).view(np.uint64) for tensor in (stored, expected))
        wrong = np.flatnonzero(read != written)
        # Even where the copy is right, the first reading was not.
        wrong_words += max(1, len(wrong))
        if len(wrong) and not first:
            at = wrong[0]
            first = (
                f", first at byte {(block * words + at) * _WORD_BYTES:,} of the fill: "
                f"wrote {written[at]:#018x}, read {read[at]:#018x}"
            )
    evidence = f"the pattern '{pattern}' read back wrong in {wrong_words:,} word{'s' * (wrong_words > 1)}{first}"
    return [Fault("memory", evidence)] if wrong_words else []


def _check_arithmetic(probe: Probe, operation: Operation, batch_sizes: Sequence[int], stage: Stage) -> None:
    name, rows, scale = operation.name, operation.rows, np.abs(operation.expected).max()
    for size in (len(rows), *batch_sizes):
        starts = range(0, min(len(rows), size * _COMPARED_BATCHES), size)
        found = np.concatenate([probe.compute(operation, rows[start : start + size]) for start in starts])
        # The whole batch comes first, so a later fault is one of the batch size.
        cause, where = "", f"the {name} at batch size {size}"
        if count := np.count_nonzero(~np.isfinite(found)):
            cause, evidence = "not_finite", f"{where} gave NaN or infinity in {count:,} of {found.size:,} values"
        else:
            error = float(np.abs(found - operation.expected[: len(found)]).max() / scale)
            stage.largest_error = max(stage.largest_error, error)
            if error > operation.tolerance:
                cause, evidence = "wrong_result", f"{where} was off the CPU's by {error:.3g} of its largest value"
        if cause and size < len(rows):
            cause, evidence = "batch_size", f"{evidence}, and was right at batch size {len(rows)}"
        if cause:
            stage.faults.append(Fault(cause, evidence))
            return


def _operations() -> list[Operation]:
    random = np.random.default_rng(0)
    # Small whole numbers multiply and add exactly in any order and precision, so one flipped bit shows.
    whole, factors = (random.integers(-8, 9, (size, _WIDTH)).astype(np.float64) for size in (_ROWS, _WIDTH))
    rows = random.normal(size=(_ROWS, _WIDTH))
    first, second = random.normal(0, _WIDTH**-0.5, (2, _WIDTH, _WIDTH))
    images, kernel = rows.reshape(_ROWS, 8, 8, 2), random.normal(size=(3, 3, 2, 8))
    patches = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(1, 2))

    def single(values: Array) -> tf.Tensor:
        return tf.constant(values, tf.float32)

    return [
        Operation("exact product", whole, whole @ factors, lambda x: x @ single(factors), 0.0),
        Operation(
            "dense layers",
            rows,
            np.tanh(rows @ first) @ second,
            lambda x: tf.tanh(x @ single(first)) @ single(second),
            _TOLERANCE,
        ),
        Operation(
            "convolution",
            images,
            np.einsum("nhwcij,ijco->nhwo", patches, kernel),
            lambda x: tf.nn.conv2d(x, single(kernel), 1, "VALID"),
            _TOLERANCE,
        ),
    ]
