"""Compares the rows that a model is fed in an epoch with the stored ones, and names the difference."""

from collections.abc import Callable, Iterator

import numpy as np

from trimtab.dataset import label_mix
from trimtab.parity.causes import Finding
from trimtab.parity.feeding.alterations import find_alteration
from trimtab.parity.feeding.row_fingerprints import Printer, Prints
from trimtab.parity.reference.in_memory import Rows, row_limit
from trimtab.serving.columns import Array
from trimtab.serving.encoder import Encoding

_MOST_STRANGERS, _SHIFT_ROWS, _MOST_SHIFT = 256, 8192, 16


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
    found: Array = np.searchsorted(ordered, values, side="right") > np.searchsorted(ordered, values)
    return found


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
