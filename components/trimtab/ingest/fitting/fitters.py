"""A fitter for each kind: it makes a `Column` from the statistics of its training rows."""

import math
import re
from collections.abc import Callable
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.compute as pc

from trimtab.errors import InputError
from trimtab.ingest.fitting.scales import rounded
from trimtab.ingest.fitting.statistics import MAX_CLASSES, ColumnStatistics, length_limit, value_limit
from trimtab.ingest.selection import Selected
from trimtab.serving import Column, spellings
from trimtab.serving.columns import VALUE_TYPES
from trimtab.serving.kinds.category import CategoryColumn, ClassColumn
from trimtab.serving.kinds.column import UNKNOWN
from trimtab.serving.kinds.image import ImageColumn
from trimtab.serving.kinds.number import NumberColumn, WeightColumn
from trimtab.serving.kinds.sequence import SequenceColumn
from trimtab.serving.kinds.sparse import SparseColumn
from trimtab.serving.kinds.tags import TagsColumn
from trimtab.serving.kinds.tensor import TensorColumn
from trimtab.serving.kinds.text import TextColumn, TokensColumn, compiled_tokenizer
from trimtab.serving.kinds.time import WIDTH, TimeColumn
from trimtab.serving.sparse import MAX_WIDTH

Warn = Callable[[str], None]

_HASH_BUCKETS, _OPEN_SHARE = 2**14, 0.1
_NUMBER = r"^[+-]?([\d.,'\pZ]*\d[.,]?)([eE][+-]?\d+)?$"

_LARGEST_KEPT_SIDE, _DEFAULT_SIDE = 256, 128


def standardising(column: Selected, found: ColumnStatistics) -> tuple[float, float]:
    """The mean and the spread of all training values."""
    moments = found.moments
    spread = math.sqrt(moments.squares / moments.count) if moments.count else 0.0
    if not math.isfinite(spread) and (column.is_label or column.settings.scale == "standard"):
        raise InputError(f"Column '{column.name}' has values too large to scale. Correct them in source.sql.")
    if found.train_range and found.train_range[0] == found.train_range[1]:
        return found.train_range[0], 1.0
    return rounded(moments.mean, spread)


