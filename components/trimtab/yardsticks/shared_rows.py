"""Warns where the held-out rows are so like training rows that every score is too good."""

from collections.abc import Iterator, Sequence

import numpy as np

from trimtab.parity.reference import in_memory
from trimtab.serving.columns import Array
from trimtab.serving.kinds.column import Column
from trimtab.serving.kinds.number import NumberColumn
from trimtab.serving.kinds.sequence import SequenceColumn
from trimtab.serving.kinds.tensor import TensorColumn
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.yardsticks.bench import Bench
from trimtab.yardsticks.near_copies import near_copies, overlapping_share

_MOST_ROWS, _MOST_BYTES, _MOST_COLUMNS = 100_000, 20_000_000, 64


def shared_rows(bench: Bench) -> Iterator[str]:
    context, encoding, label = bench.context, bench.encoding, bench.encoding.label
    numeric = [
        one
        for one in encoding.features
        if isinstance(one, NumberColumn | TensorColumn | SequenceColumn) and not one.has_ids
    ]
    # Under a time split, rows that resemble earlier ones are what the model will meet.
    if context.pipeline.split.time or not numeric:
        return
    folder, most = (
        context.folder("materialize") / DATASETS_FOLDER,
        in_memory.row_limit(encoding, _MOST_ROWS, _MOST_BYTES),
    )
    sides = [in_memory.load_rows(folder / split, encoding, most, 0) for split in ("train", str(bench.split[-1]))]
    for feature in (one for one in numeric if not isinstance(one, NumberColumn)):
        if share := overlapping_share(*(_series(rows, feature) for rows in sides)):
            yield (
                f"In {share:.0%} of the held-out rows, '{feature.name}' overlaps that of a training row, so the scores "
                "may be far too good. For windows of a series, set split.time or split.group."
            )
            return
    train, held = ((_numbers(rows, numeric), rows.labels.reshape(len(rows), -1)[:, 0]) for rows in sides)
    if found := near_copies(train, held, encoding.is_classification):
        which = "" if found.class_id is None else f" of class '{label.values[found.class_id]}'"
        how = "are near-copies of training rows" if found.how == "jittered" else "lie on a line between training rows"
        yield (
            f"{found.share:.0%} of the held-out rows{which} {how}, so the scores may be far too good. Use the rows "
            "from before any oversampling, with class_weight, or name the column that ties them in split.group."
        )


def _series(rows: in_memory.Rows, feature: Column) -> Array:
    """The first value of each step, with NaN for padding."""
    values = rows.features[feature.name]
    series: Array = values.reshape(*values.shape[:2], -1)[:, :, 0]
    return series if (mask := feature.mask(rows.features)) is None else np.where(mask, series, np.nan)


def _numbers(rows: in_memory.Rows, features: Sequence[Column]) -> Array:
    """(rows, columns), with evenly spaced columns of a wider table."""
    values = np.concatenate([rows.features[one.name].reshape(len(rows), -1) for one in features], axis=1)
    return values[:, :: -(-values.shape[1] // _MOST_COLUMNS)]
