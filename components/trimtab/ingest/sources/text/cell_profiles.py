"""What a column of text could be, gathered batch by batch. Needs no Spark."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from trimtab.serving.columns import NULL_WORDS
from trimtab.serving.spellings import RARE_NULL_WORDS, SPELLINGS, matches, standard, units_in

DATA = "data"

# Whatever fits the key fits these too, which spares most columns all patterns but one.
_IMPLIED = {"integer": ("number", "point", "comma"), "number": ("point",), "boolean": ("switch",)}
_ODD_VALUE = r"\d+[-/.]\d+[-/.]\d+([ T].*)?|[\x{ff0b}-\x{ff19}]+"  # Dates of any kind, and full-width numbers.
_LIKE_A_VALUE = rf"^(?:{SPELLINGS['point'].pattern}|{SPELLINGS['comma'].pattern}|{_ODD_VALUE})$"
_SIGNS = {
    "number": {
        "marked": "[.,]",
        "zero-led": r"^[+-]?0\d",
        "zero-tailed": r"\.\d*[1-9]0+$",
        "fraction point": r"\.|\d[eE][+-]?\d|(?i:inf)|(\d\D?){19}",
        "fraction comma": r",|\d[eE][+-]?\d|(?i:inf)|(\d\D?){19}",
    },
    "date": {"clock": ":", "short year": r"^\d\d?[-/]\d\d?[-/]\d\d(\D|$)"},
}
_NULL_WORDS = [word for word in NULL_WORDS if word]


@dataclass
class Profile:
    most_words: int = 0
    """How many different values of a batch go to `words`, whatever they are."""
    values: int = 0
    """Cells that are not empty, and hold no word for a missing value."""
    like_values: int = 0
    """Those of them that hold a number or a date, in any spelling."""
    possible: list[str] = field(default_factory=lambda: list(SPELLINGS))
    """The spellings that fit all of them."""
    examples: dict[str, str] = field(default_factory=dict)
    """A value for each key of `_SIGNS` that was met; and "first", "odd", "null word" and "rare null word"."""
    words: set[str] = field(default_factory=set)
    """The different values, while they may be booleans."""
    units: dict[str, str] = field(default_factory=dict)
    """A number other than 0 for each unit. That of a bare number is the empty text."""

    @property
    def is_plain(self) -> bool:
        """Whether Spark can cast the cells as they are."""
        return bool(self.possible) and SPELLINGS[self.possible[0]].is_standard and "rare null word" not in self.examples

    def add(self, cells: pa.Array) -> None:
        values, counts = pc.value_counts(cells.cast(pa.string()).drop_null()).flatten()
        for name, words in (("empty", [""]), ("null word", _NULL_WORDS), ("rare null word", RARE_NULL_WORDS)):
            missing = pc.is_in(values, pa.array(words, pa.string()))
            if self._keep_example(name, values, missing):
                values, counts = values.filter(pc.invert(missing)), counts.filter(pc.invert(missing))
        if not len(values):
            return
        self.examples.setdefault("first", values[0].as_py()[:60])
        self.values += pc.sum(counts).as_py()
        self.possible = _fitting(values, self.possible)
        kinds = {SPELLINGS[name].kind for name in self.possible}
        for kind in kinds & _SIGNS.keys():
            for name, pattern in _SIGNS[kind].items():
                if name not in self.examples and (name == "zero-led" or "integer" not in self.possible):
                    self._keep_example(name, values, pc.match_substring_regex(values, pattern))
        if len(self.words) <= self.most_words or "boolean" in kinds:
            self.words |= {*values[: self.most_words or 100 * ("boolean" in kinds)].to_pylist()}
        if "number" in kinds and not ("number" in self.possible and self.units):
            self.units |= units_in(values)
        if not kinds - {"boolean"}:
            alike = pc.match_substring_regex(values, _LIKE_A_VALUE)
            self._keep_example("odd", values, pc.invert(alike))
            counts = counts.filter(alike)
        self.like_values += pc.sum(counts).as_py() or 0

    def merge(self, other: "Profile") -> None:
        self.values, self.like_values = self.values + other.values, self.like_values + other.like_values
        self.possible = [name for name in self.possible if name in other.possible]
        self.examples, self.units = other.examples | self.examples, other.units | self.units
        self.words |= {*other.words}

    def _keep_example(self, name: str, values: pa.Array, found: pa.Array) -> bool:
        index = pc.index(found, True).as_py()
        if index >= 0:
            self.examples.setdefault(name, values[index].as_py()[:60])
        return bool(index >= 0)


def summarise(batches: Iterator[pa.RecordBatch], most_words: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """One row of JSON: the counts of the first column's values, and profiles of the others in the rows of `DATA`."""
    counts, profiles = Counter[str](), [Profile(most) for most in most_words]
    for batch in batches:
        counts.update(dict(zip(*(part.to_pylist() for part in pc.value_counts(batch[0]).flatten()), strict=True)))
        for profile, cells in zip(profiles, batch.filter(pc.starts_with(batch[0], DATA)).columns[1:], strict=True):
            profile.add(cells)
    yield pa.record_batch([[json.dumps([counts, [*map(asdict, profiles)]], default=list)]], ["summary"])


def _fitting(values: pa.Array, candidates: Sequence[str]) -> list[str]:
    fitting: set[str] = set()
    for name in candidates:
        if SPELLINGS[name].kind == "date" and "point" in fitting:
            break  # No number is a date, and a pattern is compiled at every call.
        if name not in fitting and _fits(values[:1], name) and _fits(values, name):
            fitting.update((name, *_IMPLIED.get(name, ())))
    return [name for name in candidates if name in fitting]


def _fits(values: pa.Array, name: str) -> bool:
    if not pc.all(matches(values, name)).as_py():
        return False
    if SPELLINGS[name].kind == "date" and name != "iso":
        try:
            pc.utf8_slice_codeunits(standard(values, name), 0, 10).cast(pa.date32())
        except pa.ArrowInvalid:  # Such as the 31st of February.
            return False
    return True
