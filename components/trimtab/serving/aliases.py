"""Finds a text category's key where a row spells it in another way: `west` for `West`, `7.0` for `007`, true for `Yes`.

CSV, JSON and pandas each change such values on the way. Only what training's keys show to mean nothing is ignored.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .spellings import SWITCHES

_WHOLE_NUMBER = r"^(-?)0*(\d{1,15})(?:\.0*)?$"
_MIDNIGHT = r"^(\d{4}-\d\d-\d\d)[T ]00:00(?::00(?:\.0+)?)?(?:Z|\+00:?00)?$"
_MEANINGS = dict.fromkeys(SWITCHES, True) | dict.fromkeys(SWITCHES.values(), False)


class Aliases:
    def __init__(self, keys: Sequence[str], may_be_ids: bool) -> None:
        """Letter case tells ids apart, so it counts if the keys `may_be_ids`, or if two of them differ only by it."""
        text = pa.array(keys, pa.string())
        words = _plainest(text, ignores_case=True).to_pylist()
        self._ignores_case = not may_be_ids and len(set(words)) == len(keys)
        plainest = _plainest(text, self._ignores_case).to_pylist()
        places = {key: place for place, key in enumerate(plainest)}
        self._spellings = _table(places if len(places) == len(keys) else {})
        self._switches = _table(_switches(words))

    def find(self, values: pa.Array) -> pa.Array:
        """The place among the keys of the one that each value stands for, or null."""
        found = [
            places.take(pc.index_in(_plainest(values, ignores_case), aliases))
            for (aliases, places), ignores_case in ((self._spellings, self._ignores_case), (self._switches, True))
        ]
        return pc.coalesce(*found)


def _plainest(text: pa.Array, ignores_case: bool) -> pa.Array:
    text = pc.utf8_normalize(pc.utf8_trim_whitespace(text), "NFD")
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, _WHOLE_NUMBER, r"\1\2"), _MIDNIGHT, r"\1")
    return pc.utf8_lower(text) if ignores_case else text


def _switches(words: list[str]) -> dict[str, int]:
    """The place of the key for each other word for true or false, if the keys hold one pair of such words."""
    pairs = [pair for pair in SWITCHES.items() if set(pair) <= set(words) or set(words) <= set(pair)]
    if len(pairs) != 1:
        return {}
    places = {_MEANINGS[word]: words.index(word) for word in pairs[0] if word in words}
    # Beside a third key, such as `Maybe`, a letter or a digit may well be a fourth.
    others = _MEANINGS if set(words) <= set(pairs[0]) else ("true", "false", *filter(str.isalpha, pairs[0]))
    return {word: places[_MEANINGS[word]] for word in others if _MEANINGS[word] in places}


def _table(places: dict[str, int]) -> tuple[pa.Array, pa.Array]:
    return pa.array(list(places), pa.string()), pa.array(list(places.values()), pa.int32())
