"""Parity of a user's own input code: are its rows the stored ones, and does the model learn as well from its order?

Any difference in the rows rejects it, even one that would not hurt the model. A wider type, such as float64, is no
difference. A loader may yield the validation and test rows too, which are checked and left out of training. One that
yields over three times the rows of all splits is taken as endless, and only its first pass is compared.
"""

import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from trimtab.dataset.format.layout import SPLITS
from trimtab.errors import InputError
from trimtab.parity.causes import Finding
from trimtab.parity.comparison import Comparison
from trimtab.parity.feeding.buffers import BufferWatch
from trimtab.parity.feeding.fed_rows import FedRows, StoredRows, among, rows_at_once
from trimtab.parity.feeding.loader_forms import UNFIT, Reading
from trimtab.parity.feeding.loaders import WEIGHTS, Loader, columns_of, settings_for
from trimtab.parity.feeding.row_fingerprints import Printer, Prints, Rounding
from trimtab.parity.fits import History
from trimtab.parity.reference import in_memory
from trimtab.parity.reference.in_memory import Rows
from trimtab.parity.trial import Contender, Trial
from trimtab.parity.wording import percent, verdict
from trimtab.runs.results import Verdict
from trimtab.serving import Array, TimeColumn

_ENDLESS_PASSES = 3
_FIRST_BATCHES, _MOST_FITS = 4, 3
_SHUFFLE = (
    "Shuffle all rows anew each epoch. A buffer cannot mix rows that lie far apart: write them shuffled "
    "(materialize.shuffle: true), and shuffle the files or row groups too."
)


