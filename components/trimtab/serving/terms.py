"""Cuts text of any script into terms: words, and pairs of neighbouring words.

Stored models look their terms up by these spellings, so the rules must never change.
"""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns
from .columns import Array

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no spaces between words, for a regular expression's brackets."""
# Korean has spaces, but joins its particles to each word.
_ALONE = rf"[{UNSPACED}\p{{Hangul}}\p{{So}}\p{{Sc}}!?]\pM*"
_BETWEEN_WORDS = r"[^\pL\pM\pN\p{So}\p{Sc}!?]+"
_LONGEST_WORD = 40


def words(text: pa.Array) -> tuple[Array, pa.Array]:
    """The row of each word, and the words in their order, in lower case.

    An emoji, a currency sign, `!` and `?` are words, and so is each character of a script without spaces.
    """
    text = pc.utf8_lower(_normalised(text.cast(pa.large_string()).fill_null("")))
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, _BETWEEN_WORDS, " "), _ALONE, r" \0 ")
    lists = pc.ascii_split_whitespace(text)
    rows, found = np.repeat(np.arange(len(text)), columns.lengths(lists)), lists.flatten()
    is_word = pc.binary_length(found).to_numpy() > 0
    return rows[is_word], pc.utf8_slice_codeunits(found.filter(pa.array(is_word)), 0, _LONGEST_WORD)


def _normalised(text: pa.Array) -> pa.Array:
    """In the form NFKC. An older Arrow's own function leaves letters and their marks apart."""
    is_other = pc.invert(pc.string_is_ascii(text))
    others = [unicodedata.normalize("NFKC", one) for one in text.filter(is_other).to_pylist()]
    return pc.replace_with_mask(text, is_other, pa.array(others, text.type)) if others else text


def terms(text: pa.Array) -> tuple[Array, pa.Array]:
    """The row of each term, and the terms, as often as they come. A pair has a space between its words."""
    rows, single = words(text)
    firsts = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = pc.binary_join_element_wise(single.take(firsts), single.take(firsts + 1), pa.scalar(" ", single.type))
    return np.concatenate([rows, rows[firsts]]), pa.concat_arrays([single, pairs])
