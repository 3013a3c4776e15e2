"""Which held-out rows the current model was trained on. It would look better on those than it is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np

from trimtab.dataset.format.layout import ROW_ID, Batch
from trimtab.dataset.reader import Dataset
from trimtab.runs.held_out import HeldOut, row_ids
from trimtab.serving import Array, Column, Encoding, TextColumn
from trimtab.serving.unscaled import without_copy

_BATCH_BYTES, _MOST_CONTROL_ROWS, _MOST_ALIKE = 16 << 20, 10_000, 0.05


def seen_rows(
    held: HeldOut,
    splits: Mapping[str, Dataset],
    theirs: Encoding,
    names: Mapping[str, str],
    trained_on: Sequence[str] = ("train",),
) -> Array | None:
    """A mark for each chosen row, or None where that cannot be told. `splits` and `theirs` are of the current model.

    `names` has the raw column for each of its features, and `trained_on` names the splits that it has seen.
    """
    ids = held.ids[held.chosen]
    seen = _among(ids, (batch[ROW_ID] for batch in _batches(splits, trained_on, 1 << 20, [ROW_ID])))
    if seen.any() or _among(ids, (row_ids(splits[name]) for name in ("validation", "test"))).any():
        return seen
    # Either all rows are new, or the source has other columns now, which changes every id.
    return _by_content(held, splits, theirs, names, trained_on)


def _by_content(
    held: HeldOut, splits: Mapping[str, Dataset], theirs: Encoding, names: Mapping[str, str], trained_on: Sequence[str]
) -> Array | None:
    features = [without_copy(feature) for feature in theirs.features if feature.source_kind not in ("image", "sparse")]
    if not features:
        return None
    stored = [name for feature in features for name in feature.stored_names]
    size = max(1, _BATCH_BYTES // sum(feature.fed_bytes for feature in features))
    ours = [
        _hashes(features, {k: v for f in features for k, v in f.store(f.raw(frame[f.name])).items()})
        for frame in held.frames({feature.name: names[feature.name] for feature in features})
    ]
    with closing(splits["validation"].batches(min(size, _MOST_CONTROL_ROWS), stored, shuffle=False)) as batches:
        first = next(batches)
    control = _hashes(features, first)

    def hashes(of: Sequence[str]) -> Iterator[Array]:
        return (_hashes(features, batch) for batch in _batches(splits, of, size, stored))

    found = _among(keys := np.concatenate([control, *ours]), hashes(["train"]))
    # Its own validation rows show how often other rows merely look alike.
    if found[: len(control)].mean() > _MOST_ALIKE:
        return None
    return (found | _among(keys, hashes([name for name in trained_on if name != "train"])))[len(control) :]


def _batches(splits: Mapping[str, Dataset], of: Sequence[str], size: int, columns: Sequence[str]) -> Iterator[Batch]:
    return (
        batch for name in of if splits[name].num_rows for batch in splits[name].batches(size, columns, shuffle=False)
    )


def _among(keys: Array, parts: Iterable[Array]) -> Array:
    distinct, places = np.unique(keys, return_inverse=True)
    found = np.zeros(len(distinct), bool)
    for part in parts:
        nearest = distinct.searchsorted(part).clip(max=len(distinct) - 1)
        found[nearest[distinct[nearest] == part]] = True
    return np.asarray(found[places])


def _numbers(feature: Column, stored: Mapping[str, Array]) -> Array:
    """The stored values. For a text, which has any number of terms, two sums stand in."""
    if not isinstance(feature, TextColumn):
        return stored[feature.name]
    terms = feature.feed(stored)[feature.name]
    sums = (np.bincount(terms.row_numbers(), wave(terms.indices), len(terms)) for wave in (np.sin, np.cos))
    return np.column_stack(list(sums))


def _hashes(features: Sequence[Column], stored: Mapping[str, Array]) -> Array:
    columns = [_numbers(feature, stored) for feature in features]
    bits = np.hstack([values.astype(np.float32).reshape(len(values), -1) for values in columns]).view(np.uint32)
    factors = np.random.default_rng(0).integers(0, 2**64, bits.shape[1], np.uint64) | np.uint64(1)
    return np.asarray(bits.astype(np.uint64) @ factors)
