"""The training rows of the reference: in memory, or as random parts on disk that fit in memory one at a time.

Beyond the memory budget it uses parts in preference to a sample: a fit on a sample is easy to match, and more passes
over one overfit.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trimtab.parity.reference.in_memory import Rows, file_rows, load_rows, row_limit, scan_rows
from trimtab.serving import Array, Encoding
from trimtab.spec.judging import Parity
from trimtab.store.location import Location

_MOST_PARTS, _MOST_DISK_BYTES = 100, 10_000_000_000


class Parts:
    def __init__(
        self, folder: Location, encoding: Encoding, settings: Parity, batch_size: int, seed: int, scratch: Path
    ) -> None:
        """`scratch` is a private folder."""
        limit, self._scratch = row_limit(encoding, settings.max_rows, settings.max_bytes), scratch
        self.available = sum(file_rows(folder).values())
        self.ids: list[Array] = []
        """Of each part's rows."""
        self.held: Rows | None = None
        """The only part, if there is just one: the whole split, or a uniform sample of it."""
        most = row_limit(encoding, min(settings.max_fit_rows, _MOST_PARTS * limit), _MOST_DISK_BYTES)
        if limit < self.available <= most:
            # Whole batches, so that an epoch has as many steps as in one fit.
            self._deal(scan_rows(folder, encoding, limit), limit - limit % batch_size or limit, seed)
        else:
            self.held = load_rows(folder, encoding, limit, seed)
            self.ids = [np.asarray(self.held.ids)]

    @property
    def rows(self) -> int:
        return sum(map(len, self.ids))

    @property
    def is_sample(self) -> bool:
        return self.rows < self.available

    def part(self, index: int) -> Rows:
        if self.held is not None:
            return self.held
        pieces = []
        with (self._scratch / f"part-{index}").open("rb") as file:
            while file.peek(1):
                pieces.append(pickle.load(file))
        return Rows.joined(pieces)

    def shuffled(self, seed: int, epoch: int) -> Iterator[Rows]:
        random = np.random.default_rng([seed, epoch])
        for index in random.permutation(len(self.ids)):
            yield self.part(index).take(random.permutation(len(self.ids[index])))

    def _deal(self, stored: Iterator[Rows], size: int, seed: int) -> None:
        part_of, start = np.random.default_rng(seed).permutation(self.available) // size, 0
        ids: list[list[Array]] = [[] for _ in range(part_of.max() + 1)]
        for rows in stored:
            chosen, start = part_of[start : start + len(rows)], start + len(rows)
            for index in np.unique(chosen):
                piece = rows.take(np.flatnonzero(chosen == index))
                ids[index].append(np.asarray(piece.ids))
                with (self._scratch / f"part-{index}").open("ab") as file:
                    pickle.dump(piece, file)
        self.ids = [np.concatenate(pieces) for pieces in ids]