def number(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    if not found.moments.count:
        warn(f"Column '{column.name}' has no finite value in any training row. Consider excluding it.")
    mean, spread = standardising(column, found)
    fill = None if column.missing == "fail" else mean
    if column.settings.scale == "none":
        mean, spread = 0.0, 1.0
    seen = [found.train_range] if found.train_range and not column.is_label else []
    return NumberColumn(column.name, column.value_type, fill=fill, mean=mean, spread=spread, seen=seen)


def time(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    if not found.moments.count:
        warn(f"Column '{column.name}' has no time in any training row. Consider excluding it.")
    fill = None if column.missing == "fail" else 0.0
    return TimeColumn(column.name, column.value_type, [WIDTH], fill, *standardising(column, found))


def weight(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    if not (found.moments.mean or found.moments.squares or found.not_finite or found.missing):
        raise InputError(f"sample_weight: '{column.name}' is 0 in every training row, so there is nothing to learn.")
    return WeightColumn(column.name, column.value_type)


def category(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    """Refuses an undeclared text column if over 90% of its rows are numbers and some are not."""
    name, settings, keys, limit = column.name, column.settings, list(found.counts), value_limit(column)
    if column.value_type == "text" and not (settings.kind or settings.vocabulary):
        _refuse_spoilt_numbers(name, found.counts, warn)
    buckets = 0
    if len(keys) > limit:
        default = 0 if settings.max_values else _HASH_BUCKETS
        buckets = default if settings.hash_buckets is None else settings.hash_buckets
        fate = f"are hashed to {buckets:,} ids" if buckets else "count as unknown"
        warn(
            f"Column '{name}' has over {limit:,} values; all but the most frequent {fate}. "
            f"If it is an id, exclude it. Otherwise consider features.{name}.max_values and hash_buckets."
        )
    elif len(keys) > 100 and sum(found.counts.values()) < 1.1 * len(keys):
        warn(f"Column '{name}' has a different value in nearly every row. If it is an id, exclude it.")
    fill = None if column.missing == "fail" else UNKNOWN
    is_open = len(keys) > limit or list(found.counts.values()).count(1) > _OPEN_SHARE * sum(found.counts.values())
    fitted = CategoryColumn(name, column.value_type, fill=fill, values=keys[:limit], stored_as="int32")
    return replace(fitted, hash_buckets=buckets, is_open=is_open, vocabulary=settings.vocabulary or "")


def _refuse_spoilt_numbers(name: str, counts: dict[str, int], warn: Warn) -> None:
    keys = pa.array(list(counts), pa.string())
    numeric = dict(zip(counts, pc.match_substring_regex(keys, _NUMBER).to_pylist(), strict=True))
    if sum(counts[key] for key in counts if numeric[key]) <= 0.9 * sum(counts.values()):
        _warn_of_numbers_among_text(name, counts, warn)
        return
    if odd := [key for key in counts if not numeric[key]] or [key for key in counts if re.search(r"[,'\s]", key)]:
        raise InputError(
            f"Column '{name}' looks like numbers, but holds text such as '{odd[0]}'. Convert it in source.sql "
            f"(try_cast turns such values into nulls), or declare it in features as a category."
        )
    warn(f"Column '{name}' holds numbers as text, and is taken as a category. To change that, give it kind: number.")


def _warn_of_numbers_among_text(name: str, counts: dict[str, int], warn: Warn) -> None:
    """Counts distinct values as well as rows, since most rows may hold one word for "missing"."""
    keys = pc.utf8_trim_whitespace(pc.utf8_ltrim(pa.array(list(counts), pa.string()), "<>=~ "))
    fits = pc.or_(spellings.matches(keys, "point"), spellings.matches(keys, "comma")).to_pylist()
    numeric = {key: rows for (key, rows), fit in zip(counts.items(), fits, strict=True) if fit}
    if 2 * len(numeric) > len(counts) or 2 * sum(numeric.values()) > sum(counts.values()):
        example = next((key for key in counts if key not in numeric), next(iter(counts)))
        warn(
            f"Column '{name}' looks like numbers, but holds text such as '{example}', so it is taken as a category. "
            "Convert it in source.sql (try_cast turns such values into nulls), or declare it as a category."
        )


def classes(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, keys = column.name, _label_keys(column, found)
    typed = pa.array(keys, pa.string()).cast(VALUE_TYPES[column.value_type])
    has_fractions = pa.types.is_floating(typed.type) and not pc.all(pc.equal(pc.floor(typed), typed)).as_py()
    if len(keys) > MAX_CLASSES or (has_fractions and len(keys) > 100):
        count = f"over {MAX_CLASSES:,}" if len(keys) > MAX_CLASSES else f"{len(keys):,}"
        raise InputError(f"label: '{name}' has {count} different values. To predict a quantity, use task: regression.")
    if sum(map(bool, found.counts.values())) < 2:
        raise InputError(
            f"label: '{name}' has only one class in the training rows, '{keys[0]}', so there is nothing to learn. "
            "Check the label column and any filter in source.sql."
        )
    if untrained := [key for key in keys if not found.counts.get(key)]:
        warn(f"{len(untrained)} of the label's classes, such as '{untrained[0]}', have no training row.")
    ordered = [keys[index] for index in pc.sort_indices(typed).to_pylist()]
    return ClassColumn(name, column.value_type, values=ordered, stored_as="int32", is_one_hot=bool(column.hot_width))


def tags(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, keys = column.name, _label_keys(column, found)
    if found.not_finite:
        raise InputError(
            f"label: '{name}' has a null inside a list. Remove such items with array_compact in source.sql."
        )
    if len(keys) > MAX_CLASSES:
        raise InputError(
            f"label: '{name}' has over {MAX_CLASSES:,} different tags. Keep the common ones in source.sql."
        )
    if not any(found.counts.values()):
        raise InputError(f"label: '{name}' has no tag in any training row, so there is nothing to learn.")
    if untrained := [key for key in keys if not found.counts.get(key)]:
        warn(f"{len(untrained)} of the tags of '{name}', such as '{untrained[0]}', have no training row.")
    order = pc.sort_indices(pa.array(keys, pa.string()).cast(VALUE_TYPES[column.value_type])).to_pylist()
    return TagsColumn(name, column.value_type, [len(keys)], values=[keys[index] for index in order], stored_as="int8")


def _label_keys(column: Selected, found: ColumnStatistics) -> list[str]:
    """Each place of a hot vector counts, also one that no row has."""
    return list(dict.fromkeys([*found.counts, *map(str, range(min(column.hot_width, MAX_CLASSES + 1)))]))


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


def text(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    """A term of one row alone would only let a model learn that row by heart, so it is left out if there are others."""
    keys = ([key for key, rows in found.counts.items() if rows > 1] or list(found.counts))[: value_limit(column)]
    if not keys:
        raise InputError(f"Column '{column.name}' has no word in any training row. Exclude it, or check source.sql.")
    idf = [round(1 + math.log((1 + found.rows) / (1 + found.counts[key])), 3) for key in keys]
    fitted = TextColumn(column.name, "text", [len(keys)], None if column.missing == "fail" else 0.0, values=keys)
    return replace(fitted, idf=idf, mean_bytes=found.mean_bytes, training_rows=found.rows)


def tokens(column: Selected, found: ColumnStatistics, warn: Warn) -> Column:
    name, settings, tokenizer = column.name, column.settings, compiled_tokenizer(column.tokenizer)
    special = len(tokenizer.encode("", padding=None, truncation=None))
    if settings.length and settings.length <= special:
        raise InputError(
            f"features.{name}.length is {settings.length}, but the tokenizer adds {special} of its own. Use more."
        )
    if max(found.lengths, default=0) <= special:
        raise InputError(f"Column '{name}' has no token in any row. Exclude it, or check source.sql.")
    length, fill = (
        settings.length or min(found.lengths[1], length_limit(column)),
        None if column.missing == "fail" else 0.0,
    )
    fitted = TokensColumn(name, "text", [length], fill, stored_as="int32", keep=settings.keep, training_rows=found.rows)
    return replace(fitted, tokenizer=column.tokenizer, token_count=1 + max(tokenizer.get_vocab().values()))


def _is_standardised(column: Selected) -> bool:
    return column.settings.scale == ("auto" if column.is_label else "standard")


FITTERS = {"number": number, "category": category, "time": time, "weight": weight, "class": classes, "tags": tags}
FITTERS |= {"tensor": tensor, "sequence": sequence, "sparse": sparse, "image": image, "text": text, "tokens": tokens}
