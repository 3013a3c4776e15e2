"""Fits the kinds that have a shape: tensors, sequences, sparse vectors and images."""

import math
from dataclasses import asdict, replace

from trimtab.errors import InputError
from trimtab.ingest.fitting.scalars import Warn, category, standardising
from trimtab.ingest.fitting.statistics import ColumnStatistics, length_limit
from trimtab.ingest.selection import Selected
from trimtab.serving.kinds.column import Column
from trimtab.serving.kinds.image import ImageColumn
from trimtab.serving.kinds.sequence import SequenceColumn
from trimtab.serving.kinds.sparse import SparseColumn
from trimtab.serving.kinds.tensor import TensorColumn
from trimtab.serving.sparse import MAX_WIDTH

_LARGEST_KEPT_SIDE, _DEFAULT_SIDE = 256, 128


def tensor(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, declared = column.name, column.settings.shape
    shapes = [[length, *step] for length in dict.fromkeys(found.lengths) for step in found.step_shapes]
    if not shapes or not all(map(math.prod, shapes)):
        raise InputError(f"Column '{name}' has empty arrays, or none at all. Exclude it, or filter in source.sql.")
    shape = declared or shapes[0]
    if odd := [s for s in shapes if (math.prod(s) != math.prod(shape) if declared else s != shape)]:
        raise InputError(
            f"Column '{name}' holds arrays of shape {odd[0]}, which do not fit {shape}. "
            f"{f'Correct features.{name}.shape, or pad' if declared else 'Pad'} or cut the arrays in source.sql. "
            "Lists of different lengths can be a sequence."
        )
    fill = None if column.missing == "fail" or column.is_label else 0.0
    if _is_standardised(column):
        mean, spread = standardising(column, found)
        return TensorColumn(name, column.value_type, shape, None if fill is None else mean, mean, spread)
    if column.is_label:
        return TensorColumn(name, column.value_type, shape)
    least, greatest = found.train_range or (0, 0)
    eight_bit = column.value_type == "integer" and least >= 0 and 1 < greatest <= 255
    stored_as = "uint8" if found.fits_a_byte and not (fill is None and found.missing) else "float32"
    divisor = 255.0 if column.settings.scale == "auto" and eight_bit else 1.0
    return TensorColumn(name, column.value_type, shape, fill, stored_as=stored_as, divisor=divisor)


def sequence(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, settings = column.name, column.settings
    if not any(found.lengths):
        raise InputError(f"Column '{name}' has only empty lists, or none at all. Exclude it, or filter in source.sql.")
    length = settings.length or found.lengths[1]
    if length > length_limit(column):
        setting = "label_length" if column.is_label else f"features.{name}.length"
        raise InputError(
            f"Column '{name}' has lists of up to {length:,} steps, and every row would be padded to that. "
            f"Set {setting} to {length} to have it so, or to fewer steps to cut the longer rows."
        )
    if column.has_tokens:
        return replace(SequenceColumn(**asdict(category(column, found, warn))), shape=[length], keep=settings.keep)
    step, *others = found.step_shapes
    if others or not math.prod(step):
        raise InputError(
            f"Column '{name}' has steps of shape {' and '.join(map(str, found.step_shapes))}. Only a sequence's "
            "outermost list may vary or be empty: pad or cut the inner ones in source.sql."
        )
    mean, spread = standardising(column, found) if _is_standardised(column) else (0.0, 1.0)
    fill = None if column.missing == "fail" else 0.0
    return SequenceColumn(name, column.value_type, [length, *step], fill, mean, spread, keep=settings.keep)


def sparse(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, widths = column.name, sorted({*found.lengths, *(column.settings.shape or [])})
    if not widths:
        raise InputError(f"Column '{name}' holds no vector with a size. Give features.{name}.shape, or exclude it.")
    if len(widths) > 1:
        source = f"features.{name}.shape or " if column.settings.shape else ""
        raise InputError(
            f"Column '{name}' has the widths {widths[0]:,} and {widths[-1]:,}, but needs one. Correct {source}the rows."
        )
    if not 0 < widths[0] <= MAX_WIDTH:
        raise InputError(f"Column '{name}' has width {widths[0]:,}. Use 1 to {MAX_WIDTH:,}, by hashing if need be.")
    fill = None if column.missing == "fail" else 0.0
    return SparseColumn(name, column.value_type, widths, fill, mean_bytes=found.mean_bytes)


def image(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, shape = column.name, column.settings.shape
    if not found.images:
        reason = f" The first is broken: {found.broken[0][1]}." if found.broken else ""
        raise InputError(f"Column '{name}' holds no image that can be read.{reason} Check the column, or exclude it.")
    if not shape:
        sides = [total / found.images for total in found.side_sums]
        is_kept = len(found.step_shapes) == 1 and max(sides) <= _LARGEST_KEPT_SIDE
        scale = 1 if is_kept else min(1, _DEFAULT_SIDE / max(sides))
        shape = [*(max(1, round(side * scale)) for side in sides), 3 if found.has_colour else 1]
        if not is_kept:
            warn(f"Column '{name}': its images are resized to {shape}. To choose, set features.{name}.shape.")
    if len(shape) < 2 or shape[2:] not in ([], [1], [3], [4]):
        raise InputError(f"features.{name}.shape: an image's is [height, width, channels], with 1, 3 or 4 channels.")
    fill, divisor = None if column.missing == "fail" else 0.0, 1.0 if column.settings.scale == "none" else 255.0
    return ImageColumn(name, "bytes", shape, fill, stored_as="uint8", divisor=divisor, mean_bytes=found.mean_bytes)


def _is_standardised(column: Selected) -> bool:
    return column.settings.scale == ("auto" if column.is_label else "standard")


FITTERS = {"tensor": tensor, "sequence": sequence, "sparse": sparse, "image": image}
