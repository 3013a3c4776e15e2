"""Compares the rows that a model is fed in an epoch with the stored ones, and names the difference."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from trimtab.dataset import label_mix
from trimtab.parity.causes import Finding
from trimtab.parity.feeding.row_fingerprints import Printer, Prints
from trimtab.parity.reference.in_memory import Rows, row_limit
from trimtab.serving import Array, Encoding, SparseRows

_MOST_STRANGERS, _SHIFT_ROWS, _MOST_SHIFT = 256, 8192, 16

_TYPES = {"float16": np.float16, "bfloat16": tf.bfloat16.as_numpy_dtype, "an integer type": np.int64}
_TYPES |= {"int8": np.int8, "uint8": np.uint8}
_EXPLAINED = 0.95
_MOST_NAMED = 5


def rows_at_once(encoding: Encoding) -> int:
    return row_limit(encoding, 16_384, 8 << 20)


class StoredRows:
    def __init__(self, scan: Callable[[], Iterator[Rows]], printer: Printer) -> None:
        """`scan` reads the rows anew each time."""
        self.scan, self.printer = scan, printer
        pairs = [(printer(rows), np.asarray(rows.ids)) for rows in scan()]
        self.prints = Prints.joined([prints for prints, _ in pairs])
        self.ids = np.concatenate([np.zeros(0, np.int64), *(ids for _, ids in pairs)])
        self._sorted = Prints(np.sort(self.prints.features), np.sort(self.prints.targets))

    def __len__(self) -> int:
        return len(self.prints)

    def has_features(self, prints: Prints) -> Array:
        return among(prints.features, self._sorted.features)

    def has_targets(self, prints: Prints) -> Array:
        return among(prints.targets, self._sorted.targets)


class FedRows:
    """Takes batches in the order in which they are fed. Keeps their prints, and a few rows that are not stored."""

    def __init__(self, known: StoredRows) -> None:
        self._known, self._at_once = known, rows_at_once(known.printer.encoding)
        self._waiting: list[Rows] = []
        self._prints: list[Prints] = []
        self._labels: list[Array] = []
        self._strangers: list[Rows] = []
        self._ends, self._printed = [0], 0

    def __len__(self) -> int:
        return self._ends[-1]

    def add(self, rows: Rows, batches: int = 1) -> None:
        """The rows are that many batches of one size, and must not change afterwards."""
        self._waiting.append(rows)
        self._ends += [len(self) + len(rows) * number // batches for number in range(1, batches + 1)]
        if len(self) - self._printed >= self._at_once:
            self._print()

    @property
    def prints(self) -> Prints:
        self._print()
        return Prints.joined(self._prints)

    def unevenness(self) -> str | None:
        """The evidence that the order follows the label, if it does."""
        self._print()
        return label_mix.along(np.concatenate(self._labels), self._known.printer.encoding.label).unevenness()

    def first_epoch(self, stored: StoredRows) -> int:
        """Where the first pass over the rows ends, in a stream of three or more that does not say."""
        fed, expected, ends = self.prints.rows, stored.prints.rows, np.array(self._ends)
        is_extra = surplus(fed, expected)
        if not is_extra[: len(stored)].any() or not np.isin(fed[: len(stored)], expected).all():
            return len(stored)
        whole_at = int(np.searchsorted(np.cumsum(~is_extra), len(stored))) + 1
        # Identical rows can hide the first repeat for a while, so a few earlier ends are tried too.
        for end in ends[(ends > 0) & (ends <= is_extra.argmax())][:-5:-1].tolist():
            is_pass = not any(surplus(fed[start : start + end], expected).any() for start in (end, 2 * end))
            if is_pass and (2 * end > len(stored) or whole_at > len(fed)):
                return int(end)
        return whole_at if whole_at <= len(fed) else len(stored)

    def compare(self, stored: StoredRows, rows: int | None = None) -> Finding | None:
        """None if the first `rows`, or all, are exactly the stored ones."""
        fed, expected = self.prints[:rows], stored.prints
        is_extra, is_lost = surplus(fed.rows, expected.rows), surplus(expected.rows, fed.rows)
        if not (is_extra.any() or is_lost.any()):
            return None
        ends = np.array([end for end in self._ends if end < len(fed)] + [len(fed)])

        def first(marked: Array) -> str:
            batch = int(np.searchsorted(ends, marked.argmax(), side="right"))
            return f"the first is row {marked.argmax() - ends[batch - 1]:,} of batch {batch:,}"

        def some(marked: Array) -> str:
            return f"{marked.sum():,} of the {len(fed):,} rows that were fed"

        if (is_altered := ~(stored.has_features(fed) & stored.has_targets(fed))).any():
            counted = f"{some(is_altered)} differ from every training row; {first(is_altered)}."
            if not self._strangers:
                return Finding("altered_rows", f"{counted} They are held-out rows.", "Read the training split alone.")
            return find_alteration(Rows.joined(self._strangers), stored.scan, stored.printer, counted)
        has_all_features = len(fed) == len(expected) and not surplus(fed.features, expected.features).any()
        if has_all_features or not np.isin(fed.rows, expected.rows).all():
            if stored.printer.encoding.is_classification and _is_renumbered(fed, expected):
                evidence = f"{some(is_extra)} have another class's id, and always the same one for a class."
                return Finding("altered_rows", evidence, "Number the classes in sorted order, or yield their names.")
            evidence = f"{some(is_extra)} have a stored row's features and another row's label; {first(is_extra)}."
            remedy = "Shuffle and slice the features and the labels with one and the same index."
            return Finding("shifted_labels", evidence + _offset(fed, expected, int(ends[1])), remedy)
        lost = f"{is_lost.sum():,} of the {len(expected):,} stored rows were never fed"
        lost += f", such as the one with _row_id {stored.ids[is_lost.argmax()]}."
        if is_extra.sum() >= is_lost.sum():
            evidence = f"{some(is_extra)} had been fed before in that epoch; {first(is_extra)}."
            remedy = (
                "Feed each row once an epoch: do not pad the last batch, draw with replacement, let readers overlap, "
                "or shuffle across an epoch's end."
            )
            return Finding("repeated_rows", f"{evidence} {lost}" if is_lost.any() else evidence, remedy)
        if len(fed) and not is_extra.any() and is_lost.sum() < ends[1] == np.diff(ends).min():
            remedy = "Keep the short batch: no drop_remainder, and round a count of steps up."
            return Finding("lost_rows", f"{lost} Every batch has {ends[1]:,} rows, so the last was dropped.", remedy)
        return Finding("lost_rows", lost, "Read every file and shard to its end, short batches included.")

    def _print(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting, self._printed = Rows.joined(self._waiting), [], len(self)
        self._prints.append(prints := self._known.printer(rows))
        self._labels.append(np.nan_to_num(rows.labels.reshape(len(rows), -1).mean(axis=1, dtype=np.float32)))
        room = min(_MOST_STRANGERS, self._at_once) - sum(map(len, self._strangers))
        if len(odd := np.flatnonzero(~(self._known.has_features(prints) & self._known.has_targets(prints)))[:room]):
            self._strangers.append(rows.take(odd))


def among(values: Array, ordered: Array) -> Array:
    """As `np.isin`, for a second array that is sorted already."""
    return np.asarray(np.searchsorted(ordered, values, side="right") > np.searchsorted(ordered, values))


def surplus(values: Array, allowed: Array) -> Array:
    """Marks each value that has by then occurred more often than `allowed` has it."""
    order, allowed = np.argsort(values, kind="stable"), np.sort(allowed)
    ordered, marks = values[order], np.empty(len(values), bool)
    earlier = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    marks[order] = earlier >= np.searchsorted(allowed, ordered, side="right") - np.searchsorted(allowed, ordered)
    return marks


def _is_renumbered(fed: Prints, expected: Prints) -> bool:
    """Whether the fed labels go one to one with the stored ones, over many rows that their features identify."""
    features, places, counts = np.unique(expected.features, return_index=True, return_counts=True)
    fed = fed[among(fed.features, features[counts == 1])]
    stored = expected.targets[places[np.searchsorted(features, fed.features)]]
    pairs = np.unique(np.stack([fed.targets, stored]), axis=1)
    is_one_to_one = all(len(np.unique(side)) == len(side) for side in pairs)
    return is_one_to_one and bool((fed.targets != stored).any()) and pairs.shape[1] < len(fed) / 10


def _offset(fed: Prints, expected: Prints, batch_size: int) -> str:
    """Tries moving the labels along."""
    fed, known = fed[:_SHIFT_ROWS], np.sort(expected.rows)
    shifts = sorted({*range(-_MOST_SHIFT, _MOST_SHIFT + 1), batch_size, -batch_size}, key=abs)
    wrong = {shift: (~among(fed.features + np.roll(fed.targets, shift), known)).sum() for shift in shifts}
    best = min(wrong, key=wrong.__getitem__)
    if not wrong[best] < wrong[0] / 4:
        return ""
    distance = f"{abs(best):,} row{'s' * (abs(best) > 1)}"
    return f" A row has the label of the one {distance} {'after' if best > 0 else 'before'} it."


def find_alteration(odd: Rows, scan: Callable[[], Iterator[Rows]], printer: Printer, counted: str) -> Finding:
    """`odd` is a sample of those rows, and `counted` a sentence on how many there are."""
    names = _altered_columns(odd, scan, printer)
    if not names:
        evidence = f"{counted} Each column has stored values only, but they come from different rows."
        return Finding("altered_rows", evidence, "Shuffle and slice all columns with one and the same index.")
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    named = f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_MOST_NAMED]))}{more}"
    if kind := _cast_that_explains(odd, scan, printer, names):
        evidence = f"{counted} They equal the stored rows with the {named} cast to {kind}."
        return Finding("changed_type", evidence, "Keep the values as float32, and ids as int32, all the way.")
    ends = [end for rows in scan() for end in _ends(printer.columns(rows)[names[0]])]
    fed = _ends(printer.columns(odd)[names[0]])
    evidence = (
        f"{counted} The change is in the {named}. In such rows {names[0]!r} runs from {fed[0]:.4g} to {fed[1]:.4g}; "
        f"as stored, from {min(ends):.4g} to {max(ends):.4g}."
    )
    remedy = "Feed the values as they are stored, and leave scaling and augmentation to the encoding and the model."
    return Finding("altered_rows", evidence, remedy)


def _altered_columns(odd: Rows, scan: Callable[[], Iterator[Rows]], printer: Printer) -> list[str]:
    """The columns with values that are stored nowhere; or else the one without which the rows are stored ones."""

    def prints(rows: Rows) -> Array:
        """(2, columns, rows): of each column, and of all the others."""
        named = printer.columns(rows)
        own = np.stack([printer.column(name, named[name]) for name in names])
        return np.stack([own, own.sum(axis=0) - own])

    names = list(printer.columns(odd))
    wanted = prints(odd)
    found = np.zeros(wanted.shape, bool)
    for stored in map(prints, scan()):
        for place in np.ndindex(wanted.shape[:2]):
            found[place] |= np.isin(wanted[place], stored[place])
    unknown = [name for name, is_stored in zip(names, found[0], strict=True) if not is_stored.all()]
    return unknown or [name for name, rest in zip(names, found[1], strict=True) if rest.mean() >= _EXPLAINED]


def _cast_that_explains(odd: Rows, scan: Callable[[], Iterator[Rows]], printer: Printer, names: list[str]) -> str:
    wanted = printer(odd).rows
    found = {kind: np.zeros(len(odd), bool) for kind in _TYPES}
    for rows in scan():
        columns = printer.columns(rows)
        rest = sum(printer.column(name, values) for name, values in columns.items() if name not in names)
        for kind, dtype in _TYPES.items():
            cast = sum(printer.column(name, _through(columns[name], dtype)) for name in names)
            found[kind] |= np.isin(wanted, rest + cast)
    return next((kind for kind in _TYPES if found[kind].mean() >= _EXPLAINED), "")


def _through(values: Any, dtype: Any) -> Any:
    if isinstance(values, SparseRows):
        return replace(values, values=_through(values.values, dtype))
    with np.errstate(all="ignore"):
        return values.astype(np.int64 if np.dtype(dtype).kind in "iu" else dtype).astype(dtype).astype(np.float64)


def _ends(values: Any) -> tuple[float, float]:
    values = np.append(values.values, 0) if isinstance(values, SparseRows) else values
    return float(values.min()), float(values.max())