class _Fault(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def judge_loader(trial: Trial, loader_reference: str, folder: Path) -> Verdict:
    settings = settings_for(trial.encoding, trial.batch_size, trial.context.pipeline.seed, trial.train.available)
    passes = _Passes(trial, Loader(loader_reference, folder, trial.datasets, settings))
    subject = f"Fed by {loader_reference}, {trial.recipe.name}"
    fits: list[Contender] = []

    def compared() -> tuple[Comparison, History]:
        """Fits once more, from other weights, and compares the mean of the fits so far."""
        with closing(passes):
            history = trial.fits.fit(network := trial.fits.new_network(len(fits)), passes.parts, "fit on the loader")
        fits.append(trial.contender(network))
        return trial.settle(*fits), history

    try:
        passes.check_first()
        comparison, history = compared()
        # Where the labels show nothing wrong with the order, one unlucky fit must not get it the blame.
        while comparison.passes(trial.min_share) is False and not passes.uneven and len(fits) < _MOST_FITS:
            comparison, _ = compared()
    except _Fault as fault:
        return verdict(trial, subject, None, fault.finding)
    if comparison.passes(trial.min_share) is not False:
        return verdict(trial, subject, comparison, note=passes.note, loader_history=history)
    evidence = "The loader's rows are the stored ones, bit for bit."
    if passes.has_own_weights:
        remedy = "Its weights differ from the pipeline's: set sample_weight or class_weight to match."
        finding = Finding("unexplained", evidence, remedy, "sample_weight")
    else:
        evidence += f" In its order they reach {percent(comparison.share)}; the in-memory fits have them shuffled."
        finding = Finding("row_order", evidence + (f" As fed, {passes.uneven}." if passes.uneven else ""), _SHUFFLE)
    return verdict(trial, subject, comparison, finding, loader_history=history)


class _Passes:
    """Reads the loader an epoch at a time, and raises `_Fault` for one whose rows are not the stored ones."""

    def __init__(self, trial: Trial, loader: Loader) -> None:
        self._trial, self._loader, encoding = trial, loader, trial.encoding
        self._watch, self._is_endless = BufferWatch(), False
        self._endless: Generator[Rows, None, None] | None = None
        self._kept: Array | None = None
        """The sorted prints of the rows to train on, where those are not all that the loader yields."""
        self.uneven: str | None = None
        self.has_own_weights, self.note = False, "Its rows are the stored ones, each once an epoch."
        self._reading: Reading | None = None
        self._printer = Printer(encoding)
        self._all: StoredRows
        """Of every split. Known from the first batch on."""
        self._expected: StoredRows

    def check_first(self) -> None:
        trial = self._trial
        trial.context.say(f"Comparing what {self._loader.name} yields with the stored rows")
        with closing(self._batches(0)) as batches:
            if (first := next(batches, None)) is None:
                raise _Fault(Finding("lost_rows", "The loader yields no row at all.", "Check the path that it reads."))
            fed, most = FedRows(self._all), _ENDLESS_PASSES * len(self._all)
            for rows in itertools.chain([first], batches):
                fed.add(rows)
                if len(fed) > most:
                    self._is_endless = True
                    break
        self._expected = train = self._stored(SPLITS[:1])
        if len(fed) == len(self._all) or (len(fed) > len(train) and _has_held_out(fed.prints, self._all, train)):
            self._expected = self._all
            self.note += " It also yields the validation and test rows, which were left out of training."
        if self._expected is self._all or trial.train.is_sample:
            self._kept = np.sort(train.prints.rows[np.isin(train.ids, np.concatenate(trial.train.ids))])
        self.uneven = fed.unevenness()
        self._check(fed, fed.first_epoch(self._expected) if self._is_endless else None, "")

    def parts(self, epoch: int) -> Iterator[Rows]:
        """The epoch's rows that the reference has too, in the loader's order, cut to fit in memory."""
        size = self._trial.fits.limit - self._trial.fits.limit % self._trial.batch_size or self._trial.fits.limit
        waiting, count = [], 0
        for rows in self._epoch(epoch):
            waiting.append(rows)
            if (count := count + len(rows)) >= size:
                yield from self._trained_on(Rows.joined(waiting))
                waiting, count = [], 0
        yield from self._trained_on(Rows.joined(waiting)) if waiting else ()

    def close(self) -> None:
        if self._endless:
            self._endless.close()
        self._endless = None

    def _epoch(self, epoch: int) -> Iterator[Rows]:
        if self._is_endless:
            self._endless, count = self._endless or self._batches(0), 0
            while count < len(self._expected):
                if (rows := next(self._endless, None)) is None:  # It was long, but had an end.
                    self._endless = self._batches(epoch)
                    rows = next(self._endless, None)
                if rows is None:
                    evidence = f"The loader is used up in epoch {epoch + 1}: called again, it yields no row."
                    raise _Fault(Finding("lost_rows", evidence, "Start a new pass over the rows at each call."))
                count += len(rows)
                yield rows
            return
        fed = FedRows(self._expected)
        for rows in self._batches(epoch):
            fed.add(rows)
            yield rows
        self._check(fed, None, f"The first pass over the loader was right, and that for epoch {epoch + 1} was not. ")

    def _trained_on(self, rows: Rows) -> Iterator[Rows]:
        if self._kept is not None:
            rows = rows.take(np.flatnonzero(among(self._printer(rows).rows, self._kept)))
        if len(rows):
            has_weights = rows.weights is not None and bool((rows.weights != 1).any())
            self.has_own_weights |= rows.weights is None if self._trial.encoding.weight else has_weights
            yield rows

    def _check(self, fed: FedRows, rows: int | None, when: str) -> None:
        if finding := self._watch.finding or fed.compare(self._expected, rows):
            also = (
                f" Besides, {self.uneven}." if self.uneven and finding.cause in ("lost_rows", "repeated_rows") else ""
            )
            raise _Fault(replace(finding, evidence=when + finding.evidence + also))

    def _batches(self, epoch: int) -> Generator[Rows, None, None]:
        encoding = self._trial.encoding
        try:
            with closing(self._loader.batches(epoch)) as items:
                given = columns_of(self._watch(items), encoding, self._trial.batch_size)
                first = list(itertools.islice(given, _FIRST_BATCHES))
                if first and not self._reading:
                    self._printer = Printer(encoding, with_weights=WEIGHTS in first[0] and first[0][WEIGHTS].ndim == 1)
                    self._all = self._stored(SPLITS)
                    self._reading = Reading.best(first, self._all)
                    self._allow_rounding(self._reading)
                if self._reading:
                    yield from map(self._reading, itertools.chain(first, given))
        except UNFIT as error:
            features = ", ".join(f"{feature.name} {feature.fed_shape}" for feature in encoding.features[:30])
            raise InputError(
                f"{self._loader.name} does not fit the pipeline: {str(error).rstrip('.')}. A batch is (x, y), "
                f"(x, y, weights), or a dict of the features and '{encoding.label.name}'. x is a dict by name, or one "
                f"array of the features side by side: {features}."
            ) from None

    def _allow_rounding(self, reading: Reading) -> None:
        encoding = self._trial.encoding
        raw = [*(encoding.features * (reading.features == "raw")), *([encoding.label] * (reading.label == "raw"))]
        scaled = [column for column in raw if not column.has_ids and column.is_scaled]
        if scaled := [column for column in scaled if not isinstance(column, TimeColumn)]:
            parts = [[np.unique(self._printer.columns(rows)[c.name]) for c in scaled] for rows in self._scan(SPLITS)]
            pairs = zip(scaled, zip(*parts, strict=True), strict=True)
            roundings = {column.name: Rounding(column, values) for column, values in pairs}
            self._printer = replace(self._printer, roundings=roundings)
            self._all = self._stored(SPLITS)

    def _stored(self, splits: Iterable[str]) -> StoredRows:
        return StoredRows(partial(self._scan, splits), self._printer)

    def _scan(self, splits: Iterable[str]) -> Iterator[Rows]:
        encoding = self._trial.encoding
        for split in splits:
            yield from in_memory.scan_rows(self._trial.datasets / split, encoding, rows_at_once(encoding))


def _has_held_out(fed: Prints, stored: StoredRows, train: StoredRows) -> bool:
    """Most of them, since altered rows may happen to equal a few. Features count too: the labels may be at fault."""
    rows = np.setdiff1d(stored.prints.rows, train.prints.rows)
    features = np.setdiff1d(stored.prints.features, train.prints.features)
    return any(np.isin(some, got).sum() > len(some) / 2 for some, got in ((rows, fed.rows), (features, fed.features)))
