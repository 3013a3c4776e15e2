"""Free text: as a weight for each term of a fitted vocabulary, or as the ids that a given tokenizer makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import columns, raw_scalars
from ..columns import Array, Series
from ..sparse import SparseRows
from ..terms import terms
from .column import NOT_FILLED, Column, Faults
from .sequence import SequenceColumn
from .sparse import SparseColumn

_EXAMPLE_TERMS, _MOST_UNKNOWN = 8, 0.9


@dataclass(frozen=True)
class FreeText(Column):
    """A raw row is one string."""

    source_kind = "text"
    is_scalar = True

    training_rows: int = 0
    """The fewer they are, the more a model must be kept from learning their words by heart."""

    @property
    def flat_width(self) -> int:
        return 0

    def _raw(self, series: Series) -> pa.Array:
        values = raw_scalars.plain(series, self)
        if pa.types.is_nested(values.type):
            raise TypeError("Pass each row's text as one string")
        return _text(values)


@dataclass(frozen=True)
class TextColumn(FreeText, SparseColumn):
    """Fed as a sparse TF-IDF vector of length 1, with a place for each of `values`. Other terms are passed over.

    A term's weight is `(1 + ln(its count in the text)) * idf`, where `idf` is `1 + ln((1 + training rows) / (1 + those
    that have it))`.
    """

    kind = "text"

    idf: list[float] = field(default_factory=list)
    """The weight of each of `values`. The fewer training rows have a term, the greater it is."""

    def rows(self, raw: pa.Array) -> SparseRows:
        (rows, found), width = terms(raw), len(self.values)
        places = pc.index_in(found, value_set=self._terms).fill_null(-1).to_numpy()
        lacking = np.flatnonzero(~columns.is_valid(raw) & (self.fill is None))
        entries = np.concatenate([(rows * width + places)[places >= 0], lacking * width])
        entries, counts = np.unique(entries, return_counts=True)
        rows, places = np.divmod(entries, width)
        weights = (1 + np.log(counts)) * self._idf[places]
        weights = weights / np.sqrt(np.bincount(rows, np.square(weights)))[rows]
        weights[np.isin(rows, lacking)] = np.nan
        sizes = np.bincount(rows, minlength=len(raw))
        return SparseRows.of_counts(sizes, places.astype(np.int32), weights.astype(np.float32), width)

    def faults(self, stored: Mapping[str, Array]) -> Faults:
        return (("a missing value" if what == "NaN" else what, rows) for what, rows in super().faults(stored))

    def oddities(self, raw: pa.Array) -> dict[str, int]:
        """A text is `unknown` if it has none of the terms."""
        is_given = columns.is_valid(columns.tidied(raw))
        is_unknown = np.diff(self.rows(_text(raw)).offsets) == 0
        return {"filled": int(np.sum(~is_given)), "unknown": int(np.sum(is_unknown & is_given))}

    def unlike_training(self, oddities: Mapping[str, int], given: int) -> str:
        if oddities["unknown"] <= _MOST_UNKNOWN * given:
            return ""
        known = ", ".join(map(repr, self.values[:3]))
        return f"{oddities['unknown']:,} of {given:,} texts have no word of training's, which had such as {known}"

    def example(self, random: np.random.Generator) -> Any:
        return " ".join(self.values[place] for place in random.integers(len(self.values), size=_EXAMPLE_TERMS))

    @cached_property
    def _terms(self) -> pa.Array:
        return pa.array(self.values, pa.large_string())

    @cached_property
    def _idf(self) -> Array:
        return np.array(self.idf)


@dataclass(frozen=True)
class TokensColumn(FreeText, SequenceColumn):
    """Fed as a sequence of the tokenizer's own ids, with its special tokens, as a pretrained model takes it."""

    kind = "tokens"

    tokenizer: str = field(default="", repr=False)
    """The content of a `tokenizer.json`."""
    token_count: int = 0
    """One more than its greatest id."""

    @property
    def vocabulary_size(self) -> int:
        return self.token_count

    def store(self, raw: pa.Array, dtype: str | None = None) -> dict[str, Array]:
        """Zeros follow a row's end. A missing text has no tokens."""
        ids, is_given = np.zeros((len(raw), self.shape[0]), np.int32), columns.is_valid(raw)
        counts = np.zeros(len(raw), np.int64)
        for row, one in zip(
            np.flatnonzero(is_given), tokenized(self.tokenizer, raw, self.shape[0], self.keep), strict=True
        ):
            ids[row, : len(one)], counts[row] = one.ids, len(one)
        if self.fill is None:
            ids[~is_given] = NOT_FILLED
        return {self.name: ids, self.mask_name: np.arange(self.shape[0]) < counts[:, None]}

    def cut_rows(self, raw: pa.Array) -> int:
        return sum(len(one) > self.shape[0] for one in tokenized(self.tokenizer, _text(raw), self.shape[0] + 1))

    def oddities(self, raw: pa.Array) -> dict[str, int]:
        return {"filled": raw.null_count, "cut": self.cut_rows(raw)}

    def example(self, random: np.random.Generator) -> Any:
        ids = random.integers(self.token_count, size=_EXAMPLE_TERMS).tolist()
        return " ".join(filter(None, map(compiled_tokenizer(self.tokenizer).id_to_token, ids)))


@lru_cache(maxsize=4)
def compiled_tokenizer(content: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(content).compile()


def tokenized(tokenizer: str, text: pa.Array, length: int, keep: str = "first") -> list[Any]:
    """The library's encoding of each text that is not null. Cutting it to `length` spares the special tokens."""
    from tokenizers import Truncation

    cutting = Truncation(length, direction="right" if keep == "first" else "left")
    return list(
        compiled_tokenizer(tokenizer).encode_batch(text.drop_null().to_pylist(), padding=None, truncation=cutting)
    )


def _text(values: pa.Array) -> pa.Array:
    """Pandas and JSON make a number of a text that is only one, and of a column that is all missing."""
    return values if columns.is_text(values.type) else values.cast(pa.large_string())
